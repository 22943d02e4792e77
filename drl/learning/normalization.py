"""Running statistics that bring observations and rewards to a scale that networks learn from."""

import numpy as np
import torch
from torch import Tensor

from drl.learning.stateful import Stateful

_CLIP, _PIXELS_PER_UPDATE = 10.0, 2**17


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
        variance = self._pooled(self.variance)
        scale = self._spread * np.where(variance > 1e-12, variance, 1.0) ** -0.5
        self.shift.copy_(torch.from_numpy(self.mean), non_blocking=True)
        self.scale.copy_(torch.from_numpy(scale), non_blocking=True)

    def _pooled(self, variance: np.ndarray) -> np.ndarray:
        return variance


class DampingNormalizer(Normalizer):
    """Also shrinks each entry by the cube of the share of rows in which it is not 0.

    Standardised, entries such as contact forces are large spikes, by which a network tells its
    samples apart instead of learning from the rest.
    """

    def __init__(self, size: int, spread: float = 1.0) -> None:
        super().__init__(size, spread)
        self.nonzero = np.zeros(size, np.int64)

    def update(self, rows: np.ndarray) -> None:
        super().update(rows)
        self.nonzero = self.nonzero + np.count_nonzero(rows, 0)
        damping = (self.nonzero / self.count) ** 3
        self.scale.mul_(torch.from_numpy(damping).to(self.scale))


class PixelNormalizer(Normalizer):
    """Takes away the mean image, so that what moves stands out. All pixels get one scale."""

    def update(self, rows: np.ndarray) -> None:
        super().update(rows[:: 1 + rows.size // _PIXELS_PER_UPDATE])

    def _pooled(self, variance: np.ndarray) -> np.ndarray:
        # A small sprite on a still background would otherwise reach far past the clip.
        return np.array([max(variance.mean(), variance.max() / 16)])


class RewardScaler(Stateful):
    """`scale` is one over the running spread of the discounted return (Engstrom et al., 2020)."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        super().__init__()
        self._gamma = gamma
        self.returns = np.zeros(num_envs)
        """The discounted sum of each running episode's rewards so far."""
        self.count = 0
        self.sum = self.sum_of_squares = 0.0
        self.scale = 1.0

    def update(self, rewards: np.ndarray, ended: np.ndarray) -> None:
        """With a rollout, as [time, env]."""
        returns, carried = rewards.astype(np.float64), ~ended * self._gamma
        for t in range(len(returns)):
            returns[t] += self.returns
            self.returns = returns[t] * carried[t]
        self.measure(returns)

    def measure(self, returns: np.ndarray) -> None:
        self.count += returns.size
        self.sum += float(returns.sum())
        self.sum_of_squares += float(np.vdot(returns, returns))
        self._rescale(returns)

    def _rescale(self, latest: np.ndarray) -> None:
        mean, mean_square = self.sum / self.count, self.sum_of_squares / self.count
        # Returns that barely differ are scaled by their size instead.
        variance = max(mean_square - mean**2, 0.01 * mean_square)
        self.scale = variance**-0.5 if variance > 1e-12 else 1.0


class ReturnScaler(RewardScaler):
    """Gives discounted returns a typical size of `size`, and none so far over five times that.

    The limit is for rare rewards (Lee et al., 2025). Until one has been counted, `factor` is 0.
    """

    factor: Tensor
    bounds: Tensor
    """The least and the most that a state can be worth, going by the rewards so far."""

    def __init__(self, num_envs: int, gamma: float, size: float) -> None:
        super().__init__(num_envs, gamma)
        self._size, self.largest = size, 0.0
        self.register_buffer("factor", torch.zeros(()))
        self.register_buffer("bounds", torch.zeros(2))
        self.lowest = self.highest = 0.0
        self.counted_until = 0
        """A time step of the replay."""

    def update(self, rewards: np.ndarray, ended: np.ndarray) -> None:
        super().update(rewards, ended)
        self.lowest = min(self.lowest, float(rewards.min()))
        self.highest = max(self.highest, float(rewards.max()))
        for_ever = self.scale / max(1 - self._gamma, 1e-9)
        self.bounds[0], self.bounds[1] = self.lowest * for_ever, self.highest * for_ever

    def _rescale(self, latest: np.ndarray) -> None:
        self.largest = max(self.largest, float(np.abs(latest).max()))
        if typical := max((self.sum_of_squares / self.count) ** 0.5, self.largest / 5):
            self.scale = self._size / typical
            self.factor.fill_(self.scale)
