"""Six positions in a row, with a large reward at one end and a smaller, nearer one at the other."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from drl.envs.course.finite import FiniteEnv, Outcome
from drl.settings import Fraction, Settings


class RoverSettings(Settings):
    misstep: Fraction = 0.0
    """The chance of moving the other way."""
    left_reward: float = 100.0
    right_reward: float = 40.0
    start: Annotated[int, Field(ge=0, le=5)] = 3
    """As an observation, which counts from 0."""


class MarsRover(FiniteEnv):
    action_names = ("left", "right")

    def __init__(self, render_mode: str | None = None, **kwargs: Any) -> None:
        self.settings = RoverSettings.parse(kwargs, "env.kwargs.")
        super().__init__(6, self.settings.start, render_mode)

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        settings = self.settings
        if state in (0, 5):  # Reward belongs to the position acted from.
            return [(1.0, state, settings.right_reward if state else settings.left_reward, True)]
        move = 1 if action else -1
        chances = {state + move: 1 - settings.misstep, state - move: settings.misstep}
        return [(chance, reached, 0.0, False) for reached, chance in chances.items() if chance]

    def cells(self) -> np.ndarray:
        return np.arange(6)[None]

    def marks(self) -> dict[int, str]:
        return {0: "G", 5: "G"}
