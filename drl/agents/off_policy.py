"""What the agents that learn from replay share: its settings, and when they make updates."""

from contextlib import AbstractContextManager
from typing import Annotated, Any

import pydantic

from drl.agents.base import NOTHING, Metrics, Setup
from drl.agents.settings import OptimizerSettings
from drl.engine import Engine
from drl.errors import ConfigError
from drl.learning.hindsight import Hindsight
from drl.learning.normalization import ReturnScaler
from drl.learning.replay import Replay
from drl.learning.replay_statistics import update_statistics
from drl.settings import BatchSize, Count, NonNegative, Positive, PositiveCount, PositiveFraction


class ReplaySettings(OptimizerSettings):
    buffer_size: PositiveCount = 100_000
    """How many of the latest transitions are kept."""
    batch_size: BatchSize = 128
    """Transitions in each update."""
    recency: NonNegative = 0.0
    """A transition's chance of being replayed is this power of its place, from oldest to newest."""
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
    return_scale: Positive | None = None
    """Scale rewards so that returns have about this size, in whatever units the env gives them."""
    hindsight: bool = False
    """Also replay each step as if its goal were one that was reached later. `n_step` is then 1."""
    hindsight_goals: Annotated[int, pydantic.Field(ge=1, le=64)] = 4
    """How many such goals each step gets."""
    lag: bool = False
    """Make a step's updates after the next actions are chosen, so they can run as the envs step."""


def make_replay(
    config: ReplaySettings, setup: Setup, kind: type[Replay] = Replay, **options: Any
) -> Replay:
    spaces, count = (setup.observations, setup.actions), setup.num_envs
    n_step = config.n_step
    if config.hindsight:
        if setup.observations.memory_size:
            raise ConfigError("agent.hindsight replays single steps, so it cannot have memory.")
        goals = config.hindsight_goals, setup.env_method, setup.seed
        options["hindsight"], count, n_step = Hindsight(setup.observations, count, *goals), 1, 1
    replay = kind(*spaces, count, config.buffer_size, n_step, recency=config.recency, **options)
    if config.return_scale:
        replay.scaler = ReturnScaler(count, config.gamma, config.return_scale)
    return replay


class Schedule:
    """Calls an agent's `update` as its steps make that due, and counts in its `updates`."""

    holds_no_state = True

    def __init__(self, config: ReplaySettings, engine: Engine) -> None:
        self._config, self._engine = config, engine
        self._normalizes = config.normalize_observations or config.normalize_images
        self._metrics: Metrics = {}
        self._had_its_turn = False

    def meanwhile(self, agent: Any) -> AbstractContextManager[None]:
        self._had_its_turn = self._config.lag
        if self._had_its_turn and self._is_due(agent):
            return self._engine.meanwhile(lambda: self._catch_up(agent))
        return NOTHING

    def after_step(self, agent: Any) -> Metrics:
        """The metrics of the latest update."""
        if self._normalizes or agent.replay.scaler:
            update_statistics(agent.replay, agent.policy, self._normalizes)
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
