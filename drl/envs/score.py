"""The env's own return, taken beneath all wrappers that could change rewards or episodes."""

from typing import Any, Self

import gymnasium as gym
import numpy as np

from drl.errors import BrokenEnv


def as_reward(reward: Any) -> float:
    """A number, or an array of one."""
    try:
        return float(reward)
    except (TypeError, ValueError):
        values = np.asarray(reward)
        if values.size != 1 or values.dtype.kind not in "biuf":
            raise BrokenEnv(f"the reward {reward!r} is not one number") from None
        return float(values.item())


class Scorekeeper:
    """Stands in for one env's `step` and `reset`.

    A wrapper slipped into the chain would do as well, but the wrappers above it could no longer
    reach the attributes of `self.env`.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env, self._step, self._reset = env, env.step, env.reset
        env.step, env.reset = self.step, self.reset  # type: ignore[method-assign]
        self.score, self.ended, self._busy = 0.0, False, False
        self.closing = False
        """Set while the outermost env is reset. If this one is too, its episode is over."""
        self.final_score = 0.0

    @classmethod
    def of(cls, env: gym.Env[Any, Any]) -> Self:
        present = getattr(env.step, "__self__", None)
        return present if isinstance(present, cls) else cls(env)

    def withdraw(self) -> None:
        """The env and its keeper hold each other, which would keep a closed simulator in memory."""
        for name, original in (("step", self._step), ("reset", self._reset)):
            vars(self._env).pop(name, None)
            if getattr(self._env, name) != original:
                setattr(self._env, name, original)

    def step(self, action: Any) -> Any:
        busy, self._busy = self._busy, True  # An env may step itself, for an opponent's move.
        try:
            result = self._step(action)
        finally:
            self._busy = busy
        if not busy:
            self.score += as_reward(result[1])
            self.ended = bool(result[2] or result[3])
        return result

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        if self.closing:
            self.final_score, self.score, self.closing = self.score, 0.0, False
        busy, self._busy, self.ended = self._busy, True, False
        try:
            return self._reset(*args, **kwargs)
        finally:
            self._busy = busy
