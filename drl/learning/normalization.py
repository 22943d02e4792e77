"""Running statistics that bring observations and rewards to a scale that networks learn from."""

import numpy as np
import torch
from torch import Tensor

from drl.learning.returns import discounted_sums
from drl.learning.stateful import Stateful

_CLIP = 10.0


class Normalizer(Stateful):
    """Subtracts the mean and divides by the spread of all the rows it has been updated with."""

    shift: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.count = 0
        self.mean, self.variance = np.zeros(size), np.ones(size)
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.shift) * self.scale).clamp(-_CLIP, _CLIP)

    def update(self, rows: np.ndarray) -> None:
        # Chan et al.'s rule for merging the moments of two samples.
        rows = rows.astype(np.float64)
        self.count += len(rows)
        share, mean = len(rows) / self.count, rows.sum(0) / len(rows)
        variance, gap = np.square(rows - mean).sum(0) / len(rows), mean - self.mean
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * variance
        self.mean = self.mean + share * gap
        # An entry that has not varied yet is left unscaled rather than blown up.
        scale = np.where(self.variance > 1e-12, self.variance, 1.0) ** -0.5
        self.shift.copy_(torch.from_numpy(self.mean), non_blocking=True)
        self.scale.copy_(torch.from_numpy(scale), non_blocking=True)


class RewardScaler(Stateful):
    """Divides rewards by the running spread of the discounted return (Engstrom et al., 2020)."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0
        self.sum = self.sum_of_squares = 0.0
        self.scale = 1.0

    def update(self, returns: np.ndarray) -> None:
        self.count += returns.size
        self.sum += float(returns.sum())
        self.sum_of_squares += float(np.square(returns).sum())
        variance = self.sum_of_squares / self.count - (self.sum / self.count) ** 2
        # Returns that barely differ are scaled by their size instead.
        variance = max(variance, 0.01 * self.sum_of_squares / self.count)
        self.scale = variance**-0.5 if variance > 1e-12 else 1.0


def running_returns(
    rewards: np.ndarray, ended: np.ndarray, carried: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's discounted sum so far at every step, and what carries into the next call."""
    terms = rewards.astype(np.float64)
    terms[0] += gamma * carried
    starts = np.concatenate([ended[:1], ended[:-1]])
    returns = discounted_sums(terms[::-1], starts[::-1], gamma)[::-1]
    return returns, returns[-1] * ~ended[-1]
