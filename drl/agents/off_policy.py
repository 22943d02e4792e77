"""When an agent that learns from replay makes its updates."""

from contextlib import AbstractContextManager
from typing import Any

from drl.agents.base import NOTHING, Metrics
from drl.agents.settings import OptimizerSettings
from drl.engine import Engine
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


class Schedule:
    """Calls an agent's `update` as its steps make that due, and counts in its `updates`."""

    holds_no_state = True

    def __init__(self, config: ReplaySettings, engine: Engine) -> None:
        self._config, self._engine = config, engine
        self._metrics: Metrics = {}
        self._had_its_turn = False

    def meanwhile(self, agent: Any) -> AbstractContextManager[None]:
        self._had_its_turn = self._config.lag
        if self._had_its_turn and self._is_due(agent):
            return self._engine.meanwhile(lambda: self._catch_up(agent))
        return NOTHING

    def after_step(self, agent: Any) -> Metrics:
        """The metrics of the latest update."""
        if self._config.normalize_observations:
            _update_statistics(agent)
        if not self._had_its_turn:
            self._catch_up(agent)
        metrics, self._metrics, self._had_its_turn = self._metrics, {}, False
        return metrics

    def _is_due(self, agent: Any) -> bool:
        config = self._config
        rounds = (agent.steps - config.learning_starts) // config.train_every
        return agent.updates < rounds * config.gradient_steps and len(agent.replay) > 0

    def _catch_up(self, agent: Any) -> None:
        while self._is_due(agent):
            agent.updates += 1
            self._metrics = agent.update()


def _update_statistics(agent: Any) -> None:
    buffer = agent.replay.buffer
    span = min(buffer.length, 1 + _STEPS_PER_STATISTICS // buffer.num_envs)
    if buffer.added % span == 0:
        times = range(buffer.added - span, buffer.added)
        agent.policy.encoder.update_statistics(
            buffer.arrays.observation.take(times, 0, mode="wrap")
        )
