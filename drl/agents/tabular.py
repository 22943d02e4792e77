"""Temporal-difference control with a table (Sutton & Barto, 6.4 to 6.6).

    Q(s, a) += lr * (r + gamma * bootstrap(s') - Q(s, a))

Q-learning, SARSA and Expected SARSA differ only in the bootstrap.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import numpy as np

from drl.agents.base import Agent, AgentSettings, Metrics, Setup
from drl.learning.tables import QTable
from drl.learning.tabular_exploration import ExplorationSettings, Explorer
from drl.learning.transition import Transition
from drl.settings import PositiveFraction


class TableSettings(ExplorationSettings, AgentSettings):
    lr: PositiveFraction = 0.1
    """The step size, alpha."""


class TabularSettings(TableSettings):
    bootstrap: Literal["max", "sampled", "expected"] = "max"
    """Q-learning, SARSA or Expected SARSA."""


class TableAgent(Agent):
    """Feeds a subclass one env's step at a time, with observations as row numbers."""

    action_kinds = ("Discrete",)
    honours_masks = tabular = True
    policy: QTable

    def __init__(self, config: TableSettings, setup: Setup, table: QTable) -> None:
        super().__init__(config, setup)
        self.policy = table
        self._q = table.values.numpy()
        self._cells: Any = self._q.data  # A memoryview reaches single entries faster.
        self.explorer = Explorer(config, self._q.shape, setup.seed)
        self.episodes, self.lr = 0, config.lr
        self._acted_from: list[int] = []
        self._masks: list[list[float]] = []
        """By env: in `choose`, that of the state; in `learn`, that of the successor."""
        self._has_masks = bool(setup.observations.mask_size)
        self._states, self._choose = table.states, self.explorer.choose

    @abstractmethod
    def choose(self, env: int, state: int) -> int:
        """An exploring action for one env."""

    @abstractmethod
    def learn(
        self,
        env: int,
        state: int,
        action: int,
        reward: float,
        successor: int,
        terminated: bool,
        truncated: bool,
    ) -> None:
        """Update the table from one env's step."""

    def act(self, observations: np.ndarray) -> np.ndarray:
        self._acted_from[:] = self._states(observations)
        if self._has_masks:
            self._masks[:] = self.policy.observations.mask(observations).tolist()
        return np.array(list(map(self.choose, range(len(observations)), self._acted_from)))

    def observe(self, transition: Transition) -> Metrics | None:
        config = self.config
        _, actions, rewards, successors, terminated, truncated = transition
        if self._has_masks:
            self._masks[:] = self.policy.observations.mask(successors).tolist()
        ends = terminated.tolist(), truncated.tolist()
        columns = self._acted_from, actions.tolist(), rewards.tolist()
        for step in zip(
            range(len(actions)), *columns, self._states(successors), *ends, strict=True
        ):
            self.learn(*step)
        self.steps += len(actions)
        self.episodes += int(np.count_nonzero(terminated | truncated))
        self.lr = config.lr * config.lr_factor(self.steps)
        if config.exploration == "epsilon_greedy":
            self.explorer.epsilon = config.epsilon(self.steps, self.episodes, self.steps)
        return None

    def current_metrics(self) -> Metrics:
        is_used = self.config.exploration == "epsilon_greedy"
        return {"train/epsilon": self.explorer.epsilon} if is_used else {}

    def illegal(self, env: int) -> tuple[int, ...]:
        mask = self._masks[env] if self._has_masks else ()
        return tuple([action for action, legal in enumerate(mask) if not legal])

    def available(self, env: int, values: np.ndarray) -> list[float]:
        """A row of a table, with minus infinity for the actions that are illegal in this env."""
        return without(values, self.illegal(env)) if self._has_masks else values.tolist()

    def move_towards(self, state: int, column: int, target: float) -> None:
        value = self._cells[state, column]
        self._cells[state, column] = value + self.lr * (target - value)


def without(values: np.ndarray, illegal: Iterable[int]) -> list[float]:
    row: list[float] = values.tolist()
    for action in illegal:
        row[action] = -math.inf
    return row


class Tabular(TableAgent):
    Settings: ClassVar[type[AgentSettings]] = TabularSettings
    config: TabularSettings

    def __init__(self, config: TabularSettings, setup: Setup) -> None:
        super().__init__(config, setup, QTable(setup.observations, setup.actions))
        self.promised: dict[int, int] = {}
        """By env, the action that SARSA bootstrapped from and must now take."""

    def choose(self, env: int, state: int) -> int:
        if env in self.promised:
            return self.promised.pop(env)
        return self._choose(state, self.available(env, self._q[state]))

    def learn(
        self,
        env: int,
        state: int,
        action: int,
        reward: float,
        successor: int,
        terminated: bool,
        truncated: bool,
    ) -> None:
        future = 0.0 if terminated else self.bootstrap(env, successor)
        self.move_towards(state, action, reward + self.config.gamma * future)
        if truncated:
            self.promised.pop(env, None)

    def bootstrap(self, env: int, state: int) -> float:
        values = self.available(env, self._q[state])
        if self.config.bootstrap == "max":
            return max(values)
        if self.config.bootstrap == "expected":
            return self.explorer.expected(state, values)
        self.promised[env] = self._choose(state, values)
        return values[self.promised[env]]

    def cut_episodes(self, envs: list[int]) -> None:
        for env in envs:
            self.promised.pop(env, None)
