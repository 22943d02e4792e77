"""The envs of a run, stepped together, with everything needed to resume them.

Each episode's seed is derived from the run's seed, the env's index and the episode's number. The
seed and the actions so far therefore restore any env that is deterministic.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from drl.envs.curriculum import Curriculum
from drl.envs.group import Ending, Group, Recipe, Start
from drl.envs.make import EnvMaker
from drl.envs.seeds import derive_seed
from drl.envs.workers import SharedGroup
from drl.errors import ConfigError, RunError
from drl.learning.transition import Transition
from drl.spaces import ActionCodec, ObservationCodec


class Episode(NamedTuple):
    step: int
    score: float
    length: int


class Envs:
    def __init__(
        self, maker: EnvMaker, count: int, seed: int, gamma: float, workers: int = 1
    ) -> None:
        self.count, self._seed = count, seed
        self.curriculum = Curriculum(maker.config.curriculum)
        make = functools.partial(maker.training, gamma=gamma)
        self.observation_codec, self.action_codec = inspect_spaces(maker, gamma)
        recipe = Recipe(make, self.observation_codec, maker.config.remake_each_episode)
        processes = min(workers, count)
        self._group = (
            SharedGroup(recipe, count, processes)
            if processes > 1
            else Group(recipe, self.observation_codec.empty(count))
        )
        self.steps = self.episodes = 0
        self.observations = self.observation_codec.empty(count)
        self._numbers, self._stages, self._started = [-1] * count, [0] * count, [0] * count
        self._returns = np.zeros(count)
        self._history: list[np.ndarray] = []
        """The latest actions, back to the start of the oldest running episode."""
        self._keeps_history = True
        """Not needed if the envs can give their own state."""
        self._nobody = np.zeros(count, bool)
        self._nobody.flags.writeable = False

    def start(self) -> None:
        self._group.start([self._next_episode(index) for index in range(self.count)])
        self._keeps_history = self._group.state(0) is None
        self._observe()

    def step(self, actions: np.ndarray) -> tuple[Transition, list[Episode]]:
        """Ended episodes restart at once, so every row of every step is a real transition."""
        if self.action_codec.continuous and not math.isfinite(actions.sum()):
            raise RunError(f"The agent's action is not finite at step {self.steps}.")
        rewards, endings = self._group.step(self.action_codec.decode(actions))
        self.steps += self.count
        before, successors, reward = self.observations, self._observe(), np.array(rewards)
        if not math.isfinite(sum(rewards)):
            self._require_finite("reward", reward)
        self._returns += reward
        if self._keeps_history:
            self._history.append(actions.copy())
        if not endings:
            return Transition(before, actions, reward, successors, self._nobody, self._nobody), []
        terminated, truncated = self._nobody.copy(), self._nobody.copy()
        episodes, starts = [], []
        for ending in endings:
            index, terminated[index], truncated[index], _ = ending
            episodes.append(self._finish(ending))
            starts.append(self._next_episode(index))
        self._group.start(starts)
        self._observe()
        longest = (self.steps - min(self._started)) // self.count
        del self._history[: len(self._history) - longest]
        return Transition(before, actions, reward, successors, terminated, truncated), episodes

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "curriculum": [self.curriculum.stage, self.curriculum.returns],
            "current": [self._numbers, self._stages, self._started, self._returns],
            "observations": self.observations,
            "history": np.array(self._history),
            "own": [self._group.state(index) for index in range(self.count)],
        }

    def restore(self, state: dict[str, Any]) -> list[int]:
        """Use in place of `start`. Returns the envs that had to begin a new episode instead."""
        self.steps, self.episodes = state["steps"], state["episodes"]
        self.curriculum.stage, self.curriculum.returns = state["curriculum"]
        self._numbers, self._stages, self._started, self._returns = state["current"]
        self.observations, self._history = state["observations"], list(state["history"])
        self._group.start([self._current_episode(index) for index in range(self.count)])
        lost = [i for i, own in enumerate(state["own"]) if not self._restore_one(i, own)]
        self._group.start([self._next_episode(index) for index in lost])
        self.observations[lost] = self._group.rows[lost]
        self._keeps_history = self._group.state(0) is None
        return lost

    def close(self) -> None:
        self._group.close()

    def _restore_one(self, index: int, own_state: list[Any] | None) -> bool:
        if own_state is not None:
            self._group.load_state(index, own_state)
            return True
        earned: float | None = 0.0
        if length := (self.steps - self._started[index]) // self.count:
            actions = np.array([row[index] for row in self._history[-length:]])
            earned = self._group.replay(index, self.action_codec.decode(actions))
        reached = np.array_equal(self._group.rows[index], self.observations[index])
        return reached and earned == self._returns[index]

    def _finish(self, ending: Ending) -> Episode:
        index, _, _, own_score = ending
        score = float(self._returns[index]) if own_score is None else own_score
        length = (self.steps - self._started[index]) // self.count
        self.episodes += 1
        self.curriculum.add_episode(self._stages[index], score)
        # Envs take their steps in turn, which gives each episode a step of its own.
        return Episode(self.steps - self.count + index + 1, score, length)

    def _next_episode(self, index: int) -> Start:
        self._numbers[index] += 1
        self._stages[index], self._started[index] = self.curriculum.stage, self.steps
        self._returns[index] = 0.0
        return self._current_episode(index)

    def _current_episode(self, index: int) -> Start:
        seed = derive_seed(self._seed, "training", index, self._numbers[index])
        return index, seed, self._stages[index]

    def _observe(self) -> np.ndarray:
        self.observations = self._group.rows.copy()
        floats = self.observation_codec.floats(self.observations)
        # A product is the quickest test; only if it fails do the entries need a look.
        if not math.isfinite(np.vdot(floats, floats)):
            self._require_finite("observation", floats)
        return self.observations

    def _require_finite(self, source: str, values: np.ndarray) -> None:
        if len(bad := np.argwhere(~np.isfinite(values))):
            raise RunError(
                f"The env's {source} is {values[tuple(bad[0])]} at step {self.steps}"
                f" (env {bad[0][0]})."
            )


def inspect_spaces(maker: EnvMaker, gamma: float) -> tuple[ObservationCodec, ActionCodec]:
    """Make every stage once, so that a mistake in a late one shows before training starts."""
    found = []
    for stage in range(len(maker.config.curriculum) + 1):
        with maker.training(stage, gamma) as env:
            codecs = ObservationCodec(env.observation_space), ActionCodec(env.action_space)
            result = env.reset(seed=0)
            try:
                if not (isinstance(result, tuple) and len(result) == 2):
                    raise ValueError("reset() should return (observation, info)")
                codecs[0].check_shapes(result[0])
            except ValueError as error:
                raise ConfigError(f"The env breaks the Gymnasium API: {error}.") from None
            found.append((env.observation_space, env.action_space))
    if any(spaces != found[-1] for spaces in found):
        raise ConfigError(f"env.curriculum changes the spaces between stages: {found}")
    return codecs
