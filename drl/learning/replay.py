"""Experience replay: which stored transitions to learn from, and their n-step returns."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from drl.errors import ConfigError
from drl.learning.buffer import Buffer
from drl.learning.returns import n_step_return
from drl.learning.stateful import Stateful
from drl.learning.sum_tree import SumTree
from drl.learning.transition import Transition
from drl.spaces import ActionCodec, ObservationCodec


class Experience(NamedTuple):
    """The target for `action` is `reward + discount * value(next_observation)`."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor


class Replay(Stateful):
    """Samples uniformly among the transitions whose next `n_step` steps are stored."""

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        num_envs: int,
        size: int,
        n_step: int,
    ) -> None:
        super().__init__()
        if size < n_step * num_envs:
            raise ConfigError(
                f"agent.buffer_size={size} should be at least n_step x num_envs,"
                f" which is {n_step * num_envs}."
            )
        self.buffer = Buffer(observations, actions, num_envs, size, f"agent.buffer_size={size}")
        self._n_step = n_step
        self._lookahead = torch.arange(n_step)[:, None] * num_envs

    def __len__(self) -> int:
        buffer = self.buffer
        return max(0, min(buffer.added, buffer.length) - self._n_step + 1) * buffer.num_envs

    def add(self, transition: Transition) -> None:
        self.buffer.add(transition)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        buffer = self.buffer
        buffer.upload()
        oldest = max(0, buffer.added - buffer.length) * buffer.num_envs
        # Scaling floats takes a fifth of the time of `rng.integers`.
        ages = (rng.random(count) * len(self)).astype(np.int64)
        return (ages + oldest) % buffer.capacity if oldest else ages

    def experience(self, indices: Tensor, gamma: float) -> Experience:
        stored = self.buffer.tensors
        window = indices + self._lookahead
        window = torch.where(window < self.buffer.capacity, window, window - self.buffer.capacity)
        reward, discount, last = n_step_return(
            stored.reward[window], stored.terminated[window], stored.truncated[window], gamma
        )
        successor = stored.next_observation[window.gather(0, last[None])[0]]
        return Experience(
            stored.observation[indices], stored.action[indices], reward, discount, successor
        )


class PrioritizedReplay(Replay):
    """Samples in proportion to |TD error| ** alpha (Schaul et al., 2016)."""

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        num_envs: int,
        size: int,
        n_step: int,
        alpha: float,
    ) -> None:
        super().__init__(observations, actions, num_envs, size, n_step)
        self._alpha = alpha
        self.priorities = SumTree(self.buffer.capacity)
        self.highest = 1.0

    def add(self, transition: Transition) -> None:
        buffer = self.buffer
        time, width = buffer.added, buffer.num_envs
        buffer.add(transition)
        if self._n_step > 1:
            self.priorities.fill(time % buffer.length * width, width, 0.0)
        # A transition can be drawn once its window is complete, and is then likely to be.
        if (ready := time - self._n_step + 1) >= 0:
            self.priorities.fill(ready % buffer.length * width, width, self.highest)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        self.buffer.upload()
        return self.priorities.find((np.arange(count) + rng.random(count)) / count)

    def weights(self, indices: np.ndarray, beta: float) -> np.ndarray:
        """Importance weights, scaled so that the batch's largest is 1."""
        priorities = self.priorities.values(indices)
        return (priorities.min() / priorities) ** beta

    def prioritize(self, indices: np.ndarray, td_errors: np.ndarray) -> None:
        priorities = (np.abs(td_errors, dtype=np.float64) + 1e-6) ** self._alpha
        self.highest = max(self.highest, float(priorities.max()))
        self.priorities.set(indices, priorities)
