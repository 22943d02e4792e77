"""Epsilon-greedy exploration."""

from typing import Literal

import numpy as np

from drl.learning import schedules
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


def epsilon_greedy(
    greedy: np.ndarray, action_count: int, epsilon: float, rng: np.random.Generator
) -> np.ndarray:
    """Replaces entries of `greedy` in place."""
    for index, draw in enumerate(rng.random(len(greedy)).tolist()):
        if draw < epsilon:
            greedy[index] = int(draw / epsilon * action_count)  # Uniform, given draw < epsilon.
    return greedy
