"""Potentials for the course's environments."""

from typing import Any

import gymnasium as gym

from drl.envs.course.grids import GridWorld
from drl.envs.wrappers import PotentialShaping
from drl.errors import ConfigError


class GoalDistance(PotentialShaping):
    """What a grid cell would be worth with no obstacles in the way and no cost for moving."""

    def __init__(self, env: gym.Env[Any, Any], gamma: float) -> None:
        super().__init__(env, gamma)
        if not isinstance(env.unwrapped, GridWorld):
            raise ConfigError("GoalDistance shapes only gridworld and four_rooms.")
        self._grid = env.unwrapped.settings

    def potential(self, observation: int) -> float:
        y, x = divmod(observation, self._grid.width)
        distance = abs(x - self._grid.goal[0]) + abs(y - self._grid.goal[1])
        return float(self._grid.goal_reward * self.gamma ** max(0, distance - 1))
