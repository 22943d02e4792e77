"""Twin delayed DDPG (Fujimoto et al., 2018): move each action up its critic's slope.

With one critic, no delay and no target noise, it is DDPG (Lillicrap et al., 2016).
"""

from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from drl.agents.base import Agent, Metrics, Setup
from drl.agents.continuous import ContinuousSettings, improve_critics, make_critics, regress_critics
from drl.agents.off_policy import Schedule, make_replay
from drl.learning.actors import DeterministicActor
from drl.learning.exploration import HeldNoise
from drl.learning.optimizer import TargetNetwork
from drl.learning.replay import Experience
from drl.learning.transition import Transition
from drl.settings import NonNegative, PositiveCount


class TD3Settings(ContinuousSettings):
    policy_delay: PositiveCount = 2
    """Updates of the critics for each of the actor."""
    action_noise: NonNegative = 0.1
    """The spread of exploration, in half-widths of the action's range."""
    target_noise: NonNegative = 0.2
    """The spread added to a target's action, so that no narrow peak in a critic is trusted."""
    target_noise_clip: NonNegative = 0.5
    """The most that is added."""


class TD3(Agent):
    Settings = TD3Settings
    action_kinds = ("Box",)
    config: TD3Settings
    policy: DeterministicActor

    def __init__(self, config: TD3Settings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.updates = 0
        self.policy = DeterministicActor(setup.observations, setup.actions, *config.architecture)
        self.critics = make_critics(config, self.policy)
        self.target_policy, self.targets = TargetNetwork(self.policy), TargetNetwork(self.critics)
        self.actor_optimizer = config.optimizer_for(self.policy)
        self.critic_optimizer = config.optimizer_for(self.critics)
        self.replay = make_replay(config, setup)
        self.hold = HeldNoise(config.noise_hold, self.rng)
        self._schedule = Schedule(config, setup.engine)
        self._greedy = setup.acting(lambda rows: self.policy.greedy(rows))
        indices = np.zeros(config.batch_size, np.int64)
        noise = np.zeros((config.batch_size, self.policy.size), np.float32)
        self._learn = setup.engine.update(self.learn, indices, noise, 0.0)
        self._learn_critics = setup.engine.update(self.learn_critics, indices, noise, 0.0)

    def act(self, observations: np.ndarray) -> np.ndarray:
        shape = len(observations), self.policy.size
        if self.steps < self.config.learning_starts:
            return self.hold(self.rng.uniform(-1, 1, shape).astype(np.float32))
        noise = self.hold(self.rng.standard_normal(shape, np.float32))
        return (self._greedy(observations) + self.config.action_noise * noise).clip(-1, 1)

    def meanwhile(self) -> AbstractContextManager[None]:
        return self._schedule.meanwhile(self)

    def observe(self, transition: Transition) -> Metrics:
        self.replay.add(transition)
        self.steps += len(transition.reward)
        return self._schedule.after_step(self)

    def update(self) -> Metrics:
        config = self.config
        indices = self.replay.sample(config.batch_size, self.rng)
        noise = self.rng.standard_normal((config.batch_size, self.policy.size), np.float32)
        learn = self._learn_critics if self.updates % config.policy_delay else self._learn
        return learn(indices, noise, config.lr * config.lr_factor(self.steps))

    def learn(self, indices: Tensor, noise: Tensor, lr: Tensor) -> dict[str, Tensor]:
        critic = self.learn_critics(indices, noise, lr)
        actor = self.actor_loss(self.replay.observations(indices))
        self.actor_optimizer.minimize(actor["loss/actor"], lr)
        self.target_policy.follow(self.config.tau)
        self.targets.follow(self.config.tau)
        return critic | actor

    def learn_critics(self, indices: Tensor, noise: Tensor, lr: Tensor) -> dict[str, Tensor]:
        critic = self.critic_loss(self.replay.experience(indices, self.config.gamma), noise)
        critic |= improve_critics(self, critic["loss/critic"], indices, lr)
        return critic

    def critic_loss(self, batch: Experience, noise: Tensor) -> dict[str, Tensor]:
        config, limit = self.config, self.config.target_noise_clip
        with torch.no_grad():
            blur = (config.target_noise * noise).clamp(-limit, limit)  # [batch, action]
            action = (self.target_policy(batch.next_observation) + blur).clamp(-1, 1)
            next_q = config.estimate(self.targets(batch.next_observation, action))
            target = batch.reward + batch.discount * next_q  # [batch]
        return regress_critics(self.critics, self.replay, batch, target)

    def actor_loss(self, observations: Tensor) -> dict[str, Tensor]:
        unsquashed = self.policy.unsquashed(observations)
        q = self.critics(observations, unsquashed.tanh())[0]
        # Far out, tanh has no slope, and an action that had drifted there could never come back.
        excess = (unsquashed.abs() - 2.5).relu().square().sum(1)
        return {"loss/actor": (excess - q).mean()}
