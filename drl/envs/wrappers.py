"""Wrappers that change rewards, and the one that keeps the score honest beneath them."""

from abc import ABC, abstractmethod
from typing import Any, SupportsFloat

import gymnasium as gym

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class OwnScore(gym.Wrapper[Any, Any, Any, Any]):
    """Sums the episode's rewards before any configured wrapper changes them."""

    score = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.score = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self.score += float(result[1])
        return result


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
        shaped = float(reward) + self.gamma * self._potential - before
        return observation, shaped, terminated, truncated, info
