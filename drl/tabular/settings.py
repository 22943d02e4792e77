"""The settings of `drl solve`."""

from typing import Any

from drl.settings import Fraction, Settings


class SolveSettings(Settings):
    gamma: Fraction = 0.99
    """The discount."""
    policy: Any = None
    """A policy to value in place of the best: an action's name or number, a list with one
    for each state, or a run's folder."""
