"""REINFORCE (Williams, 1992): make each action likelier in proportion to the return after it."""

import numpy as np
import torch
from torch import Tensor

from drl.agents import on_policy
from drl.agents.base import Agent, Metrics, Setup
from drl.learning.actors import Actor
from drl.learning.chunks import chunk_size, in_chunks, map_chunks
from drl.learning.critics import policy_and_value
from drl.learning.episodes import EpisodeStore
from drl.learning.exploration import HeldNoise
from drl.learning.losses import difference
from drl.learning.normalization import ReturnScaler
from drl.learning.returns import discounted_sums, standardize
from drl.learning.rollout import Steps
from drl.learning.transition import Transition
from drl.settings import Positive, PositiveCount


class ReinforceSettings(on_policy.PolicyGradientSettings):
    lr: Positive = 3e-3
    """The learning rate."""
    batch_episodes: PositiveCount = 4
    """Finished episodes in each update."""
    baseline: bool = True
    """Subtract a learnt value from each return. It also values what a time limit cuts off."""
    return_scale: Positive | None = None
    """Scale rewards so that episodes' totals have about this size, whatever the env's units."""
    critic_lr: Positive | None = 0.01
    """The baseline's learning rate."""


class Reinforce(Agent):
    Settings = ReinforceSettings
    action_kinds = on_policy.ANY_ACTIONS
    honours_masks = True
    config: ReinforceSettings
    policy: Actor

    def __init__(self, config: ReinforceSettings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.policy, self.critic = on_policy.actor_and_critic(config, setup)
        self.optimizers = on_policy.Optimizers(config, self.policy, self.critic)
        self.hold = HeldNoise(config.noise_hold, self.rng)
        self._sample, self._value = on_policy.sampler(self, setup), on_policy.appraiser(self, setup)
        self.episodes = EpisodeStore(setup.num_envs)
        size = config.return_scale
        self.scaler = ReturnScaler(1, config.gamma, size) if size else None
        # Episodes are uneven, so gradients are summed over chunks of one size: one build for all.
        self._chunk = chunk_size(setup.observations, 256)
        observations = np.zeros((self._chunk, setup.observations.width), setup.observations.dtype)
        actions = np.zeros((self._chunk, *setup.actions.shape), setup.actions.dtype)
        each = np.zeros(self._chunk, np.float32)
        self._gradients = setup.engine.update(self.gradients, observations, actions, *[each] * 3)

    def act(self, observations: np.ndarray) -> np.ndarray:
        noise = self.hold(self.policy.draw_noise(len(observations), self.rng))
        return self._sample(observations, noise)

    def observe(self, transition: Transition) -> Metrics | None:
        self.steps += len(transition.reward)
        self.episodes.add(transition)
        if len(self.episodes.finished) < self.config.batch_episodes:
            return None
        if self.scaler:
            self.scaler.measure(np.array([e.reward.sum() for e in self.episodes.finished], float))
            self.policy.reward_scale = self.scaler.scale
        steps = self.episodes.take_finished()
        self.policy.encoder.begin_statistics(steps.observation)
        returns = self.returns(steps)
        advantages = torch.from_numpy(returns - self.baseline(steps.observation))
        if self.config.normalize_advantages:
            advantages = standardize(advantages)
        weights = np.pad(np.full(len(returns), 1 / len(returns)), (0, -len(returns) % self._chunk))
        total: dict[str, Tensor] = {}
        chunks = in_chunks(
            self._chunk, steps.observation, steps.action, advantages.numpy(), returns
        )
        for chunk, shares in zip(chunks, weights.reshape(-1, self._chunk), strict=True):
            parts = self._gradients(*chunk, shares)
            total = {key: total.get(key, 0) + part.detach() for key, part in parts.items()}
        actor, critic = total.pop("actor"), total.pop("critic", None)
        if self.config.optimizer == "sgd":  # The textbook's step sums over an episode.
            actor *= len(returns) / np.count_nonzero(steps.terminated | steps.truncated)
        self.optimizers.step(actor, critic, self.config.lr_factor(self.steps))
        self.policy.encoder.update_statistics(steps.observation)
        return total

    def returns(self, steps: Transition) -> np.ndarray:
        """`steps` are whole episodes, one after another."""
        rewards, cut = steps.reward * self.policy.reward_scale, steps.truncated & ~steps.terminated
        if cut.any():
            rewards[cut] += self.config.gamma * self.baseline(steps.next_observation[cut])
        return discounted_sums(rewards, steps.terminated | steps.truncated, self.config.gamma)

    def baseline(self, observations: np.ndarray) -> np.ndarray:
        if not self.config.baseline:
            return np.zeros(len(observations))
        return map_chunks(self._value, self._chunk, observations)

    def gradients(self, *chunk: Tensor) -> dict[str, Tensor]:
        losses = self.loss(Steps(*chunk[:-1]), weights=chunk[-1])
        return losses | self.optimizers.gradients(losses)

    def loss(self, batch: Steps, weights: Tensor) -> dict[str, Tensor]:
        """A weighted sum, since `batch` is only a part of the episodes."""
        policy, value = policy_and_value(self.policy, self.critic, batch.observation)
        entropy = policy.entropy()
        objective = policy.log_prob(batch.action) * batch.advantage
        losses = {
            "loss/actor": -(weights * (objective + self.config.entropy_weight * entropy)).sum(),
            "train/entropy": (weights * entropy).sum(),
        }
        if self.config.baseline:
            errors = difference(value, batch.target)
            losses["loss/critic"] = 0.5 * (weights * errors.square()).sum()
        return losses
