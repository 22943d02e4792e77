"""Actor-critic (Sutton & Barto, 13.5): a critic's TD errors say which actions to make likelier.

One env with `rollout_steps=1` is the textbook's one-step form. Longer rollouts give n-step
advantages at `gae_lambda=1`, and generalised advantage estimation below that.
"""

import numpy as np
from torch import Tensor

from drl.agents.base import Metrics, Setup
from drl.agents.on_policy import PolicyGradientAgent, PolicyGradientSettings
from drl.learning.buffer import Buffer
from drl.learning.chunks import chunk_size, map_chunks
from drl.learning.losses import difference
from drl.learning.normalization import RewardScaler
from drl.learning.returns import explained_variance, generalized_advantages, standardize
from drl.learning.transition import Transition
from drl.settings import Fraction, NonNegative, Positive, PositiveCount


class ActorCriticSettings(PolicyGradientSettings):
    rollout_steps: PositiveCount = 128
    """Steps, summed over envs, that are gathered for each round of learning."""
    gae_lambda: Fraction = 0.95
    """From the one-step TD error at 0 to the whole rollout's return at 1."""
    normalize_rewards: bool = True
    """Scale rewards by the running spread of returns. Logged returns are never scaled."""
    entropy_weight: NonNegative = 0.01
    """The bonus for keeping the policy random."""
    max_grad_norm: Positive | None = 0.5
    """Longer gradients are scaled down to this length."""


class ActorCritic(PolicyGradientAgent):
    Settings = ActorCriticSettings
    config: ActorCriticSettings

    def __init__(self, config: ActorCriticSettings, setup: Setup) -> None:
        super().__init__(config, setup)
        size = config.rollout_steps
        spaces = setup.observations, setup.actions
        self.rollout = Buffer(*spaces, setup.num_envs, size, f"agent.rollout_steps={size}")
        self.reward_scaler = RewardScaler(setup.num_envs, config.gamma)
        # A small rollout and the successors that `values` adds to it then fit in one chunk.
        self._chunk = chunk_size(setup.observations, min(1024, 2 * self.rollout.capacity))
        self.prepare_update(setup)

    def prepare_update(self, setup: Setup) -> None:
        each = np.zeros(self.rollout.capacity, np.float32)
        self._learn = setup.engine.update(self.learn, each, each, 1.0)

    def observe(self, transition: Transition) -> Metrics | None:
        rollout = self.rollout
        rollout.add(transition)
        self.steps += rollout.num_envs
        if rollout.added < rollout.length:
            return None
        rollout.upload()
        values, advantages = self.estimate(rollout.arrays)
        returns = values + advantages
        metrics = self.improve(advantages, returns)
        # Last, so that the policy that is improved is the one that acted.
        self.policy.encoder.update_statistics(rollout.arrays.observation)
        rollout.clear()
        return {**metrics, "train/explained_variance": explained_variance(values, returns)}

    def estimate(self, steps: Transition) -> tuple[np.ndarray, np.ndarray]:
        """The value and the advantage of each step of a [time, env] rollout, flattened."""
        config, rewards = self.config, steps.reward
        if config.normalize_rewards:
            rewards = self.reward_scaler(rewards, steps.terminated | steps.truncated)
            self.policy.reward_scale = self.reward_scaler.scale
        values, next_values = self.values(steps)
        advantages = generalized_advantages(
            rewards,
            values,
            next_values,
            steps.terminated,
            steps.truncated,
            config.gamma,
            config.gae_lambda,
        )
        return values.ravel(), advantages.ravel()

    def values(self, steps: Transition) -> tuple[np.ndarray, np.ndarray]:
        """Of each observation and its successor, which is mostly the next observation."""
        last = steps.terminated | steps.truncated
        last[-1] = True
        rows = [steps.observation.reshape(last.size, -1), steps.next_observation[last]]
        found = map_chunks(self._value, self._chunk, np.concatenate(rows))
        values, next_values = found[: last.size].reshape(last.shape), np.empty(last.shape, "f")
        next_values[:-1] = values[1:]
        next_values[last] = found[last.size :]
        return values, next_values

    def improve(self, advantages: np.ndarray, returns: np.ndarray) -> Metrics:
        return self._learn(advantages, returns, self.config.lr_factor(self.steps))

    def learn(self, advantages: Tensor, returns: Tensor, lr_factor: Tensor) -> dict[str, Tensor]:
        steps = self.rollout.tensors
        return self.minimize(
            self.loss(steps.observation, steps.action, advantages, returns), lr_factor
        )

    def loss(
        self, observations: Tensor, actions: Tensor, advantages: Tensor, returns: Tensor
    ) -> dict[str, Tensor]:
        if self.config.normalize_advantages:
            advantages = standardize(advantages)
        log_probability, entropy = self.policy.assess(observations, actions)
        objective = log_probability * advantages + self.config.entropy_weight * entropy
        return {
            "loss/actor": -objective.mean(),
            "loss/critic": 0.5 * difference(self.critic(observations), returns).square().mean(),
            "train/entropy": entropy.mean(),
        }

    def minimize(self, losses: dict[str, Tensor], lr_factor: Tensor) -> dict[str, Tensor]:
        self.descend(
            self.actor_optimizer.gradient(losses["loss/actor"]),
            self.critic_optimizer.gradient(losses["loss/critic"]),
            lr_factor,
        )
        return losses
