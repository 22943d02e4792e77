"""Env instances in one process: stepping them, and putting one back in mid-episode."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from drl.envs.make import Env, layers
from drl.envs.wrappers import OwnScore
from drl.spaces import ObservationCodec

# (env, terminated, truncated, the return beneath any wrappers that may change rewards)
Ending = tuple[int, bool, bool, float | None]

_STATELESS = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
_COUNTERS = {gym.wrappers.TimeLimit: "_elapsed_steps", OwnScore: "score"}


class Group:
    def __init__(self, make: Callable[[int], Env], codec: ObservationCodec, remake: bool) -> None:
        """`make` takes the curriculum stage. Envs are made as their first episodes start."""
        self._make, self._codec, self._remake = make, codec, remake
        self._envs: dict[int, Env] = {}
        self._stages: dict[int, int] = {}
        self._wrapped = False

    def start(self, index: int, seed: int, stage: int) -> np.ndarray:
        """Begin an episode; returns its packed first observation."""
        if self._remake or self._stages.get(index) != stage:
            if index in self._envs:
                self._envs[index].close()
            self._envs[index], self._stages[index] = self._make(stage), stage
            self._wrapped = own_score(self._envs[index]) is not None
        return self._pack(self._envs[index].reset(seed=seed)[0])

    def step(self, actions: Sequence[Any]) -> tuple[np.ndarray, list[float], list[Ending]]:
        rows = self._codec.empty(len(actions))
        write, rewards, endings = self._codec.writer(rows), [], []
        for index, env in self._envs.items():
            observation, reward, terminated, truncated, _ = env.step(actions[index])
            write(index, observation)
            rewards.append(float(reward))
            if terminated or truncated:
                endings.append(
                    (index, terminated, truncated, own_score(env) if self._wrapped else None)
                )
        return rows, rewards, endings

    def replay(self, index: int, actions: Sequence[Any]) -> tuple[np.ndarray, float] | None:
        """The observation and summed reward that these actions lead to, if the episode lasts."""
        total = 0.0
        for action in actions:
            observation, reward, terminated, truncated, _ = self._envs[index].step(action)
            total += float(reward)
            if terminated or truncated:
                return None
        return self._pack(observation), total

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

    def _pack(self, observation: Any) -> np.ndarray:
        rows = self._codec.empty(1)
        self._codec.write(rows, 0, observation)
        return rows[0]


def own_score(env: Env) -> float | None:
    return next((layer.score for layer in layers(env) if isinstance(layer, OwnScore)), None)
