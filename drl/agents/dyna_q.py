"""Dyna-Q (Sutton & Barto, 8.2): Q-learning that also plans with a model learnt from its steps.

The model counts every outcome that a state and action has had, not only the last, and planning
averages over them (8.5). That makes it correct in stochastic environments.
"""

from typing import Literal

from drl.agents.base import Setup
from drl.agents.tabular import Tabular, TabularSettings, without
from drl.settings import Count


class DynaSettings(TabularSettings):
    bootstrap: Literal["max"] = "max"
    """Planning is off-policy, so this is always Q-learning's."""
    planning_steps: Count = 10
    """Backups from the model after each real step."""


class DynaQ(Tabular):
    Settings = DynaSettings
    config: DynaSettings

    def __init__(self, config: DynaSettings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.tried: list[tuple[int, int]] = []
        self.model: dict[tuple[int, int], dict[tuple[int, ...], tuple[int, float]]] = {}
        """(state, action) -> (successor, terminated, *illegal there) -> (count, summed reward)"""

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
        super().learn(env, state, action, reward, successor, terminated, truncated)
        if (state, action) not in self.model:
            self.tried.append((state, action))
        outcomes = self.model.setdefault((state, action), {})
        outcome = successor, terminated, *self.illegal(env)
        count, rewards = outcomes.get(outcome, (0, 0.0))
        outcomes[outcome] = count + 1, rewards + reward
        for pair in self.explorer.rng.choices(self.tried, k=self.config.planning_steps):
            self._q[pair] = self.expected_target(pair)

    def expected_target(self, pair: tuple[int, int]) -> float:
        total, tries = 0.0, 0
        for outcome, (count, rewards) in self.model[pair].items():
            future = 0.0 if outcome[1] else max(without(self._q[outcome[0]], outcome[2:]))
            total, tries = total + rewards + count * self.config.gamma * future, tries + count
        return total / tries
