"""Reward shaping."""

from abc import ABC, abstractmethod
from typing import Any, SupportsFloat

import gymnasium as gym

from drl.envs.score import as_reward

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]

Env = gym.Env[Any, Any]


class PotentialShaping(gym.Wrapper[Any, Any, Any, Any], ABC):
    """Adds gamma * potential(s') - potential(s) to each reward.

    With the potential after termination taken as 0, every policy's value shifts by the same
    amount, so the best policy stays the best (Ng et al., 1999).
    """

    def __init__(self, env: gym.Env[Any, Any], gamma: float) -> None:
        super().__init__(env)
        self.gamma = gamma
        self._potential = 0.0

    @abstractmethod
    def potential(self, observation: Any) -> float:
        """A guess at the observation's value."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._potential = self.potential(observation)
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before, self._potential = self._potential, 0 if terminated else self.potential(observation)
        shaped = as_reward(reward) + self.gamma * self._potential - before
        return observation, shaped, terminated, truncated, info
