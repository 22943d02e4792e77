from typing import NamedTuple

import numpy as np


class Transition(NamedTuple):
    """One step of every env. Each field has a row per env, and none may be modified."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    """The true successor, also when the episode ended here."""
    terminated: np.ndarray
    """The task itself ended, so nothing more can be earned."""
    truncated: np.ndarray
    """A time limit cut the episode, so the successor still has value."""
