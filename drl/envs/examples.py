"""Small tasks that need memory, action masks or hindsight."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]
Reset = tuple[np.ndarray, dict[str, Any]]


class CartPoleNoVelocity(CartPoleEnv):
    """It shows only the cart's position and the pole's angle."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        bounds = self.observation_space.high[::2]  # type: ignore[attr-defined]
        self.observation_space = spaces.Box(-bounds, bounds)

    def reset(self, **kwargs: Any) -> Reset:
        observation, info = super().reset(**kwargs)
        return observation[::2], info

    def step(self, action: Any) -> Step:
        observation, *rest = super().step(action)
        return observation[::2], *rest  # type: ignore[return-value]


class Recall(gym.Env[np.ndarray, Any]):
    """Name the cue of the first step after `delay` more. A random half of the rest is illegal."""

    def __init__(self, delay: int = 10, cues: int = 4) -> None:
        self.delay, self.cues = delay, cues
        self.observation_space = spaces.Box(0, 1, (cues + 1,))  # The cue, and "answer now".
        self.action_space = spaces.Discrete(cues)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(self.cues)), 0
        return self._show()

    def step(self, action: int) -> Step:
        if not self.legal[action]:
            raise ValueError(f"action {action} is illegal")
        if self.time == self.delay:
            right = bool(action == self.cue)
            return np.zeros(self.cues + 1, "f"), float(right), True, False, {"is_success": right}
        self.time += 1
        observation, info = self._show()
        return observation, 0.0, False, False, info

    def _show(self) -> Reset:
        observation, asks = np.zeros(self.cues + 1, np.float32), self.time == self.delay
        observation[self.cue], observation[-1] = self.time == 0, asks
        self.legal = self.np_random.random(self.cues) < 0.5
        self.legal[self.cue if asks else self.np_random.integers(self.cues)] = True
        return observation, {"action_mask": self.legal}


class ConnectFour(gym.Env[np.ndarray, Any]):
    """Move first against random play. A win pays 1, a loss -1; a full column is illegal."""

    ROWS, COLUMNS = 6, 7

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, 1, (2, self.ROWS, self.COLUMNS))  # Ours, theirs.
        self.action_space = spaces.Discrete(self.COLUMNS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self.board = np.zeros((2, self.ROWS, self.COLUMNS), np.float32)
        self.heights = [0] * self.COLUMNS
        self.bits = [0, 0]  # Each player's stones, with a spare bit above each column.
        return self.board.copy(), {}

    def action_masks(self) -> np.ndarray:
        return np.array([height < self.ROWS for height in self.heights])

    def step(self, action: int) -> Step:
        reward = float(self._wins(0, int(action)))
        if not reward:
            free = [column for column, height in enumerate(self.heights) if height < self.ROWS]
            reward -= self._wins(1, free[int(self.np_random.random() * len(free))])
        ended = bool(reward) or min(self.heights) == self.ROWS
        return self.board.copy(), reward, ended, False, {"is_success": reward > 0} if ended else {}

    def _wins(self, player: int, column: int) -> bool:
        if (row := self.heights[column]) == self.ROWS:
            raise ValueError(f"column {column} is full")
        self.board[player, row, column], self.heights[column] = 1, row + 1
        bits = self.bits[player] = self.bits[player] | 1 << (column * (self.ROWS + 1) + row)
        for stride in (
            1,
            self.ROWS,
            self.ROWS + 1,
            self.ROWS + 2,
        ):  # Up, and the three ways across.
            pairs = bits & bits >> stride
            if pairs & pairs >> 2 * stride:
                return True
        return False


class BitFlip(gym.Env[Any, Any]):
    """Flip one bit a step until all match the goal, within a step for each (Andrychowicz et al.,
    2017). Every other step costs 1, and random play almost never sees anything else."""

    def __init__(self, bits: int = 15) -> None:
        self.bits, keys = bits, ("achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.Box(0, 1, (bits,)) for key in keys})
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.state, self.goal, self.time = np.zeros(self.bits, "f"), np.zeros(self.bits, "f"), 0
        while (self.state == self.goal).all():
            self.state, self.goal = self.np_random.integers(2, size=(2, self.bits)).astype("f")
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal}, {}

    def step(self, action: int) -> Any:
        self.state[action], self.time = 1 - self.state[action], self.time + 1
        reward = self.compute_reward(self.state, self.goal, {})
        observation = {"achieved_goal": self.state.copy(), "desired_goal": self.goal}
        return observation, reward, not reward, self.time == self.bits, {"is_success": not reward}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1) - 1.0
