"""Exploration for agents with networks: epsilon-greedy, and noise that persists."""

import bisect
from typing import Annotated, Literal

import numpy as np
import pydantic

from drl.learning import schedules
from drl.learning.stateful import Stateful
from drl.learning.transition import Transition
from drl.settings import Fraction, PositiveCount, PositiveFraction, Settings

Hold = Annotated[int, pydantic.Field(ge=1, le=10_000)]
HoldLaw = Literal["uniform", "zeta"]


class EpsilonSettings(Settings):
    epsilon_start: Fraction = 1.0
    """The chance of a random action at first."""
    epsilon_end: Fraction = 0.05
    """The floor that it decays to."""
    epsilon_decay: Literal["linear", "exponential"] = "linear"
    """The shape of the decay."""
    epsilon_per: Literal["step", "episode", "update"] = "step"
    """What the decay counts."""
    epsilon_duration: PositiveCount = 15_000
    """How many of those a linear decay takes."""
    epsilon_factor: PositiveFraction = 0.995
    """What an exponential decay multiplies by at each."""

    def epsilon(self, steps: int, episodes: int, updates: int) -> float:
        per, start, end = self.epsilon_per, self.epsilon_start, self.epsilon_end
        elapsed = steps if per == "step" else episodes if per == "episode" else updates
        if self.epsilon_decay == "linear":
            return schedules.linear(start, min(start, end), self.epsilon_duration, elapsed)
        return schedules.exponential(start, end, self.epsilon_factor, elapsed)


def _zeta_edges(longest: int) -> np.ndarray:
    """The chances that a hold is over after 1, 2, ... steps, if that of n falls as 1 / n^2."""
    weights = np.cumsum(np.arange(1, longest + 1) ** -2.0)
    return weights[:-1] / weights[-1]


class EpsilonGreedy(Stateful):
    """A random action may be held for several steps (Dabney et al., 2021), which reaches states
    that independent ones almost never do. With `longest_hold=1` it is plain epsilon-greedy."""

    def __init__(self, action_count: int, longest_hold: int, law: HoldLaw = "uniform") -> None:
        super().__init__()
        self._action_count, self._longest_hold = action_count, longest_hold
        self._edges = _zeta_edges(longest_hold).tolist() if law == "zeta" else None
        self._mean_hold = (1 + longest_hold) / 2
        if self._edges is not None:
            self._mean_hold = longest_hold - sum(self._edges)
        self.held: dict[int, list[int]] = {}
        """By env, the random actions still to be taken."""

    def forward(
        self,
        greedy: np.ndarray,
        epsilon: float,
        rng: np.random.Generator,
        masks: np.ndarray | None = None,
    ) -> np.ndarray:
        """Replaces entries of `greedy` in place, `epsilon` of them in the long run."""
        held, longest = self.held, self._longest_hold
        chance = epsilon / (epsilon + (1 - epsilon) * self._mean_hold)
        if masks is not None:
            for env in [env for env, actions in held.items() if not masks[env, actions[0]]]:
                del held[env]
        for env, draw in enumerate(rng.random(len(greedy)).tolist()):
            if draw < chance and env not in held:
                legal = range(self._action_count) if masks is None else masks[env].nonzero()[0]
                # Given that it is below `chance`, the draw is still uniform.
                action = int(legal[int(draw / chance * longest * len(legal)) % len(legal)])
                held[env] = [action] * self._hold(draw / chance, rng)
            if env in held:
                greedy[env] = held[env].pop()
                if not held[env]:
                    del held[env]
        return greedy

    def _hold(self, uniform: float, rng: np.random.Generator) -> int:
        if self._edges is None:
            return 1 + int(uniform * self._longest_hold)
        return 1 + bisect.bisect(self._edges, rng.random())


class Silence(Stateful):
    """Counts the steps until a reward first differs or an episode terminates. Up to then, every
    action has been as good as every other."""

    def __init__(self) -> None:
        super().__init__()
        self.duration, self.is_over = 0, False
        self.reward: float | None = None

    def listen(self, transition: Transition) -> None:
        if not self.is_over:
            self.duration += len(transition.reward)
            self.reward = float(transition.reward[0]) if self.reward is None else self.reward
            self.is_over = bool(((transition.reward != self.reward) | transition.terminated).any())


class HeldNoise:
    """Keeps each env's noise for n steps, with a chance in proportion to 1 / n^2 up to `longest`.

    Each step's noise is distributed as before, but the long holds now and then go further.
    """

    def __init__(self, longest: int, rng: np.random.Generator) -> None:
        self._edges, self._rng = _zeta_edges(longest), rng
        self.held: np.ndarray | None = None
        self.steps_left = np.zeros(1, np.int64)

    def __call__(self, fresh: np.ndarray) -> np.ndarray:
        if not len(self._edges):
            return fresh
        keeps = self.steps_left > 0
        self.held = fresh if self.held is None else np.where(keeps[:, None], self.held, fresh)
        drawn = self._edges.searchsorted(self._rng.random(len(fresh)))
        self.steps_left = np.where(keeps, self.steps_left - 1, drawn)
        return self.held
