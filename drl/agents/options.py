"""SMDP Q-learning over options (Sutton, Precup & Singh, 1999).

An option is a policy that heads for one subgoal, and the agent chooses among options as well as
actions. An option that ran for k steps is backed up with its discounted rewards and gamma ** k.
Every real step also teaches every option's own policy, in which each step costs 1.
"""

import math

from drl.agents.base import Setup
from drl.agents.tabular import TableAgent, TableSettings
from drl.errors import ConfigError
from drl.learning.tables import OptionTable
from drl.settings import Count, PositiveCount, PositiveFraction


class OptionsSettings(TableSettings):
    subgoals: list[Count] = []
    """The table rows that options head for. For a Discrete space from 0, its observations."""
    option_lr: PositiveFraction = 0.5
    """The step size of the options' own policies."""
    option_max_steps: PositiveCount = 20
    """An option that has not arrived by then gives up."""


class Options(TableAgent):
    Settings = OptionsSettings
    config: OptionsSettings
    policy: OptionTable

    def __init__(self, config: OptionsSettings, setup: Setup) -> None:
        table = OptionTable(setup.observations, setup.actions, config.subgoals)
        if not config.subgoals or max(config.subgoals) >= table.state_count:
            raise ConfigError(
                f"agent.subgoals={config.subgoals} should list one or more states from 0 to"
                f" {table.state_count - 1}."
            )
        super().__init__(config, setup, table)
        self._option_q, self._actions = table.option_values.numpy(), table.action_count
        for option, subgoal in enumerate(config.subgoals):
            self._q[subgoal, self._actions + option] = -math.inf  # Already there.
        self.running: dict[int, tuple[int, list[tuple[int, float]]]] = {}
        """By env: the option, and the state and reward of each step that it has taken."""

    def choose(self, env: int, state: int) -> int:
        if env not in self.running:
            choice = self._choose(state, self.available(env, self._q[state]))
            if choice < self._actions:
                return choice
            self.running[env] = choice - self._actions, []
        return self.explorer.best(self.available(env, self._option_q[state, self.running[env][0]]))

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
        config = self.config
        future = 0.0 if terminated else max(self.available(env, self._q[successor]))
        self.move_towards(state, action, reward + config.gamma * future)
        self.teach_options(env, state, action, successor, terminated)
        if env not in self.running:
            return
        option, path = self.running[env]
        path.append((state, reward))
        arrived = successor == config.subgoals[option]
        if arrived or terminated or truncated or len(path) == config.option_max_steps:
            # The option could have begun at any state on its path, so each of them is backed up.
            for start, earned in reversed(path):
                future = earned + config.gamma * future
                self.move_towards(start, self._actions + option, future)
            del self.running[env]

    def teach_options(
        self, env: int, state: int, action: int, successor: int, terminated: bool
    ) -> None:
        worst = -float(self.policy.state_count)  # No way that exists is longer.
        for option, row in enumerate(self._option_q[successor]):
            values = self.available(env, row)
            arrived = successor == self.config.subgoals[option]
            target = -1.0 if arrived else worst if terminated else max(worst, max(values) - 1)
            value = self._option_q.item(state, option, action)
            self._option_q[state, option, action] = value + self.config.option_lr * (target - value)

    def cut_episodes(self, envs: list[int]) -> None:
        for env in envs:
            self.running.pop(env, None)
