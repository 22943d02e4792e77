"""An env that is defined by its transition model, so that stepping and solving cannot disagree."""

import functools
from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

Outcome = tuple[float, int, float, bool]
"""Probability, next state, reward, terminated: the form of Gymnasium's toy-text envs."""

COLOURS = {".": (238, 238, 238), "#": (60, 60, 60), "G": (80, 175, 100), "A": (45, 110, 215)}


class FiniteEnv(gym.Env[int, int], ABC):
    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}
    action_names: tuple[str, ...]

    def __init__(self, states: int, start: int, render_mode: str | None) -> None:
        self.observation_space: Any = gym.spaces.Discrete(states)
        self.action_space: Any = gym.spaces.Discrete(len(self.action_names))
        self.start = self.state = start
        self.render_mode = render_mode

    @abstractmethod
    def outcomes(self, state: int, action: int) -> list[Outcome]: ...

    @abstractmethod
    def cells(self) -> np.ndarray:
        """The state at each place of the map, top row first."""

    @abstractmethod
    def marks(self) -> dict[int, str]:
        """`G` for goals and `#` for obstacles."""

    @functools.cached_property
    def P(self) -> dict[int, dict[int, list[Outcome]]]:
        states, actions = range(self.observation_space.n), range(self.action_space.n)
        return {s: {a: self.outcomes(s, a) for a in actions} for s in states}

    @property
    def initial_state_distrib(self) -> np.ndarray:
        chances = np.zeros(self.observation_space.n)
        chances[self.start] = 1.0
        return chances

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.start
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self.action_names):
            raise ValueError(f"action {action} is not in {self.action_space}")
        outcomes = self.outcomes(self.state, int(action))
        draw = self.np_random.random() if len(outcomes) > 1 else 0.0
        for outcome in outcomes:
            if (draw := draw - outcome[0]) < 0:
                break
        _, self.state, reward, terminated = outcome
        return self.state, reward, terminated, False, {}

    def render(self) -> Any:
        marks = {**self.marks(), self.state: "A"}
        rows = [[marks.get(state, ".") for state in row] for row in self.cells().tolist()]
        if self.render_mode == "ansi":
            return "\n".join(" ".join(row) for row in rows)
        if self.render_mode == "rgb_array":
            side = max(2, min(48, 528 // max(len(rows), len(rows[0]))))
            tile = np.pad(np.ones((side - 1, side - 1, 1), np.uint8), [(0, 1), (0, 1), (0, 0)])
            return np.kron(np.array([[COLOURS[m] for m in row] for row in rows], np.uint8), tile)
        return None

    def state_dict(self) -> dict[str, int]:
        return {"state": self.state}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.state = state["state"]
