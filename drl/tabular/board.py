"""Lay a table's states out as a map: the policy as text, and the values as a heat map."""

import math
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs import toy_text

from drl.envs.course.finite import FiniteEnv

_GAP = -1
_LARGEST_SIDE_IN_TEXT = 60
_ARROWS = {"up": "↑", "down": "↓", "left": "←", "right": "→"}
_COLD_TO_HOT = np.array([(45, 20, 90), (35, 140, 140), (250, 230, 40)])


@dataclass
class Board:
    cells: np.ndarray
    """The state at each place, top row first."""
    action_names: tuple[str, ...]
    marks: dict[int, str] = field(default_factory=dict)
    """Places that show what they are in place of an action."""
    legend: str = ""

    def policy_text(self, actions: np.ndarray) -> str:
        side = _LARGEST_SIDE_IN_TEXT
        symbols = [
            _ARROWS.get(name, name if name.isdigit() else name[0].upper())
            for name in self.action_names
        ]
        marks = {**self.marks, _GAP: " "}
        lines = [
            " ".join(marks.get(state) or symbols[actions[state]] for state in row)
            for row in self.cells[:side, :side].tolist()
        ]
        cropped = f"(the top left {side}x{side} only)" if max(self.cells.shape) > side else ""
        return "\n".join(filter(None, [*lines, self.legend, cropped]))

    def heat_map(self, values: np.ndarray) -> np.ndarray:
        """An RGB image, from purple for the lowest value to yellow for the highest."""
        shown = ~np.isin(self.cells, [_GAP, *self.marks])
        heat = values[self.cells] - values[self.cells][shown].min()
        heat = heat / (heat[shown].max() or 1)
        image = np.stack([np.interp(heat, [0, 0.5, 1], channel) for channel in _COLD_TO_HOT.T], -1)
        image[~shown] = 128
        side = max(1, 400 // max(self.cells.shape))
        return image.astype(np.uint8).repeat(side, 0).repeat(side, 1)


def board_of(env: gym.Env[Any, Any], states: int, actions: int) -> Board:
    base: Any = env.unwrapped
    if env.observation_space == base.observation_space and env.action_space == base.action_space:
        if isinstance(base, FiniteEnv):
            return Board(base.cells(), base.action_names, base.marks())
        if isinstance(base, toy_text.FrozenLakeEnv):
            lake = np.asarray(base.desc)
            marks = {s: m.decode() for s, m in enumerate(lake.flat) if m in (b"H", b"G")}
            cells = np.arange(states).reshape(lake.shape)
            return Board(cells, ("left", "down", "right", "up"), marks)
        if isinstance(base, toy_text.CliffWalkingEnv):
            marks = {**dict.fromkeys(range(37, 47), "#"), 47: "G"}
            return Board(np.arange(48).reshape(4, 12), ("up", "right", "down", "left"), marks)
        if isinstance(base, toy_text.TaxiEnv):
            errands = np.arange(500).reshape(5, 5, 5, 4)
            return Board(
                _side_by_side(errands[:, :, 0, 3], errands[:, :, 4, 3]),
                ("down", "up", "right", "left", "pickup", "dropoff"),
                legend="Fetching a passenger from R (left), then carrying them to B (right).",
            )
        if isinstance(base, toy_text.BlackjackEnv):
            hands = np.arange(states).reshape(32, 11, 2)[21:11:-1, 1:]
            legend = "Sums 21 down to 12 against an ace to 10; with a usable ace on the right."
            return Board(_side_by_side(hands[..., 0], hands[..., 1]), ("stick", "hit"), {}, legend)
    width = max(min(states, 20), math.isqrt(states))
    cells = np.pad(np.arange(states), (0, -states % width), constant_values=_GAP)
    names = tuple(map(str, range(actions)))
    return Board(cells.reshape(-1, width), names, legend="The action for each state, in order.")


def _side_by_side(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.hstack([left, np.full((len(left), 1), _GAP), right])
