"""Policies that are tables, with a row for each observation."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from drl.learning.capacity import require_memory
from drl.learning.losses import only_legal
from drl.learning.networks import PolicyNetwork
from drl.spaces import ActionCodec, ObservationCodec
from drl.spaces.structure import categories


class QTable(PolicyNetwork):
    values: Tensor

    def __init__(
        self, observations: ObservationCodec, actions: ActionCodec, extra_columns: int = 0
    ) -> None:
        super().__init__(observations, actions)
        spans = [categories(part.space) for part in observations.parts]
        sizes, starts = (np.concatenate(column).tolist() for column in zip(*spans, strict=True))
        self._sizes, self._starts = tuple(sizes), np.array(starts)
        self.state_count, self.action_count = math.prod(sizes), int(actions.sizes[0])
        # The values, the visit counts and a snapshot for each option and for the task itself.
        size = 24 * self.state_count * (self.action_count + 1) * (1 + extra_columns)
        require_memory(size, f"A table of {self.state_count:,} states")
        self._strides = torch.tensor([math.prod(sizes[i + 1 :]) for i in range(len(sizes))])
        self._origin = torch.tensor(starts)
        table = np.zeros((self.state_count, self.action_count + extra_columns))
        self.register_buffer("values", torch.from_numpy(table))

    def states(self, rows: np.ndarray) -> list[int]:
        """The row numbers of packed observations."""
        rows = rows[:, : len(self._sizes)]
        entries = np.subtract(rows, self._starts, dtype=np.int64, casting="unsafe")
        return np.ravel_multi_index(entries.T, self._sizes).tolist()  # type: ignore[call-overload]

    def action_values(self, states: Tensor) -> Tensor:
        return self.values[states]

    def forward(self, observations: Tensor) -> Tensor:
        entries = observations[:, : len(self._sizes)].long()
        states = ((entries - self._origin) * self._strides).sum(1)
        return only_legal(self.action_values(states), self.mask_in(observations))

    def greedy(self, observations: Tensor) -> Tensor:
        return self.forward(observations).argmax(1)

    def array(self) -> np.ndarray:
        """[states, actions]"""
        return self.action_values(torch.arange(self.state_count)).numpy()


class OptionTable(QTable):
    """Its columns are the actions, then one option for each subgoal."""

    option_values: Tensor

    def __init__(
        self, observations: ObservationCodec, actions: ActionCodec, subgoals: Sequence[int]
    ) -> None:
        super().__init__(observations, actions, len(subgoals))
        self.arguments["subgoals"] = list(subgoals)
        shape = self.state_count, len(subgoals), self.action_count
        self.register_buffer("option_values", torch.from_numpy(np.zeros(shape)))

    def action_values(self, states: Tensor) -> Tensor:
        """A saved policy has no memory, so it chooses afresh at each step: an action is worth
        as much as the best option that would take it."""
        values = self.values[states]
        primitive, options = values[:, : self.action_count], values[:, self.action_count :]
        taken = self.option_values[states].argmax(2)[:, :, None] == torch.arange(self.action_count)
        return torch.where(taken, options[:, :, None], -math.inf).amax(1).maximum(primitive)
