"""Replay in proportion to |TD error| ** alpha (Schaul et al., 2016)."""

from typing import Any

import numpy as np

from drl.learning.replay import Replay
from drl.learning.sum_tree import SumTree
from drl.learning.transition import Transition


class PrioritizedReplay(Replay):
    def __init__(self, *arguments: Any, alpha: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._alpha = alpha
        self.priorities = SumTree(self.buffer.capacity)
        self.highest = 1.0

    def _store(self, transition: Transition) -> None:
        buffer = self.buffer
        time, width, oldest = buffer.added, buffer.num_envs, buffer.oldest
        buffer.add(transition)
        for early in range(max(oldest, buffer.added - buffer.length), buffer.oldest):
            self.priorities.fill(early % buffer.length * width, width, 0.0)  # Its frames are gone.
        if self._span > 1:
            self.priorities.fill(time % buffer.length * width, width, 0.0)
        # A transition can be drawn once its window is complete, and is then likely to be.
        if (ready := time - self._span + 1) >= buffer.oldest:
            self.priorities.fill(ready % buffer.length * width, width, self.highest)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        self.buffer.upload()
        return self.priorities.find((np.arange(count) + rng.random(count)) / count)

    def weights(self, indices: np.ndarray, beta: float) -> np.ndarray:
        """An importance weight for each transition, scaled so that the batch's largest is 1."""
        priorities = self.priorities.values(indices)
        weights = (priorities.min() / priorities) ** beta
        return np.tile(weights, self._length) if self._length > 1 else weights

    def prioritize(self, indices: np.ndarray, td_errors: np.ndarray) -> None:
        """A sequence counts for its largest error."""
        errors = np.abs(td_errors, dtype=np.float64).reshape(self._length, -1).max(0)
        priorities = (errors + 1e-6) ** self._alpha
        self.highest = max(self.highest, float(priorities.max()))
        self.priorities.set(indices, priorities)
