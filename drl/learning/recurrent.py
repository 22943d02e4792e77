"""Memory: a recurrent layer, and the runs of consecutive steps that it learns from.

A row holds the memory from before its observation, so any row can be acted on or valued by itself.
Only learning needs `Sequences`, through which gradients reach earlier steps. Networks take either,
which is why a loss reads the same with memory and without.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from drl.engine import Engine
from drl.settings import PositiveCount, Settings

Cell = Literal["gru", "lstm"]


class MemorySettings(Settings):
    memory: Cell | None = None
    """A recurrent layer, for tasks in which one observation does not tell the state."""
    memory_size: PositiveCount = 64
    """Its units."""
    sequence_length: PositiveCount = 16
    """With memory: the consecutive steps that a gradient flows back through."""


@dataclass
class Sequences:
    rows: Tensor
    """[time * sequences, width]: the first step of every sequence, then the second, and so on."""
    continues: Tensor | None = None
    """[time, sequences]: whether a step takes over from the one before, rather than from the
    memory in its row. None means single steps, each from its row's."""
    lead: tuple[Self, Tensor] | None = None
    """Earlier steps, which are run without gradient, and which of them each sequence follows."""
    memory_after: list[Tensor] = field(default_factory=list)
    """Each recurrent layer that reads single steps leaves its new state here."""


Observations = Tensor | Sequences


def rows_of(observations: Observations) -> Tensor:
    return observations.rows if isinstance(observations, Sequences) else observations


def remembering(function: Callable[..., Any], rows: Tensor, *rest: Tensor) -> tuple[Any, Tensor]:
    """`function(rows, *rest)`, and the memory that the next rows should hold."""
    result = function(steps := Sequences(rows), *rest)
    return result, torch.cat(steps.memory_after, 1)


def writing_memory(
    engine: Engine, function: Callable[..., Tensor], home: Callable[[np.ndarray], np.ndarray]
) -> Callable[..., np.ndarray]:
    """`engine.inference(function)`, which also writes the next memory into `home(rows)`."""
    step = engine.inference(functools.partial(remembering, function))

    def act(rows: np.ndarray, *rest: np.ndarray) -> np.ndarray:
        result, memory = step(rows, *rest)
        home(rows)[:, : memory.shape[1]] = memory
        return result

    return act


def state_size(cell: Cell | None, units: int) -> int:
    return {None: 0, "gru": units, "lstm": 2 * units}[cell]


class Recurrent(nn.Module):
    """A GRU (Cho et al., 2014) or an LSTM (Hochreiter & Schmidhuber, 1997).

    torch's own cannot start afresh where an episode ends in the middle of a sequence.
    """

    def __init__(self, cell: Cell, inputs: int, units: int) -> None:
        super().__init__()
        self.cell, self.units, self.size = cell, units, state_size(cell, units)
        gates = 3 if cell == "gru" else 4
        self.from_input = nn.Linear(inputs, gates * units)
        self.from_state = nn.Linear(units, gates * units, bias=False)
        for weights in self.from_state.weight.chunk(gates):
            nn.init.orthogonal_(weights)
        nn.init.zeros_(self.from_input.bias)
        nn.init.ones_(self.from_input.bias[units : 2 * units])  # So that at first it holds on.

    def forward(
        self,
        features: Tensor,
        stored: Tensor,
        continues: Tensor | None = None,
        state: Tensor | None = None,
    ) -> Tensor:
        """The state after each row. Its first `units` entries are the output."""
        drives = self.from_input(features)
        if continues is None:
            return self.step(drives, stored)
        time, states = len(continues), []
        for drive, own, carries in zip(
            drives.chunk(time), stored.chunk(time), continues[:, :, None], strict=True
        ):
            state = self.step(drive, own if state is None else torch.where(carries, state, own))
            states.append(state)
        return torch.cat(states)

    def step(self, drive: Tensor, state: Tensor) -> Tensor:
        if self.cell == "gru":
            new, old = drive.chunk(3, 1), self.from_state(state).chunk(3, 1)
            reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
            candidate = (new[2] + reset * old[2]).tanh()
            return candidate + keep * (state - candidate)
        output, content = state.chunk(2, 1)
        write, keep, candidate, show = (drive + self.from_state(output)).chunk(4, 1)
        content = keep.sigmoid() * content + write.sigmoid() * candidate.tanh()
        return torch.cat([show.sigmoid() * content.tanh(), content], 1)
