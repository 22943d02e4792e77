"""A point in the plane, pushed along the axes towards a goal, under noise."""

from typing import Annotated, Any

import gymnasium as gym
import numpy as np
from pydantic import Field

from drl.envs.course.finite import COLOURS
from drl.settings import NonNegative, Positive, Settings

_MOVES = np.array([(0, 1), (0, -1), (-1, 0), (1, 0)])
_EDGE = 100.0
Coordinate = Annotated[float, Field(ge=-_EDGE, le=_EDGE)]


class PointSettings(Settings):
    goal: tuple[Coordinate, Coordinate] = (4.0, 4.0)
    stride: Positive = 0.5
    noise: NonNegative = 0.1


class PointGoal(gym.Env[np.ndarray, int]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode: str | None = None, **kwargs: Any) -> None:
        self.settings = PointSettings.parse(kwargs, "env.kwargs.")
        self.observation_space = gym.spaces.Box(-_EDGE, _EDGE, (2,))
        self.action_space: Any = gym.spaces.Discrete(4)
        self.render_mode = render_mode
        self.position = np.zeros(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = np.zeros(2)
        return self.position.astype(np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        move = (
            self.np_random.normal(0, self.settings.noise, 2) + self.settings.stride * _MOVES[action]
        )
        self.position = np.minimum(np.maximum(self.position + move, -_EDGE), _EDGE)
        distance = float(np.hypot(*(self.position - self.settings.goal)))
        return self.position.astype(np.float32), -distance, False, False, {}

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        reach = 2 * max(1.0, *map(abs, self.settings.goal))
        y, x = np.meshgrid(*np.linspace([reach, -reach], [-reach, reach], 320).T, indexing="ij")
        image = np.full((320, 320, 3), COLOURS["."], np.uint8)
        for mark, (px, py) in (("G", self.settings.goal), ("A", self.position)):
            image[np.hypot(x - px, y - py) < reach / 25] = COLOURS[mark]
        return image

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        self.position = state["position"]
