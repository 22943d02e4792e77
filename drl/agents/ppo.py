"""Proximal policy optimisation (Schulman et al., 2017).

Actor-critic that reuses each rollout for several epochs, with no reward for moving an action's
probability further than `clip` from what it was.
"""

import numpy as np
import torch
from torch import Tensor

from drl.agents.actor_critic import ActorCritic, ActorCriticSettings
from drl.agents.base import Metrics, Setup
from drl.learning.losses import difference
from drl.learning.returns import standardize
from drl.settings import Positive, PositiveCount


class PPOSettings(ActorCriticSettings):
    rollout_steps: PositiveCount = 1024
    """Steps, summed over envs, that are gathered for each round of learning."""
    batch_size: PositiveCount = 256
    """Steps in each minibatch. What is left over in an epoch waits for the next shuffle."""
    epochs: PositiveCount = 8
    """Passes over each rollout."""
    clip: Positive = 0.2
    """How far from 1 the probability ratio still counts."""


class PPO(ActorCritic):
    Settings = PPOSettings
    config: PPOSettings

    def prepare_update(self, setup: Setup) -> None:
        size = self.rollout.capacity
        self.targets = torch.zeros(3, size)
        """For each step of the rollout: its advantage, return and log-probability."""
        self._batch_size = min(self.config.batch_size, size)
        self._learn = setup.engine.update(
            self.learn_minibatch, np.zeros(self._batch_size, int), 1.0
        )

    def improve(self, advantages: np.ndarray, returns: np.ndarray) -> Metrics:
        steps, size = self.rollout.tensors, self.rollout.capacity
        self.targets[:2] = torch.from_numpy(np.stack([advantages, returns]))
        chunks = zip(
            steps.observation.split(self._chunk), steps.action.split(self._chunk), strict=True
        )
        with torch.no_grad():
            self.targets[2] = torch.cat([self.policy.assess(*chunk)[0] for chunk in chunks])
        lr_factor = self.config.lr_factor(self.steps)
        for _ in range(self.config.epochs):
            order = self.rng.permutation(size)[: size - size % self._batch_size]
            for indices in order.reshape(-1, self._batch_size):
                metrics = self._learn(indices, lr_factor)
        return metrics

    def learn_minibatch(self, indices: Tensor, lr_factor: Tensor) -> dict[str, Tensor]:
        steps = self.rollout.tensors
        batch = steps.observation[indices], steps.action[indices], *self.targets[:, indices]
        return self.minimize(self.clipped_loss(*batch), lr_factor)

    def clipped_loss(
        self,
        observations: Tensor,
        actions: Tensor,
        advantages: Tensor,
        returns: Tensor,
        old_log_probability: Tensor,
    ) -> dict[str, Tensor]:
        config = self.config
        if config.normalize_advantages:
            advantages = standardize(advantages)
        log_probability, entropy = self.policy.assess(observations, actions)
        log_ratio = difference(log_probability, old_log_probability)
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
        objective = torch.minimum(ratio * advantages, clipped * advantages)
        return {
            "loss/actor": -(objective + config.entropy_weight * entropy).mean(),
            "loss/critic": 0.5 * difference(self.critic(observations), returns).square().mean(),
            "train/entropy": entropy.mean(),
            "train/kl": (ratio - 1 - log_ratio).mean(),
            "train/clip_fraction": (ratio != clipped).float().mean(),
        }
