"""Agents as users edit them."""

import collections
import dataclasses
import itertools
import random

import numpy as np
import torch
from torch import nn

from drl.agents.dqn import DQN
from drl.agents.ppo import PPO
from drl.learning.networks import QNetwork
from drl.learning.optimizer import Optimizer, TargetNetwork


class CopiesOnACounter(DQN):
    def learn(self, indices, weights, lr, tau):
        result = self.loss(self.replay.experience(indices, self.config.gamma), weights)
        self.optimizer.minimize(result["loss"], lr)
        if self.updates % 10 == 9:
            self.target.follow(1.0)
        return result


class CopiesBetweenUpdates(DQN):
    def update(self):
        metrics = super().update()
        if self.updates % 10 == 9:
            self.target.network.load_state_dict(self.policy.state_dict())
        return metrics


class FadingEntropy(PPO):
    def loss(self, *batch):
        losses = super().loss(*batch)
        bonus = max(0.0, 1 - self.steps / 400) * losses["train/entropy"]
        return losses | {"loss/actor": losses["loss/actor"] - bonus}


class OnePhaseChange(DQN):
    late = False

    def observe(self, transition):
        self.late = self.steps > 255
        return super().observe(transition)

    def loss(self, batch, weights):
        return super().loss(batch._replace(reward=batch.reward - float(self.late)), weights)


class ReassignsATensor(DQN):
    def update(self):
        if self.updates % 5 == 1:
            self.shift = torch.tensor(self.updates / 50, device=self.optimizer.mean.device)
        return super().update()

    def loss(self, batch, weights):
        return super().loss(batch._replace(reward=batch.reward + self.shift), weights)


class Draws(DQN):
    def loss(self, batch, weights):
        noise = self.rng.normal() + np.random.normal() + random.random()
        return super().loss(batch._replace(reward=batch.reward + noise), weights)


class UsesAdamW(DQN):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.adam = torch.optim.AdamW(self.policy.parameters(), config.lr)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.adam, 0.99)

    def learn(self, indices, weights, lr, tau):
        result = self.loss(self.replay.experience(indices, self.config.gamma), weights)
        self.adam.zero_grad()
        result["loss"].backward()
        self.adam.step()
        self.schedule.step()
        self.target.follow(tau)
        return result


@dataclasses.dataclass
class Tally:
    total: float = 0.0


class Drift(nn.Module):
    amount = 0.0


class Remembers(DQN):
    """Each kind of attribute bears on its actions."""

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.recent, self.pair, self.seen, self.mood = (
            collections.deque(maxlen=3),
            (0, 1),
            set(),
            "",
        )
        self.visits, self.tally, self.drift = collections.defaultdict(int), Tally(), Drift()
        self._hidden, self.plain, self.old = 0, torch.zeros(()), np.random.RandomState(0)
        self.level = torch.zeros(())
        self.first = self.second = torch.zeros(())
        self.peek = lambda level=self.level, seen=self.seen: level.item() + 3 * len(seen)

    def observe(self, transition):
        self.level += 1
        self.drift.train(self.drift.training != (self.steps % 2 == 0))
        self.first, self.second = self.first + 1, self.second + 2
        state = int(transition.observation[0, 0])
        self.recent.append(transition)
        self.seen ^= {state}
        self.visits[state] += 1
        self.tally.total += state
        self.drift.amount += state
        self.pair, self.mood = (self.pair[1], state), f"{self.mood[-2:]}{state}"
        self._hidden, self.plain = self._hidden + state, self.plain + state
        return super().observe(transition)

    def act(self, observations):
        actions = super().act(observations)
        rest = [*self.pair, *self.seen, *self.visits.values(), self.tally.total, self.drift.amount]
        rest += [int(self.mood or 0), self._hidden, 3 * self.plain.item(), self.old.randint(2)]
        rest += [self.peek(), self.drift.training, self.first.item(), self.second.item() / 2]
        actions[0] = int(sum(rest) + sum(step.action[0] for step in self.recent)) % 2
        return actions


class Counts(DQN):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.ticks = itertools.count()


class Regularized(QNetwork):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.layers.insert(1, nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(0.5)))


class WithDropout(DQN):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.policy = Regularized(setup.observations, setup.actions, *config.architecture)
        self.target, self.optimizer = TargetNetwork(self.policy), Optimizer(self.policy)


class SwapsLayers(DQN):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.policy.layers = nn.Sequential(nn.Linear(9, 3))


class SwapsAnActivation(DQN):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.policy.layers[1] = nn.GELU()
