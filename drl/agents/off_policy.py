"""What the agents that learn from replay have in common: when they store and when they learn."""

from abc import abstractmethod
from contextlib import AbstractContextManager

import numpy as np

from drl.agents.base import Agent, Metrics, OptimizerSettings, Setup
from drl.learning.actors import SquashedActor
from drl.learning.networks import QNetwork
from drl.learning.replay import Replay
from drl.learning.transition import Transition
from drl.settings import BatchSize, Count, PositiveCount, PositiveFraction

# Updating the normalizer in bulk costs a fraction of doing so at each step.
_STEPS_PER_STATISTICS = 256


class ReplaySettings(OptimizerSettings):
    buffer_size: PositiveCount = 100_000
    """How many of the latest transitions are kept."""
    batch_size: BatchSize = 128
    """Transitions in each update."""
    learning_starts: Count = 1000
    """Steps of random actions before the first update."""
    train_every: PositiveCount = 8
    """Steps between rounds of updates, whatever the number of envs."""
    gradient_steps: PositiveCount = 1
    """Updates in each round."""
    n_step: PositiveCount = 3
    """Rewards summed before bootstrapping."""
    tau: PositiveFraction = 0.02
    """How far the target network moves towards the learnt one; 1 copies it."""
    lag: bool = False
    """Make a step's updates after the next actions are chosen, so they can run as the envs step."""


class ReplayAgent(Agent):
    config: ReplaySettings
    policy: QNetwork | SquashedActor
    replay: Replay

    def __init__(self, config: ReplaySettings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.updates = 0
        self._engine = setup.engine
        self._metrics: Metrics = {}

    @abstractmethod
    def explore(self, observations: np.ndarray) -> np.ndarray:
        """One exploring action for each env."""

    @abstractmethod
    def update(self) -> Metrics:
        """Sample a batch and take one gradient step."""

    def act(self, observations: np.ndarray) -> np.ndarray:
        return self.explore(observations)

    def meanwhile(self) -> AbstractContextManager[None]:
        if self.config.lag and self._update_is_due():
            return self._engine.meanwhile(self._catch_up)
        return super().meanwhile()

    def observe(self, transition: Transition) -> Metrics:
        self.replay.add(transition)
        self.steps += len(transition.reward)
        if self.config.normalize_observations:
            self._update_statistics()
        if not self.config.lag:
            self._catch_up()
        metrics, self._metrics = self._metrics, {}
        return metrics

    def _update_is_due(self) -> bool:
        config = self.config
        rounds = (self.steps - config.learning_starts) // config.train_every
        return self.updates < rounds * config.gradient_steps and len(self.replay) > 0

    def _catch_up(self) -> None:
        while self._update_is_due():
            self.updates += 1
            self._metrics = self.update()

    def _update_statistics(self) -> None:
        buffer = self.replay.buffer
        span = min(buffer.length, 1 + _STEPS_PER_STATISTICS // buffer.num_envs)
        if buffer.added % span == 0:
            times = range(buffer.added - span, buffer.added)
            self.policy.encoder.update_statistics(
                buffer.arrays.observation.take(times, 0, mode="wrap")
            )
