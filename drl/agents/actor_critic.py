"""Actor-critic (Sutton & Barto, 13.5): a critic's TD errors say which actions to make likelier.

One env with `rollout_steps=1` is the textbook's one-step form. Longer rollouts give n-step
advantages at `gae_lambda=1`, and generalised advantage estimation below that.
"""

import numpy as np
from torch import Tensor

from drl.agents import on_policy
from drl.agents.base import Agent, Metrics, Setup
from drl.agents.on_policy import RolloutSettings
from drl.learning.actors import Actor
from drl.learning.critics import policy_and_value
from drl.learning.exploration import HeldNoise
from drl.learning.losses import difference
from drl.learning.returns import standardize
from drl.learning.rollout import Rollout, Steps
from drl.learning.transition import Transition


class ActorCritic(Agent):
    Settings = RolloutSettings
    action_kinds = on_policy.ANY_ACTIONS
    honours_masks = True
    config: RolloutSettings
    policy: Actor

    def __init__(self, config: RolloutSettings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.policy, self.critic = on_policy.actor_and_critic(config, setup)
        self.optimizers = on_policy.Optimizers(config, self.policy, self.critic)
        self.rollout = Rollout(config, self.policy, setup.num_envs)
        self.hold = HeldNoise(config.noise_hold, self.rng)
        self._sample, self._value = on_policy.sampler(self, setup), on_policy.appraiser(self, setup)
        self._learn = setup.engine.update(self.learn, self.rollout.starts, 1.0)

    def act(self, observations: np.ndarray) -> np.ndarray:
        noise = self.hold(self.policy.draw_noise(len(observations), self.rng))
        return self._sample(observations, noise)

    def observe(self, transition: Transition) -> Metrics | None:
        self.rollout.add(transition)
        self.steps += len(transition.reward)
        if not self.rollout.is_full:
            return None
        self.rollout.estimate(self._value)
        metrics = self._learn(self.rollout.starts, self.config.lr_factor(self.steps))
        return {**metrics, **self.rollout.finish(self.policy)}

    def learn(self, indices: Tensor, lr_factor: Tensor) -> dict[str, Tensor]:
        losses = self.loss(self.rollout.batch(indices))
        self.optimizers.minimize(losses, lr_factor)
        return losses

    def loss(self, batch: Steps) -> dict[str, Tensor]:
        config = self.config
        advantage = standardize(batch.advantage) if config.normalize_advantages else batch.advantage
        policy, value = policy_and_value(self.policy, self.critic, batch.observation)
        objective, entropy = policy.log_prob(batch.action) * advantage, policy.entropy()  # [batch]
        return {
            "loss/actor": -(objective + config.entropy_weight * entropy).mean(),
            "loss/critic": 0.5 * difference(value, batch.target).square().mean(),
            "train/entropy": entropy.mean(),
        }
