"""Whole episodes, gathered from envs that run side by side."""

from typing import Any

import numpy as np

from drl.learning.stateful import Stateful
from drl.learning.transition import Transition


class EpisodeStore(Stateful):
    def __init__(self, num_envs: int) -> None:
        super().__init__()
        self.finished: list[Transition] = []
        self.lengths = np.zeros(num_envs, np.int64)
        """Of each env's running episode, which fills the last rows of `_arrays`."""
        self._arrays: list[np.ndarray] = []
        self._used = 0

    def add(self, transition: Transition) -> None:
        if not self._arrays:
            self._arrays = [field[None][:0] for field in transition]
        if self._used == len(self._arrays[0]):
            self._make_room()
        for array, value in zip(self._arrays, transition, strict=True):
            array[self._used] = value
        self._used += 1
        self.lengths += 1
        for env in (transition.terminated | transition.truncated).nonzero()[0]:
            rows = slice(self._used - self.lengths[env], self._used)
            self.finished.append(Transition(*(array[rows, env].copy() for array in self._arrays)))
            self.lengths[env] = 0

    def take_finished(self) -> Transition:
        """The finished episodes, one after another."""
        steps = Transition(*map(np.concatenate, zip(*self.finished, strict=True)))
        self.finished.clear()
        return steps

    def cut_episodes(self, envs: list[int]) -> None:
        self.lengths[envs] = 0

    def get_extra_state(self) -> dict[str, Any]:
        return {"finished": self.finished, "lengths": self.lengths, "running": self._running()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.finished = [Transition(*episode) for episode in state["finished"]]
        self.lengths, self._arrays = state["lengths"], state["running"]
        self._used = int(self.lengths.max())

    def _running(self) -> list[np.ndarray]:
        return [array[self._used - self.lengths.max() : self._used] for array in self._arrays]

    def _make_room(self) -> None:
        used = int(self.lengths.max())
        self._arrays = [np.resize(x, (2 * used + 64, *x.shape[1:])) for x in self._running()]
        self._used = used
