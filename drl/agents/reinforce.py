"""REINFORCE (Williams, 1992): make each action likelier in proportion to the return after it."""

import numpy as np
import torch
from torch import Tensor

from drl.agents.base import Metrics, Setup
from drl.agents.on_policy import PolicyGradientAgent, PolicyGradientSettings
from drl.learning.chunks import chunk_size, in_chunks, map_chunks
from drl.learning.episodes import EpisodeStore
from drl.learning.losses import difference
from drl.learning.returns import discounted_sums, standardize
from drl.learning.transition import Transition
from drl.settings import Positive, PositiveCount


class ReinforceSettings(PolicyGradientSettings):
    lr: Positive = 3e-3
    """The learning rate."""
    batch_episodes: PositiveCount = 4
    """Finished episodes in each update."""
    baseline: bool = True
    """Subtract a learnt value from each return. It also values what a time limit cuts off."""
    critic_lr: Positive | None = 0.01
    """The baseline's learning rate."""


class Reinforce(PolicyGradientAgent):
    Settings = ReinforceSettings
    config: ReinforceSettings

    def __init__(self, config: ReinforceSettings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.episodes = EpisodeStore(setup.num_envs)
        # Episodes are uneven, so gradients are summed over chunks of one size: one build for all.
        self._chunk = chunk_size(setup.observations, 256)
        observations = np.zeros((self._chunk, setup.observations.width), setup.observations.dtype)
        actions = np.zeros((self._chunk, *setup.actions.shape), setup.actions.dtype)
        each = np.zeros(self._chunk, np.float32)
        self._gradients = setup.engine.update(self.gradients, observations, actions, *[each] * 3)

    def observe(self, transition: Transition) -> Metrics | None:
        self.steps += len(transition.reward)
        self.episodes.add(transition)
        if len(self.episodes.finished) < self.config.batch_episodes:
            return None
        steps = self.episodes.take_finished()
        returns = self.returns(steps)
        advantages = torch.from_numpy(returns - self.baseline(steps.observation))
        if self.config.normalize_advantages:
            advantages = standardize(advantages)
        weights = np.full(len(returns), 1 / len(returns))
        total: dict[str, Tensor] = {}
        columns = steps.observation, steps.action, advantages.numpy(), returns, weights
        for chunk in in_chunks(self._chunk, *columns):
            total = {
                key: total.get(key, 0) + part.detach()
                for key, part in self._gradients(*chunk).items()
            }
        actor, critic = total.pop("actor"), total.pop("critic", None)
        if self.config.optimizer == "sgd":  # The textbook's step sums over an episode.
            actor *= len(returns) / np.count_nonzero(steps.terminated | steps.truncated)
        self.descend(actor, critic, self.config.lr_factor(self.steps))
        self.policy.encoder.update_statistics(steps.observation)
        return total

    def returns(self, steps: Transition) -> np.ndarray:
        """`steps` are whole episodes, one after another."""
        rewards, cut = steps.reward.copy(), steps.truncated & ~steps.terminated
        if cut.any():
            rewards[cut] += self.config.gamma * self.baseline(steps.next_observation[cut])
        return discounted_sums(rewards, steps.terminated | steps.truncated, self.config.gamma)

    def baseline(self, observations: np.ndarray) -> np.ndarray:
        if not self.config.baseline:
            return np.zeros(len(observations))
        return map_chunks(self._value, self._chunk, observations)

    def gradients(self, *chunk: Tensor) -> dict[str, Tensor]:
        losses = self.loss(*chunk)
        losses["actor"] = self.actor_optimizer.gradient(losses["loss/actor"])
        if self.config.baseline:
            losses["critic"] = self.critic_optimizer.gradient(losses["loss/critic"])
        return losses

    def loss(
        self,
        observations: Tensor,
        actions: Tensor,
        advantages: Tensor,
        returns: Tensor,
        weights: Tensor,
    ) -> dict[str, Tensor]:
        log_probability, entropy = self.policy.assess(observations, actions)
        objective = log_probability * advantages + self.config.entropy_weight * entropy
        losses = {
            "loss/actor": -(weights * objective).sum(),
            "train/entropy": (weights * entropy).sum(),
        }
        if self.config.baseline:
            errors = difference(self.critic(observations), returns)
            losses["loss/critic"] = 0.5 * (weights * errors.square()).sum()
        return losses

    def cut_episodes(self, envs: list[int]) -> None:
        self.episodes.discard(envs)
