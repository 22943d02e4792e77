"""Env instances in one process: stepping them, and putting one back in mid-episode."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from drl.envs.make import Env, layers
from drl.envs.wrappers import OwnScore
from drl.spaces import EnvActions, ObservationCodec

# Plain tuples, since these cross between processes on every step.
Start = tuple[int, int, int]
"""Env, seed, curriculum stage."""
Ending = tuple[int, bool, bool, float | None]
"""Env, terminated, truncated, and the return beneath any wrappers that may change rewards."""

_STATELESS = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
_COUNTERS = {gym.wrappers.TimeLimit: "_elapsed_steps", OwnScore: "score"}


@dataclass(frozen=True)
class Recipe:
    make: Callable[[int], Env]
    """Takes the curriculum stage."""
    codec: ObservationCodec
    remake: bool


class Group:
    """Holds the envs that it is asked to start, which are first started in order."""

    def __init__(self, recipe: Recipe, rows: np.ndarray) -> None:
        self.rows = rows
        """The latest packed observation of each env. Every call overwrites them."""
        self._recipe, self._write = recipe, recipe.codec.writer(rows)
        self._envs: dict[int, Env] = {}
        self._stages: dict[int, int] = {}

    def start(self, starts: Iterable[Start]) -> None:
        for index, seed, stage in starts:
            if self._recipe.remake or self._stages.get(index) != stage:
                if index in self._envs:
                    self._envs[index].close()
                self._envs[index], self._stages[index] = self._recipe.make(stage), stage
            self._write(index, self._envs[index].reset(seed=seed)[0])

    def step(self, actions: EnvActions) -> tuple[list[float], list[Ending]]:
        write, rewards, endings = self._write, [], []
        for (index, env), action in zip(self._envs.items(), actions, strict=True):
            observation, reward, terminated, truncated, _ = env.step(action)
            write(index, observation)
            rewards.append(float(reward))
            if terminated or truncated:
                endings.append((index, terminated, truncated, own_score(env)))
        return rewards, endings

    def replay(self, index: int, actions: EnvActions) -> float | None:
        """The summed reward that these actions lead to, if the episode lasts."""
        total = 0.0
        for action in actions:
            observation, reward, terminated, truncated, _ = self._envs[index].step(action)
            self._write(index, observation)
            total += float(reward)
            if terminated or truncated:
                return None
        return total

    def state(self, index: int) -> list[Any] | None:
        """The env's own account of its state, if it and all its wrappers can give one."""
        env = self._envs[index]
        states: list[Any] = []
        for layer in layers(env):
            if hasattr(layer, "state_dict") and hasattr(layer, "load_state_dict"):
                states.append(layer.state_dict())
            elif type(layer) in _COUNTERS:
                states.append(getattr(layer, _COUNTERS[type(layer)]))
            elif type(layer) in _STATELESS:
                states.append(None)
            else:
                return None
        return [*states, env.np_random.bit_generator.state]

    def load_state(self, index: int, states: list[Any]) -> None:
        env = self._envs[index]
        env.np_random.bit_generator.state = states[-1]
        for layer, state in zip(layers(env), states[:-1], strict=True):
            if type(layer) in _COUNTERS:
                setattr(layer, _COUNTERS[type(layer)], state)
            elif hasattr(layer, "load_state_dict"):
                layer.load_state_dict(state)

    def close(self) -> None:
        for env in self._envs.values():
            env.close()


def own_score(env: Env) -> float | None:
    # Not through `layers`: a generator is slow enough to show on short episodes.
    while isinstance(env, gym.Wrapper):
        if isinstance(env, OwnScore):
            return env.score
        env = env.env
    return None
