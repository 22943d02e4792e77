"""A running average of a policy's weights, which is steadier than the latest ones."""

from typing import Any

import torch
from torch import Tensor, nn

SAMPLES = 16
"""Taken during each stretch of `average_steps`."""


class WeightAverage:
    def __init__(self, network: nn.Module, steps: int) -> None:
        named = network.named_parameters(remove_duplicate=False) if steps else ()
        self._live = {name: weight.detach() for name, weight in named}
        self._means = [weight.clone() for weight in self._live.values()]
        self._count = 0

    def update(self) -> None:
        self._count += 1
        # Early on it spans the last quarter of the run, so that the first weights soon fade.
        rate = max(4 / (self._count + 3), 1 / SAMPLES)
        torch._foreach_lerp_(self._means, list(self._live.values()), rate)

    def weights(self) -> dict[str, Tensor]:
        """To lay over the network's `state_dict`."""
        pairs = zip(self._live, self._means, strict=True)
        return {name: mean.clone() for name, mean in pairs if self._count}

    def state_dict(self) -> dict[str, Any]:
        return {"count": self._count, "means": self._means}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count = state["count"]
        for mean, saved in zip(self._means, state["means"], strict=True):
            mean.copy_(saved)
