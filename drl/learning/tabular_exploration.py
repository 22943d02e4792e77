"""How a tabular agent chooses among one state's values while it is still learning."""

import math
import random
from typing import Literal

import numpy as np

from drl.learning.exploration import EpsilonSettings
from drl.learning.stateful import Stateful
from drl.settings import Positive

_THOMPSON_DRAWS = 16


class ExplorationSettings(EpsilonSettings):
    exploration: Literal["epsilon_greedy", "ucb", "thompson"] = "epsilon_greedy"
    """How actions are chosen while learning."""
    uncertainty: Positive = 1.0
    """For `ucb` and `thompson`: roughly how wrong a value that was tried once may be."""


class Explorer(Stateful):
    def __init__(self, config: ExplorationSettings, shape: tuple[int, ...], seed: int) -> None:
        super().__init__()
        self._kind, self._uncertainty = config.exploration, config.uncertainty
        self.rng = random.Random(seed)  # Several times faster than NumPy for single draws.
        self.epsilon = config.epsilon_start
        self.counts = np.zeros(shape if self._kind != "epsilon_greedy" else (0, 0), np.int64)

    def choose(self, state: int, values: list[float]) -> int:
        """A value of minus infinity marks a choice that is not available."""
        if self._kind != "epsilon_greedy":
            choice = self.best(self._optimistic(state, values))
            self.counts[state, choice] += 1
            return choice
        if self.rng.random() < self.epsilon:
            if -math.inf not in values:
                return self.rng.choice(range(len(values)))
            return self.rng.choice([i for i, value in enumerate(values) if value > -math.inf])
        return self.best(values)

    def best(self, values: list[float]) -> int:
        """Ties are broken at random; otherwise a table of zeros would always pick action 0."""
        top = max(values)
        if values.count(top) == 1:
            return values.index(top)
        return self.rng.choice([i for i, value in enumerate(values) if value == top])

    def expected(self, state: int, values: list[float]) -> float:
        """The mean value of what `choose` would pick; estimated from draws for Thompson's."""
        if self._kind == "epsilon_greedy":
            if -math.inf in values:
                values = [value for value in values if value > -math.inf]
            return (1 - self.epsilon) * max(values) + self.epsilon * sum(values) / len(values)
        if self._kind == "ucb":
            bounds = self._optimistic(state, values)
            tied = [v for v, bound in zip(values, bounds, strict=True) if bound == max(bounds)]
            return sum(tied) / len(tied)
        draws = (self.best(self._optimistic(state, values)) for _ in range(_THOMPSON_DRAWS))
        return sum(values[choice] for choice in draws) / _THOMPSON_DRAWS

    def _optimistic(self, state: int, values: list[float]) -> list[float]:
        counts, scale = self.counts[state].tolist(), self._uncertainty
        pairs = zip(values, counts, strict=True)
        if self._kind == "thompson":  # A draw from a normal belief that narrows with each try.
            return [q + self.rng.gauss(0, scale / math.sqrt(n + 1)) for q, n in pairs]
        log_visits = math.log(sum(counts) + 1)  # UCB1 (Auer et al., 2002); untried choices first.
        return [q + (scale * math.sqrt(log_visits / n) if n else 1e300) for q, n in pairs]
