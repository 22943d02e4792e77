"""Epsilon-greedy exploration."""

from typing import Literal

import numpy as np

from drl.learning import schedules
from drl.learning.stateful import Stateful
from drl.settings import Fraction, PositiveCount, PositiveFraction, Settings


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


class EpsilonGreedy(Stateful):
    """A random action may be held for several steps (Dabney et al., 2021), which reaches states
    that independent ones almost never do. With `longest_hold=1` it is plain epsilon-greedy."""

    def __init__(self, action_count: int, longest_hold: int) -> None:
        super().__init__()
        self._action_count, self._longest_hold = action_count, longest_hold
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
        chance = epsilon / (epsilon + (1 - epsilon) * (1 + longest) / 2)
        if masks is not None:
            for env in [env for env, actions in held.items() if not masks[env, actions[0]]]:
                del held[env]
        for env, draw in enumerate(rng.random(len(greedy)).tolist()):
            if draw < chance and env not in held:
                legal = range(self._action_count) if masks is None else masks[env].nonzero()[0]
                # Given that it is below `chance`, the draw is still uniform.
                hold, choice = divmod(int(draw / chance * longest * len(legal)), len(legal))
                held[env] = [int(legal[choice])] * (hold + 1)
            if env in held:
                greedy[env] = held[env].pop()
                if not held[env]:
                    del held[env]
        return greedy
