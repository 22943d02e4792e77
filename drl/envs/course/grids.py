"""Grid worlds. The observation of cell (x, y) is `y * width + x`, and y grows upwards."""

import functools
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from drl.envs.course.finite import FiniteEnv, Outcome
from drl.errors import ConfigError
from drl.settings import Fraction, Settings

Cell = tuple[int, int]
_MOVES = ((0, 1), (0, -1), (-1, 0), (1, 0))


class GridSettings(Settings):
    width: Annotated[int, Field(ge=1, le=1000)] = 5
    height: Annotated[int, Field(ge=1, le=1000)] = 5
    start: Cell = (0, 0)
    goal: Cell = (4, 4)
    obstacles: frozenset[Cell] = frozenset({(1, 1), (2, 2)})
    slip: Fraction = 0.0
    """The chance that the action is replaced by a random one."""
    step_reward: float = -1.0
    obstacle_reward: float = -10.0
    goal_reward: float = 100.0

    def contains(self, cell: Cell) -> bool:
        return 0 <= cell[0] < self.width and 0 <= cell[1] < self.height


class GridWorld(FiniteEnv):
    action_names = ("up", "down", "left", "right")

    def __init__(self, render_mode: str | None = None, **kwargs: Any) -> None:
        self.settings = grid = GridSettings.parse(kwargs, "env.kwargs.")
        _require_solvable(grid)
        super().__init__(grid.width * grid.height, self.observation(grid.start), render_mode)

    def observation(self, cell: Cell) -> int:
        return cell[1] * self.settings.width + cell[0]

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        grid = self.settings
        if state == self.observation(grid.goal):
            return [(1.0, state, 0.0, True)]
        if not grid.slip:
            return [(1.0, *self._move(state, action))]
        chances = [grid.slip / 4 + (1 - grid.slip) * (move == action) for move in range(4)]
        return [(chance, *self._move(state, move)) for move, chance in enumerate(chances)]

    def _move(self, state: int, action: int) -> tuple[int, float, bool]:
        grid, (dx, dy) = self.settings, _MOVES[action]
        cell = state % grid.width + dx, state // grid.width + dy
        if cell in grid.obstacles:
            return state, grid.obstacle_reward, False
        if cell == grid.goal:
            return self.observation(cell), grid.goal_reward, True
        return self.observation(cell) if grid.contains(cell) else state, grid.step_reward, False

    def cells(self) -> np.ndarray:
        return np.arange(self.observation_space.n).reshape(-1, self.settings.width)[::-1]

    def marks(self) -> dict[int, str]:
        obstacles = {self.observation(cell): "#" for cell in self.settings.obstacles}
        return {**obstacles, self.observation(self.settings.goal): "G"}


class FourRooms(GridWorld):
    """Four rooms joined by doorways, after Sutton, Precup & Singh (1999). Only the goal pays."""

    def __init__(self, render_mode: str | None = None, **kwargs: Any) -> None:
        walls = {(5, y) for y in range(11)} | {(x, 5 if x < 5 else 4) for x in range(11)}
        doorways = {(5, 1), (5, 8), (1, 5), (8, 4)}
        layout = {"width": 11, "height": 11, "goal": (10, 10), "obstacles": walls - doorways}
        rewards = {"step_reward": 0.0, "obstacle_reward": 0.0, "goal_reward": 1.0}
        super().__init__(render_mode, **{**layout, **rewards, **kwargs})


@functools.lru_cache(maxsize=8)  # A run makes the same grid many times.
def _require_solvable(grid: GridSettings) -> None:
    places = [("start", grid.start), ("goal", grid.goal)]
    for name, cell in [*places, *(("obstacle", cell) for cell in sorted(grid.obstacles))]:
        if not grid.contains(cell):
            raise ConfigError(f"The {name} {cell} is outside the {grid.width}x{grid.height} grid.")
    for name, cell in places:
        if cell in grid.obstacles:
            raise ConfigError(f"The {name} {cell} is on an obstacle.")
    if grid.start == grid.goal:
        raise ConfigError(f"The start and the goal are the same cell, {grid.goal}.")
    seen, frontier = {grid.start, *grid.obstacles}, [grid.start]
    while frontier and grid.goal not in seen:
        x, y = frontier.pop()
        for cell in ((x + dx, y + dy) for dx, dy in _MOVES):
            if cell not in seen and grid.contains(cell):
                seen.add(cell)
                frontier.append(cell)
    if grid.goal not in seen:
        raise ConfigError(f"The goal {grid.goal} is unreachable from the start {grid.start}.")
