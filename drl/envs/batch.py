"""The envs of a run, stepped together, with everything needed to resume them.

Each episode's seed is derived from the run's seed, the env's index and the episode's number. The
seed and the actions so far therefore restore any env that is deterministic.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from drl.envs.curriculum import Curriculum
from drl.envs.group import Ending, EnvFault, Group, Recipe, Start
from drl.envs.inspection import inspect_spaces
from drl.envs.make import EnvMaker
from drl.envs.workers import SharedGroup
from drl.envs.wrapper_state import State
from drl.errors import RunError
from drl.learning.transition import Transition


class Episode(NamedTuple):
    step: int
    score: float
    length: int


class Envs:
    def __init__(
        self, maker: EnvMaker, count: int, seed: int, gamma: float, workers: int = 1
    ) -> None:
        self.count, self._maker = count, maker
        self.curriculum = Curriculum(maker.config.curriculum)
        self.observation_codec, self.action_codec = codec, _ = inspect_spaces(maker, gamma)
        recipe, processes = Recipe(maker, codec, gamma, seed), min(workers, count)
        self._group = (
            SharedGroup(recipe, count, processes)
            if processes > 1
            else Group(recipe, codec.empty(2 * count).reshape(2, count, -1))
        )
        self.steps = self.episodes = self.longest_episode = 0
        self.observations = codec.empty(count)
        self.wrapper_state: State = {}
        """What `start` gives the wrappers."""
        self._numbers, self._stages, self._started = [0] * count, [0] * count, [0] * count
        self._returns = np.zeros(count)
        self._history: list[np.ndarray] = []
        """The latest actions, back to the start of the oldest running episode."""
        self._keeps_history = True
        """Not needed if the envs can give their own state."""
        self._none_ended = np.zeros(count, bool)
        self._none_ended.flags.writeable = False

    def start(self) -> None:
        self._start(range(self.count), dict.fromkeys(range(self.count), self.wrapper_state))
        self.observations = self._checked(self._group.firsts.copy())

    def step(self, actions: np.ndarray) -> tuple[Transition, list[Episode]]:
        """Ended episodes restart at once, so every row of every step is a real transition."""
        if self.action_codec.continuous and not math.isfinite(actions.sum()):
            raise RunError(f"The agent's action is not finite at step {self.steps}.")
        self.steps += self.count
        stage = self.curriculum.stage
        try:
            rewards, endings = self._group.step(self.action_codec.decode(actions), stage)
        except EnvFault as fault:
            raise self._named(fault) from None
        before, reward = self.observations, np.array(rewards)
        self.observations = successors = self._checked(self._group.successors.copy())
        if not math.isfinite(sum(rewards)):
            self._require_finite("reward", reward)
        self._returns += reward
        if self._keeps_history:
            self._history.append(actions.copy())
        terminated = truncated = self._none_ended
        episodes = []
        if endings:
            terminated, truncated = terminated.copy(), truncated.copy()
            self.observations = successors.copy()
            for ending in endings:
                index, terminated[index], truncated[index], whole, _ = ending
                if whole:
                    episodes.append(self._finish(ending, stage))
                self.observations[index] = self._group.firsts[index]
            self._checked(self.observations)
            longest = (self.steps - min(self._started)) // self.count
            del self._history[: len(self._history) - longest]
        return Transition(before, actions, reward, successors, terminated, truncated), episodes

    def learnt_by_wrappers(self) -> dict[str, Any]:
        return self._group.ask(0, "learnt_by_wrappers")

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "longest_episode": self.longest_episode,
            "curriculum": [self.curriculum.stage, self.curriculum.returns],
            "current": [self._numbers, self._stages, self._started, self._returns],
            "observations": self.observations,
            "history": np.array(self._history),
            "players": [self._group.ask(index, "state") for index in range(self.count)],
        }

    def restore(self, state: dict[str, Any]) -> list[int]:
        """Use in place of `start`. Returns the envs that had to begin a new episode instead."""
        self.steps, self.episodes = state["steps"], state["episodes"]
        self.longest_episode = state["longest_episode"]
        self.curriculum.stage, self.curriculum.returns = state["curriculum"]
        self._numbers, self._stages, self._started, self._returns = state["current"]
        self.observations, self._history = state["observations"].copy(), list(state["history"])
        carried = {index: player["carried"] for index, player in enumerate(state["players"])}
        self._start(range(self.count), carried)
        lost = [i for i, player in enumerate(state["players"]) if not self._restore_one(i, player)]
        for index in lost:
            self._advance(index)
        self._start(lost, carried)
        self.observations[lost] = self._group.firsts[lost]
        return lost

    def release(self) -> None:
        """Close the instances. `restore` opens new ones."""
        self._group.close()

    def _start(self, indices: Any, carried: dict[int, Any] | None = None) -> None:
        starts: list[Start] = [(i, self._numbers[i], self._stages[i]) for i in indices]
        try:
            self._group.start(starts, carried)
        except EnvFault as fault:
            raise self._named(fault) from None
        self._keeps_history = self._group.ask(0, "state")["own"] is None

    def _restore_one(self, index: int, player: dict[str, Any]) -> bool:
        if player["own"] is not None:
            self._group.ask(index, "load_own_state", player)
            return True
        length = (self.steps - self._started[index]) // self.count
        actions = np.array([row[index] for row in self._history[len(self._history) - length :]])
        reached = self._group.replay(index, self.action_codec.decode(actions) if length else [])
        if reached is None:
            return False
        earned, row = reached
        return earned == self._returns[index] and np.array_equal(row, self.observations[index])

    def _finish(self, ending: Ending, restarted_at: int) -> Episode:
        index, *_, own_score = ending
        score = float(self._returns[index]) if own_score is None else own_score
        length = (self.steps - self._started[index]) // self.count
        self.episodes, self.longest_episode = self.episodes + 1, max(self.longest_episode, length)
        self.curriculum.add_episode(self._stages[index], score)
        self._advance(index)
        if self._stages[index] != restarted_at:  # This step's episodes have ended a stage.
            self._start([index])
        # Envs take their steps in turn, which gives each episode a step of its own.
        return Episode(self.steps - self.count + index + 1, score, length)

    def _advance(self, index: int) -> None:
        self._numbers[index] += 1
        self._stages[index], self._started[index] = self.curriculum.stage, self.steps
        self._returns[index] = 0.0

    def _checked(self, rows: np.ndarray) -> np.ndarray:
        floats = self.observation_codec.floats(rows)
        # A product is the quickest test; only if it fails do the entries need a look.
        if not math.isfinite(np.vdot(floats, floats)):
            self._require_finite("observation", floats)
        return rows

    def _require_finite(self, source: str, values: np.ndarray) -> None:
        if len(bad := np.argwhere(~np.isfinite(values))):
            raise RunError(
                f"{self._maker.label}'s {source} is {values[tuple(bad[0])]} at step {self.steps}"
                f" (env {bad[0][0]})."
            )

    def _named(self, fault: EnvFault) -> RunError:
        index, reason = fault.args
        return RunError(f"{self._maker.label}, at step {self.steps} (env {index}): {reason}.")
