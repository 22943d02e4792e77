"""Soft actor-critic (Haarnoja et al., 2018): maximise return plus alpha times entropy."""

import math
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, nn

from drl.agents.base import Agent, Metrics, Setup
from drl.agents.off_policy import ReplaySettings, Schedule
from drl.learning.actors import SquashedActor
from drl.learning.critics import Critic, Ensemble
from drl.learning.losses import difference
from drl.learning.optimizer import Optimizer, TargetNetwork
from drl.learning.replay import Experience, Replay
from drl.learning.transition import Transition
from drl.settings import Positive, PositiveCount


class SACSettings(ReplaySettings):
    train_every: PositiveCount = 2
    """Steps between rounds of updates, whatever the number of envs."""
    n_step: PositiveCount = 1
    """Rewards summed before bootstrapping; the entropy of the steps between is not counted."""
    alpha: Positive = 0.2
    """The temperature at first. It is then tuned to reach `target_entropy`."""
    target_entropy: float | None = None
    """By default, minus the number of entries in an action."""


class SAC(Agent):
    Settings = SACSettings
    action_kinds = ("Box",)
    config: SACSettings
    policy: SquashedActor

    def __init__(self, config: SACSettings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.updates = 0
        self.policy = SquashedActor(setup.observations, setup.actions, *config.architecture)
        self.critics = Ensemble([Critic(self.policy, self.policy.size) for _ in range(2)])
        self.targets = TargetNetwork(self.critics)
        self.log_alpha = nn.ParameterList([torch.tensor([math.log(config.alpha)])])
        self.actor_optimizer = config.optimizer_for(self.policy)
        self.critic_optimizer = config.optimizer_for(self.critics)
        self.alpha_optimizer = Optimizer(self.log_alpha)
        self.replay = Replay(
            setup.observations, setup.actions, setup.num_envs, config.buffer_size, config.n_step
        )
        self._schedule = Schedule(config, setup.engine)
        self._sample = setup.acting(lambda *inputs: self.policy.sample(*inputs))
        indices = np.zeros(config.batch_size, np.int64)
        noise = np.zeros((2, config.batch_size, self.policy.size), np.float32)
        self._learn = setup.engine.update(self.learn, indices, noise, 0.0)

    def act(self, observations: np.ndarray) -> np.ndarray:
        if self.steps < self.config.learning_starts:
            return self.rng.uniform(-1, 1, (len(observations), self.policy.size)).astype(np.float32)
        return self._sample(observations, self.policy.draw_noise(len(observations), self.rng))

    def meanwhile(self) -> AbstractContextManager[None]:
        return self._schedule.meanwhile(self)

    def observe(self, transition: Transition) -> Metrics:
        self.replay.add(transition)
        self.steps += len(transition.reward)
        return self._schedule.after_step(self)

    def update(self) -> Metrics:
        config = self.config
        indices = self.replay.sample(config.batch_size, self.rng)
        noise = self.rng.standard_normal((2, config.batch_size, self.policy.size), np.float32)
        return self._learn(indices, noise, config.lr * config.lr_factor(self.steps))

    def learn(self, indices: Tensor, noise: Tensor, lr: Tensor) -> dict[str, Tensor]:
        batch = self.replay.experience(indices, self.config.gamma)
        critic = self.critic_loss(batch, noise[0])
        self.critic_optimizer.minimize(critic["loss/critic"], lr)
        actor = self.actor_loss(batch.observation, noise[1])
        self.actor_optimizer.minimize(actor["loss/actor"], lr)
        self.alpha_optimizer.minimize(actor["loss/alpha"], lr)
        self.targets.follow(self.config.tau)
        return critic | actor

    def critic_loss(self, batch: Experience, noise: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            action, log_density = self.policy(batch.next_observation, noise)
            next_q = self.targets(batch.next_observation, action).amin(0)
            soft_value = next_q - self.log_alpha[0].exp() * log_density
            target = batch.reward + batch.discount * soft_value
        q = self.critics(batch.observation, batch.action)
        errors = difference(q, target.expand(2, -1))
        return {"loss/critic": errors.square().mean(), "train/q_value": q.mean()}

    def actor_loss(self, observations: Tensor, noise: Tensor) -> dict[str, Tensor]:
        action, log_density = self.policy(observations, noise)
        log_alpha, entropy = self.log_alpha[0].sum(), -log_density.detach().mean()
        alpha, wanted = log_alpha.detach().exp(), self.config.target_entropy
        q = torch.minimum(*self.critics(observations, action))
        return {
            "loss/actor": (alpha * log_density - q).mean(),
            "loss/alpha": log_alpha * (entropy - (-self.policy.size if wanted is None else wanted)),
            "train/alpha": alpha,
            "train/entropy": entropy,
        }
