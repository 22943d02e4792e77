"""A policy network as a fast function of arrays, for playing rather than learning."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from drl.engine import Engine
from drl.errors import ConfigError
from drl.learning.networks import PolicyNetwork
from drl.learning.recurrent import writing_memory


class Chooser:
    """Gives an action for each row, and moves on the memory that the row holds."""

    def __init__(self, network: PolicyNetwork, engine: Engine, samples: bool = False) -> None:
        if samples and not hasattr(network, "draw_noise"):
            raise ConfigError(
                f"A {type(network).__name__} has values, and no distribution to sample from."
            )
        self.network: Any = network
        self.samples, codec = samples, network.observations
        choose: Any = self.network.sample if samples else network.greedy
        choose = functools.partial(_on_device, engine.device, choose)
        self._choose = (
            writing_memory(engine, choose, codec.memory)
            if codec.memory_size
            else engine.inference(choose)
        )

    def __call__(self, rows: np.ndarray, rngs: Sequence[Any] = ()) -> np.ndarray:
        """If it `samples`, the rows are shared evenly among `rngs`."""
        if not self.samples:
            return self._choose(rows)
        noise = [self.network.draw_noise(len(rows) // len(rngs), rng) for rng in rngs]
        return self._choose(rows, np.concatenate(noise))


def _on_device(device: torch.device, choose: Callable[..., Tensor], *inputs: Any) -> Tensor:
    with torch.device(device):  # Whatever the caller's default is.
        return choose(*inputs)
