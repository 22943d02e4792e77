"""The envs of a run, stepped together, with everything needed to resume them.

Each episode's seed is derived from the run's seed, the env's index and the episode's number. The
seed and the actions so far therefore restore any env that is deterministic.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from drl.envs.curriculum import Curriculum
from drl.envs.group import Ending, EnvFault, Group, Recipe, Start
from drl.envs.metrics import Record
from drl.envs.workers import SharedGroup
from drl.envs.wrapper_state import State
from drl.errors import RunError
from drl.learning.transition import Transition
from drl.spaces import ActionCodec

_EPISODES_TO_SHOW_A_METRIC = 20
_FEW = 24  # Python adds up this many numbers sooner than NumPy.


class Episode(NamedTuple):
    step: int
    score: float
    length: int
    metrics: Record


class Envs:
    resumes_exactly = True
    """As far as can be known before a resume has tried."""

    def __init__(self, recipe: Recipe, actions: ActionCodec, count: int, workers: int = 1) -> None:
        self.count, self._maker, codec = count, recipe.maker, recipe.codec
        self.curriculum = Curriculum(recipe.maker.config.curriculum)
        self.observation_codec, self.action_codec, self._decode = codec, actions, actions.decode
        self._group: Any = self._open(recipe, workers)
        self._total_of_successors = _totaller(codec.floats(self._group.successors))
        self.memory = np.zeros((count, codec.memory_size), np.float32)
        """The agent leaves its memory here as it acts, and a step puts that in the next rows."""
        self.metric_keys: list[str] = []
        """Those that some episode has had."""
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

    def _open(self, recipe: Recipe, workers: int) -> Any:
        if (processes := min(workers, self.count)) > 1:
            return SharedGroup(recipe, self.count, processes)
        return Group(recipe, recipe.codec.empty(2 * self.count).reshape(2, self.count, -1))

    def start(self) -> None:
        self._start(range(self.count), dict.fromkeys(range(self.count), self.wrapper_state))
        self.observations = self._checked(self._group.firsts.copy())

    def step(self, actions: np.ndarray) -> tuple[Transition, list[Episode]]:
        """Ended episodes restart at once, so every row of every step is a real transition."""
        if self.action_codec.continuous and not math.isfinite(actions.sum()):
            raise RunError(f"The agent's action is not finite at step {self.steps}.")
        codec = self.observation_codec
        if codec.mask_size:
            self._require_legal(actions)
        self.steps += self.count
        stage = self.curriculum.stage
        try:
            rewards, endings = self._group.step(self._decode(actions), stage)
        except EnvFault as fault:
            raise self._named(fault) from None
        before, reward = self.observations, np.array(rewards)
        self.observations = successors = self._group.successors.copy()
        if not math.isfinite(self._total_of_successors()):
            self._checked(successors)
        if codec.memory_size:
            codec.memory(successors)[:] = self.memory
        if not math.isfinite(sum(rewards)):
            self._require_finite("reward", reward)
        self._returns = self._returns + reward  # In place, one entry takes thrice as long.
        if self._keeps_history:
            self._history.append(actions.copy())
        terminated = truncated = self._none_ended
        episodes = []
        if endings:
            terminated, truncated = terminated.copy(), truncated.copy()
            self.observations = successors.copy()
            for ending in endings:
                index, terminated[index], truncated[index], whole, _, _ = ending
                if whole:
                    episodes.append(self._finish(ending, stage))
                self.observations[index] = self._group.firsts[index]
            self._checked(self.observations)
            longest = (self.steps - min(self._started)) // self.count
            del self._history[: len(self._history) - longest]
        return Transition(before, actions, reward, successors, terminated, truncated), episodes

    def method(self, name: str) -> Callable[..., Any] | None:
        """Of the last env, which is always in this process."""
        if name not in self._maker.goal_methods:
            return None
        return functools.partial(self._group.ask, self.count - 1, "call", name)

    def learnt_by_wrappers(self) -> dict[str, Any]:
        return self._group.learnt_by_wrappers()

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "longest_episode": self.longest_episode,
            "curriculum": [self.curriculum.stage, self.curriculum.returns],
            "current": [self._numbers, self._stages, self._started, self._returns],
            "observations": self.observations,
            "history": np.array(self._history),
            "players": self._group.states(),
            "metric_keys": self.metric_keys,
        }

    def restore(self, state: dict[str, Any]) -> list[int]:
        """Use in place of `start`. Returns the envs that had to begin a new episode instead."""
        self.steps, self.episodes = state["steps"], state["episodes"]
        self.longest_episode, self.metric_keys = state["longest_episode"], state["metric_keys"]
        self.curriculum.stage, self.curriculum.returns = state["curriculum"]
        self._numbers, self._stages, self._started, self._returns = state["current"]
        self.observations, self._history = state["observations"].copy(), list(state["history"])
        carried = {index: player["carried"] for index, player in enumerate(state["players"])}
        self._start(range(self.count), carried)
        lost = self._recover(state["players"])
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
        self._keeps_history = self._needs_history()

    def _needs_history(self) -> bool:
        return not self._group.ask(0, "gives_state")

    def _recover(self, players: list[dict[str, Any]]) -> list[int]:
        """Bring the envs back to where they were, and return those that did not get there."""
        return [i for i, player in enumerate(players) if not self._recover_one(i, player)]

    def _recover_one(self, index: int, player: dict[str, Any]) -> bool:
        if player["own"] is not None:
            self._group.ask(index, "load_own_state", player)
            return True
        length = self._length(index)
        actions = np.array([row[index] for row in self._history[len(self._history) - length :]])
        reached = self._group.replay(index, actions)
        return reached is not None and self._is_back(index, *reached)

    def _is_back(self, index: int, earned: float, row: np.ndarray) -> bool:
        codec, rows = self.observation_codec, np.stack([row, self.observations[index]])
        codec.memory(rows)[:] = 0.0
        return earned == self._returns[index] and np.array_equal(*rows)

    def _length(self, index: int) -> int:
        return (self.steps - self._started[index]) // self.count

    def _finish(self, ending: Ending, restarted_at: int) -> Episode:
        index, *_, own_score, metrics = ending
        score = float(self._returns[index]) if own_score is None else own_score
        length = self._length(index)
        self.episodes, self.longest_episode = self.episodes + 1, max(self.longest_episode, length)
        self._note_metrics(metrics)
        self.curriculum.add_episode(self._stages[index], score)
        self._advance(index)
        if self._stages[index] != restarted_at:  # This step's episodes have ended a stage.
            self._start([index])
        # Envs take their steps in turn, which gives each episode a step of its own.
        return Episode(self.steps - self.count + index + 1, score, length, metrics)

    def _note_metrics(self, metrics: Record) -> None:
        self.metric_keys += [key for key in metrics if key not in self.metric_keys]
        if self.episodes == _EPISODES_TO_SHOW_A_METRIC:
            for key in (key for key in self._maker.config.metrics if key not in self.metric_keys):
                raise RunError(
                    f"env.metrics names {key}, but none of the first {self.episodes} episodes had"
                    " that key in its last info. Where an episode has no value for it, give None."
                )

    def _advance(self, index: int) -> None:
        self._numbers[index] += 1
        self._stages[index], self._started[index] = self.curriculum.stage, self.steps
        self._returns[index] = 0.0

    def _require_legal(self, actions: np.ndarray) -> None:
        masks = self.observation_codec.mask(self.observations)
        if not self.action_codec.are_legal(actions, masks).all():
            raise RunError(f"The agent chose an illegal action at step {self.steps}.")

    def _checked(self, rows: np.ndarray) -> np.ndarray:
        floats = self.observation_codec.floats(rows)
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
        which = "" if index is None else f" (env {index})"
        return RunError(f"{self._maker.label}, at step {self.steps}{which}: {reason}.")


def _totaller(floats: np.ndarray) -> Callable[[], Any]:
    """The quickest test of what `floats` then hold: a total that is finite only if all are."""
    if floats.size <= _FEW and floats.flags.c_contiguous and floats.flags.aligned:
        return functools.partial(sum, floats.ravel().data)
    return functools.partial(np.vdot, floats, floats)
