"""Proximal policy optimisation (Schulman et al., 2017).

Actor-critic that reuses each rollout for several epochs, with no reward for moving an action's
probability further than `clip` from what it was.
"""

import numpy as np
import torch
from torch import Tensor

from drl.agents import on_policy
from drl.agents.base import Agent, Metrics, Setup
from drl.learning.actors import Actor
from drl.learning.critics import policy_and_value
from drl.learning.exploration import HeldNoise
from drl.learning.losses import difference
from drl.learning.returns import standardize
from drl.learning.rollout import Rollout, Steps
from drl.learning.transition import Transition
from drl.settings import Positive, PositiveCount


class PPOSettings(on_policy.RolloutSettings):
    rollout_steps: PositiveCount = 1024
    """Steps, summed over envs, that are gathered for each round of learning."""
    batch_size: PositiveCount = 256
    """Steps in each minibatch."""
    epochs: PositiveCount = 8
    """Passes over each rollout."""
    clip: Positive = 0.2
    """How far from 1 the probability ratio still counts."""
    target_kl: Positive | None = None
    """A round ends once a minibatch shows the policy 1.5 times this far from where it began."""


class PPO(Agent):
    Settings = PPOSettings
    action_kinds = on_policy.ANY_ACTIONS
    honours_masks = True
    config: PPOSettings
    policy: Actor

    def __init__(self, config: PPOSettings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.policy, self.critic = on_policy.actor_and_critic(config, setup)
        self.optimizers = on_policy.Optimizers(config, self.policy, self.critic)
        self.hold = HeldNoise(config.noise_hold, self.rng)
        self.rollout = Rollout(config, self.policy, setup.num_envs)
        self._sample, self._value = on_policy.sampler(self, setup), on_policy.appraiser(self, setup)
        self._log_prob = setup.engine.inference(
            lambda rows, actions: self.policy.distribution(rows).log_prob(actions)
        )
        indices = np.zeros(self.rollout.samples_in(config.batch_size), np.int64)
        self._learn = setup.engine.update(self.learn, indices, 1.0)

    def act(self, observations: np.ndarray) -> np.ndarray:
        noise = self.hold(self.policy.draw_noise(len(observations), self.rng))
        return self._sample(observations, noise)

    def observe(self, transition: Transition) -> Metrics | None:
        config, rollout = self.config, self.rollout
        rollout.add(transition)
        self.steps += len(transition.reward)
        if not rollout.is_full:
            return None
        rollout.estimate(self._value, self._log_prob)
        lr_factor = config.lr_factor(self.steps)
        for indices in rollout.minibatches(config.batch_size, config.epochs, self.rng):
            metrics = self._learn(indices, lr_factor)
            if config.target_kl and metrics["train/kl"] > 1.5 * config.target_kl:
                break
        return {**metrics, **rollout.finish(self.policy)}

    def learn(self, indices: Tensor, lr_factor: Tensor) -> dict[str, Tensor]:
        losses = self.loss(self.rollout.batch(indices))
        self.optimizers.minimize(losses, lr_factor)
        return losses

    def loss(self, batch: Steps) -> dict[str, Tensor]:
        config = self.config
        advantage = standardize(batch.advantage) if config.normalize_advantages else batch.advantage
        policy, value = policy_and_value(self.policy, self.critic, batch.observation)
        log_ratio = difference(policy.log_prob(batch.action), batch.log_prob)  # [batch], as below.
        ratio, entropy = log_ratio.exp(), policy.entropy()
        clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
        objective = torch.minimum(ratio * advantage, clipped * advantage)
        return {
            "loss/actor": -(objective + config.entropy_weight * entropy).mean(),
            "loss/critic": 0.5 * difference(value, batch.target).square().mean(),
            "train/entropy": entropy.mean(),
            "train/kl": (ratio - 1 - log_ratio).mean(),
            "train/clip_fraction": (ratio != clipped).float().mean(),
        }
