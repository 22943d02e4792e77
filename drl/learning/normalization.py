"""Running statistics that bring observations and rewards to a scale that networks learn from."""

import numpy as np
import torch
from torch import Tensor

from drl.learning.stateful import Stateful

_CLIP = 10.0


class Normalizer(Stateful):
    """Gives all the rows that it has been updated with a mean of 0 and a spread of `spread`."""

    shift: Tensor
    scale: Tensor

    def __init__(self, size: int, spread: float = 1.0) -> None:
        super().__init__()
        self._spread = spread
        self.count = 0
        self.mean, self.variance = np.zeros(size), np.ones(size)
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, values: Tensor) -> Tensor:
        limit = _CLIP * self._spread
        return ((values - self.shift) * self.scale).clamp(-limit, limit)

    def update(self, rows: np.ndarray) -> None:
        # Chan et al.'s rule for merging the moments of two samples.
        rows = rows.astype(np.float64)
        self.count += len(rows)
        share, mean = len(rows) / self.count, rows.sum(0) / len(rows)
        variance, gap = np.square(rows - mean).sum(0) / len(rows), mean - self.mean
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * variance
        self.mean = self.mean + share * gap
        # An entry that has not varied yet is left unscaled rather than blown up.
        scale = self._spread * np.where(self.variance > 1e-12, self.variance, 1.0) ** -0.5
        self.shift.copy_(torch.from_numpy(self.mean), non_blocking=True)
        self.scale.copy_(torch.from_numpy(scale), non_blocking=True)


class RewardScaler(Stateful):
    """Divides rewards by the running spread of the discounted return (Engstrom et al., 2020)."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        super().__init__()
        self._gamma = gamma
        self.returns = np.zeros(num_envs)
        """The discounted sum of each running episode's rewards so far."""
        self.count = 0
        self.sum = self.sum_of_squares = 0.0
        self.scale = 1.0

    def forward(self, rewards: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Update the scale with a [time, env] rollout, and apply it."""
        returns, carried = rewards.astype(np.float64), ~ended * self._gamma
        for t in range(len(returns)):
            returns[t] += self.returns
            self.returns = returns[t] * carried[t]
        self.count += returns.size
        self.sum += float(returns.sum())
        self.sum_of_squares += float(np.vdot(returns, returns))
        mean, mean_square = self.sum / self.count, self.sum_of_squares / self.count
        # Returns that barely differ are scaled by their size instead.
        variance = max(mean_square - mean**2, 0.01 * mean_square)
        self.scale = variance**-0.5 if variance > 1e-12 else 1.0
        return rewards * self.scale
