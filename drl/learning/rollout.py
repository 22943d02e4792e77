"""The latest steps of every env, with the advantages that a policy gradient learns from."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from drl.learning.actors import Actor
from drl.learning.buffer import Buffer
from drl.learning.chunks import chunk_size, map_chunks
from drl.learning.normalization import RewardScaler
from drl.learning.returns import explained_variance, generalized_advantages
from drl.learning.sequences import consecutive
from drl.learning.transition import Transition

OnRows = Callable[..., np.ndarray]


class Steps(NamedTuple):
    observation: Any
    """Packed rows or, with memory, `Sequences`. Networks take either."""
    action: Tensor
    advantage: Tensor
    target: Tensor
    """The return, which the critic should have predicted."""
    log_prob: Any = None
    """For PPO: of the action, under the policy that took it."""


class Rollout(Buffer):
    def __init__(self, config: Any, policy: Actor, num_envs: int) -> None:
        """`config` is a `RolloutSettings`."""
        size, spaces = config.rollout_steps, (policy.observations, policy.actions)
        super().__init__(*spaces, num_envs, size, f"agent.rollout_steps={size}")
        self.config, self.reward_scaler = config, RewardScaler(num_envs, config.gamma)
        self._begin_statistics = policy.encoder.begin_statistics
        # A small rollout and the successors that `values` adds to it then fit in one chunk.
        self._chunk = chunk_size(policy.observations, min(1024, 2 * self.capacity))
        self._estimates = np.zeros((3, self.capacity), np.float32)
        """For each step: its advantage, target and log-probability."""
        self._host_estimates = torch.from_numpy(self._estimates)
        self._on_device = self._host_estimates.to(torch.get_default_device())
        # With memory, a sample is a sequence. The last may overlap the one before it.
        self._span = min(config.sequence_length, self.length) if config.memory else 1
        times = np.arange(0, self.length, self._span).clip(max=self.length - self._span)
        self.starts = (times[:, None] * num_envs + np.arange(num_envs)).ravel()
        self._lookahead = torch.arange(self._span)[:, None] * num_envs

    @property
    def is_full(self) -> bool:
        return self.added == self.length

    def estimate(self, value: OnRows, log_prob: OnRows | None = None) -> None:
        config, steps = self.config, self.arrays
        self._begin_statistics(steps.observation)
        if config.normalize_rewards:
            self.reward_scaler.update(steps.reward, steps.terminated | steps.truncated)
        rewards = steps.reward * self.reward_scaler.scale
        values, next_values = self.values(value, steps)
        ends = steps.terminated, steps.truncated
        advantages = generalized_advantages(
            rewards, values, next_values, *ends, config.gamma, config.gae_lambda
        )
        self._estimates[0], self._estimates[1] = advantages.ravel(), (values + advantages).ravel()
        if log_prob:
            flat = (x.reshape(self.capacity, *x.shape[2:]) for x in steps[:2])
            self._estimates[2] = map_chunks(log_prob, min(self._chunk, self.capacity), *flat)
        self.upload()
        if self._on_device is not self._host_estimates:
            self._on_device.copy_(self._host_estimates)

    def values(self, value: OnRows, steps: Transition) -> tuple[np.ndarray, np.ndarray]:
        """Of each observation and its successor, which is mostly the next observation."""
        last = steps.terminated | steps.truncated
        last[-1] = True
        rows = [steps.observation.reshape(last.size, -1), steps.next_observation[last]]
        found = map_chunks(value, self._chunk, np.concatenate(rows))
        values, next_values = found[: last.size].reshape(last.shape), np.empty(last.shape, "f")
        next_values[:-1] = values[1:]
        next_values[last] = found[last.size :]
        return values, next_values

    def samples_in(self, batch_size: int) -> int:
        return min(max(1, batch_size // self._span), len(self.starts))

    def minibatches(
        self, batch_size: int, epochs: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """What is left over in an epoch waits for the next shuffle."""
        count, size = len(self.starts), self.samples_in(batch_size)
        for _ in range(epochs):
            yield from self.starts[rng.permutation(count)[: count - count % size]].reshape(-1, size)

    def batch(self, starts: Tensor) -> Steps:
        stored, indices = self.tensors, (starts + self._lookahead).flatten()
        observation: Any = stored.observation[indices]
        if self.config.memory:
            observation = consecutive(stored, indices.view(self._span, -1))
        return Steps(observation, stored.action[indices], *self._on_device[:, indices])

    def finish(self, policy: Actor) -> dict[str, float]:
        """Comes after learning, so that the policy that was improved is the one that acted."""
        policy.encoder.update_statistics(self.arrays.observation)
        policy.reward_scale = self.reward_scaler.scale
        self.clear()
        advantages, targets, _ = self._estimates
        return {"train/explained_variance": explained_variance(targets - advantages, targets)}
