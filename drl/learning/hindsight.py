"""Hindsight (Andrychowicz et al., 2017): a step that missed its goal did lead to other ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from drl.errors import ConfigError, RunError
from drl.learning.episodes import EpisodeStore
from drl.learning.stateful import Stateful
from drl.learning.transition import Transition
from drl.spaces import ObservationCodec
from drl.spaces.observations import Part

_LONGEST = 1000  # A longer episode is taken in stretches of this many steps.


class Hindsight(Stateful):
    """Gives each finished episode back, then `goals` copies of it in which each step is after a
    goal that the episode achieved from there on."""

    def __init__(
        self,
        observations: ObservationCodec,
        num_envs: int,
        goals: int,
        env_method: Callable[[str], Callable[..., Any] | None],
        seed: int,
    ) -> None:
        super().__init__()
        parts = {part.path: part for part in observations.parts}
        achieved, desired = parts.get(("achieved_goal",)), parts.get(("desired_goal",))
        if not (achieved and desired and achieved.shape == desired.shape):
            raise ConfigError(
                "agent.hindsight needs Dict observations with an achieved_goal and a desired_goal"
                f" of one shape, but the env's are {observations.space}."
            )
        if not env_method("compute_reward"):
            raise ConfigError(
                "agent.hindsight needs separate envs, each with a method"
                " compute_reward(achieved_goal, desired_goal, info)."
            )
        self._codec, self._achieved, self._desired = observations, achieved, desired
        self.copies, self._env_method = 1 + goals, env_method
        self.rng, self.episodes = np.random.default_rng([seed, 1]), EpisodeStore(num_envs)
        self.goal_ends_episodes = True
        """Until the env is seen to go on from one. Its `compute_terminated` is asked first."""
        self.checked = self.disagreements = self.just_given = 0

    def forward(self, transition: Transition) -> list[Transition]:
        too_long = self.episodes.lengths >= _LONGEST - 1
        self.episodes.add(transition._replace(truncated=transition.truncated | too_long))
        finished, self.episodes.finished = self.episodes.finished, []
        self.just_given = self.copies * sum(len(episode.reward) for episode in finished)
        return [version for episode in finished for version in self._versions(episode)]

    def _versions(self, episode: Transition) -> list[Transition]:
        achieved = self._values(episode.next_observation, self._achieved)
        desired, length = self._values(episode.observation, self._desired), len(achieved)
        rewards = self._ask("compute_reward", achieved, desired)
        self._require_agreement(rewards, episode.reward)
        at_goal = self._ask("compute_reward", achieved[:1], achieved[:1])
        self.goal_ends_episodes &= bool(episode.terminated[rewards == at_goal].all())
        failed, is_last = episode.terminated & (rewards != at_goal), np.arange(length) == length - 1
        versions = [episode]
        for _ in range(self.copies - 1):
            goals = achieved[self.rng.integers(np.arange(length), length)]
            rewards = self._ask("compute_reward", achieved, goals)
            if self._env_method("compute_terminated"):
                terminated = self._ask("compute_terminated", achieved, goals) != 0
            else:
                terminated = failed | (rewards == at_goal) & self.goal_ends_episodes
            now, after = episode.observation.copy(), episode.next_observation.copy()
            for rows in (now, after):
                self._codec.values(rows, self._desired)[:] = goals.reshape(length, -1)
            versions.append(Transition(now, episode.action, rewards, after, terminated, is_last))
        return versions

    def _values(self, rows: np.ndarray, part: Part) -> np.ndarray:
        return self._codec.values(rows, part).reshape(-1, *part.shape).astype(part.space.dtype)

    def _ask(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        method: Any = self._env_method(name)
        try:
            answers = [method(*pair, {}) for pair in zip(achieved, desired, strict=True)]
        except KeyError as error:
            raise RunError(f"{name} reads info[{error}], but hindsight gives no info.") from error
        return np.array(answers, np.float64).reshape(len(achieved))

    def _require_agreement(self, computed: np.ndarray, given: np.ndarray) -> None:
        """Goals are stored as float32, so one at the very edge may now and then differ."""
        self.checked += len(given)
        self.disagreements += int(np.count_nonzero(~np.isclose(computed, given, 1e-3, 1e-5)))
        if self.disagreements > 3 + self.checked // 100:
            raise RunError(
                "agent.hindsight needs each reward to be compute_reward(achieved_goal,"
                " desired_goal, {}), but they differ. Does a wrapper change rewards or goals?"
            )
