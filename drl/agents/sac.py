"""Soft actor-critic (Haarnoja et al., 2018): maximise return plus alpha times entropy."""

import math
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, nn

from drl.agents.base import Agent, Metrics, Setup
from drl.agents.continuous import ContinuousSettings, improve_critics, make_critics, regress_critics
from drl.agents.off_policy import Schedule, make_replay
from drl.learning.actors import SquashedActor
from drl.learning.exploration import HeldNoise
from drl.learning.optimizer import Optimizer, TargetNetwork
from drl.learning.replay import Experience
from drl.learning.transition import Transition
from drl.settings import Positive


class SACSettings(ContinuousSettings):
    alpha: Positive = 0.2
    """The temperature at first. It is then tuned to reach `target_entropy`."""
    target_entropy: float | None = None
    """By default, `entropy_per_entry` times the number of entries in an action."""
    entropy_per_entry: float = -1.0
    """A uniform action has 0.69, and one with a spread of a tenth of its half-width has -0.88."""


class SAC(Agent):
    Settings = SACSettings
    action_kinds = ("Box",)
    config: SACSettings
    policy: SquashedActor

    def __init__(self, config: SACSettings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.updates = 0
        self.policy = SquashedActor(setup.observations, setup.actions, *config.architecture)
        self.critics = make_critics(config, self.policy)
        self.targets = TargetNetwork(self.critics)
        self.log_alpha = nn.ParameterList([torch.tensor([math.log(config.alpha)])])
        self.actor_optimizer = config.optimizer_for(self.policy)
        self.critic_optimizer = config.optimizer_for(self.critics)
        self.alpha_optimizer = Optimizer(self.log_alpha)
        self.replay = make_replay(config, setup)
        self.hold = HeldNoise(config.noise_hold, self.rng)
        self._schedule = Schedule(config, setup.engine)
        self._sample = setup.acting(lambda *inputs: self.policy.sample(*inputs))
        indices = np.zeros(config.batch_size, np.int64)
        noise = np.zeros((2, config.batch_size, self.policy.size), np.float32)
        self._learn = setup.engine.update(self.learn, indices, noise, 0.0)
        self._learn_critics = setup.engine.update(self.learn_critics, indices, noise, 0.0)

    def act(self, observations: np.ndarray) -> np.ndarray:
        shape = len(observations), self.policy.size
        if self.steps < self.config.learning_starts:
            return self.hold(self.rng.uniform(-1, 1, shape).astype(np.float32))
        return self._sample(observations, self.hold(self.rng.standard_normal(shape, np.float32)))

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
        learn = self._learn_critics if self.updates % config.policy_delay else self._learn
        return learn(indices, noise, config.lr * config.lr_factor(self.steps))

    def learn(self, indices: Tensor, noise: Tensor, lr: Tensor) -> dict[str, Tensor]:
        critic = self.learn_critics(indices, noise, lr)
        actor = self.actor_loss(self.replay.observations(indices), noise[1])
        self.actor_optimizer.minimize(actor["loss/actor"], lr)
        self.alpha_optimizer.minimize(actor["loss/alpha"], lr)
        return critic | actor

    def learn_critics(self, indices: Tensor, noise: Tensor, lr: Tensor) -> dict[str, Tensor]:
        critic = self.critic_loss(self.replay.experience(indices, self.config.gamma), noise[0])
        critic |= improve_critics(self, critic["loss/critic"], indices, lr)
        self.targets.follow(self.config.tau)
        return critic

    def critic_loss(self, batch: Experience, noise: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            action, log_density = self.policy(batch.next_observation, noise)
            next_q = self.config.estimate(self.targets(batch.next_observation, action))
            soft_value = next_q - self.log_alpha[0].exp() * log_density
            target = batch.reward + batch.discount * soft_value
        return regress_critics(self.critics, self.replay, batch, target)

    def actor_loss(self, observations: Tensor, noise: Tensor) -> dict[str, Tensor]:
        config, size = self.config, self.policy.size
        action, log_density = self.policy(observations, noise)
        q = config.estimate(self.critics(observations, action))
        log_alpha, entropy = self.log_alpha[0].sum(), -log_density.detach().mean()
        alpha, wanted = log_alpha.detach().exp(), config.target_entropy
        surplus = entropy - (config.entropy_per_entry * size if wanted is None else wanted)
        return {
            "loss/actor": (alpha * log_density - q).mean(),
            "loss/alpha": log_alpha * surplus,
            "train/alpha": alpha,
            "train/entropy": entropy,
        }
