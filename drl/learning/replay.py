"""Experience replay: which stored transitions to learn from, and their n-step returns."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from drl.errors import ConfigError
from drl.learning.buffer import Buffer
from drl.learning.frames import FrameBuffer
from drl.learning.hindsight import Hindsight
from drl.learning.normalization import ReturnScaler
from drl.learning.returns import n_step_return
from drl.learning.sequences import replayed
from drl.learning.stateful import Stateful
from drl.learning.transition import Transition
from drl.spaces import ActionCodec, ObservationCodec


class Experience(NamedTuple):
    """The target for `action` is `reward + discount * value(next_observation)`."""

    observation: Any
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Any
    """Both observations are packed rows or, with memory, `Sequences`. Networks take either."""


class Replay(Stateful):
    """Samples among the transitions whose next `n_step` steps are stored: uniformly or, with
    `recency`, the newer ones more often.

    For an agent with memory, each sample is `length` consecutive transitions. The `burn_in` steps
    before them only bring the stored memory up to date (Kapturowski et al., 2019).
    """

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        num_envs: int,
        size: int,
        n_step: int,
        length: int = 1,
        burn_in: int = 0,
        hindsight: Hindsight | None = None,
        recency: float = 0.0,
    ) -> None:
        super().__init__()
        self._length, self._burn_in, self._recency = length, burn_in, recency
        self._span, self._remembers = burn_in + length + n_step - 1, observations.memory_size > 0
        if size < self._span * num_envs:
            raise ConfigError(
                f"agent.buffer_size={size} should be at least {self._span * num_envs}, since each"
                f" of {num_envs} envs needs {self._span} consecutive steps in it."
            )
        setting, kind = f"agent.buffer_size={size}", Buffer
        if hindsight:
            size *= hindsight.copies
        elif observations.stack:
            kind = FrameBuffer
        elif any(part.kind == "image" and part.in_bytes for part in observations.parts):
            setting += " (less with env.images.stacked=true, if each image is a stack of frames)"
        self.buffer = kind(observations, actions, num_envs, size, setting)
        self.hindsight = hindsight
        self._lookahead = torch.arange(self._span)[:, None] * num_envs
        self.scaler: ReturnScaler | None = None

    def __len__(self) -> int:
        buffer = self.buffer
        return max(0, buffer.added - buffer.oldest - self._span + 1) * buffer.num_envs

    def add(self, transition: Transition) -> None:
        if not self.hindsight:
            return self._store(transition)
        for episode in self.hindsight(transition):
            for step in zip(*(field[:, None] for field in episode), strict=True):
                self._store(Transition(*step))

    def _store(self, transition: Transition) -> None:
        self.buffer.add(transition)

    def cut_episodes(self, envs: list[int]) -> None:
        (self.hindsight.episodes if self.hindsight else self.buffer).cut_episodes(envs)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        buffer = self.buffer
        buffer.upload()
        oldest = buffer.oldest * buffer.num_envs
        # Scaling floats takes a fifth of the time of `rng.integers`.
        fractions = rng.random(count)
        if self._recency:  # Rounding could reach 1.
            fractions = np.minimum(fractions ** (1 / (1 + self._recency)), 1 - 1e-12)
        places = (fractions * len(self)).astype(np.int64)
        return (places + oldest) % buffer.capacity if oldest else places

    def experience(self, indices: Tensor, gamma: float) -> Experience:
        stored, capacity = self.buffer.tensors, self.buffer.capacity
        span = indices + self._lookahead  # [time, sample]
        span = torch.where(span < capacity, span, span - capacity)
        # For each transition that is learnt from, itself and the n_step - 1 after it.
        window = span[self._burn_in :].unfold(0, self._length, 1).mT.flatten(1)
        reward, discount, last = n_step_return(
            stored.reward[window], stored.terminated[window], stored.truncated[window], gamma
        )
        successor: Any = stored.next_observation[window.gather(0, last[None])[0]]
        now: Any = stored.observation[window[0]]
        if self._remembers:
            now, successor = replayed(stored, span, self._burn_in, now, successor, last)
        reward = reward * self.scaler.factor if self.scaler else reward
        return Experience(now, stored.action[window[0]], reward, discount, successor)

    def observations(self, indices: Tensor) -> Tensor:
        return self.buffer.tensors.observation[indices]

    def possible(self, values: Tensor, batch: Experience) -> Tensor:
        """Held to what the rewards could add up to, so that values cannot run away."""
        if not self.scaler:
            return values
        # A subclass may have added to the batch's rewards. Otherwise these lie just inside.
        for_ever = 0.999 * batch.reward / (1 - batch.discount).clamp(min=1e-9)
        low, high = self.scaler.bounds
        return values.clamp(low.minimum(for_ever.amin()), high.maximum(for_ever.amax()))

    def unscaled(self, values: Tensor) -> Tensor:
        """In the units of the env's rewards."""
        if not self.scaler:
            return values
        return torch.where(self.scaler.factor > 0, values / self.scaler.factor, 0.0)
