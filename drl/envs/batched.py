"""The envs of a run, where one vector env holds them all."""

import functools
from typing import Any

import numpy as np

from drl.envs.batch import Envs, Episode
from drl.envs.group import Recipe
from drl.envs.vector import VectorGroup
from drl.learning.transition import Transition


class BatchedEnvs(Envs):
    """While an env spends a step on its reset, its row stands in for another env's.

    The agent sees that one's observation and gets that one's transition, cut short after a step.
    Every row thus stays a real transition, picked without regard to how it turned out.
    """

    _group: VectorGroup

    def _open(self, recipe: Recipe, workers: int) -> VectorGroup:
        maker = recipe.maker
        self._decode = self.action_codec.decode_batch
        make = functools.partial(maker.pool, self.count, workers)
        train = make if maker.config.envpool else functools.partial(maker.training, 0, recipe.gamma)
        return VectorGroup(recipe, train, self.count)

    def _start(self, indices: Any, carried: dict[int, Any] | None = None) -> None:
        super()._start(indices, carried)
        self.resumes_exactly = self._group.takes_seeds or self._group.gives_state

    def step(self, actions: np.ndarray) -> tuple[Transition, list[Episode]]:
        resetting = self._group.waiting
        transition, episodes = super().step(actions)
        if len(resetting):
            self.observations = self.observations.copy()
            self.observation_codec.memory(self.observations)[resetting] = 0.0
            for index in resetting:
                self._started[index] = self.steps
            transition = Transition(*(field[self._sources(resetting)] for field in transition))
            transition.truncated[resetting] = True
        if len(self._group.waiting):
            self.observations = self.observations[self._sources(self._group.waiting)]
        return transition, episodes

    def _sources(self, resetting: np.ndarray) -> np.ndarray:
        """For each row, the env that it shows."""
        sources = np.arange(self.count)
        playing = np.delete(sources, resetting)
        sources[resetting] = playing[np.searchsorted(playing, resetting) % len(playing)]
        return sources

    def _needs_history(self) -> bool:
        return self._group.takes_seeds

    def _recover(self, players: list[dict[str, Any]]) -> list[int]:
        everyone = list(range(self.count))
        if players[0]["own"] is not None:
            self._group.load_own_state(players[0])
            return []
        if not self._group.takes_seeds:
            return everyone
        # All envs step together, so one whose episode began later idles on legal actions till then.
        begins = [len(self._history) - self._length(index) for index in everyone]
        rows, earned, lost = self._group.firsts.copy(), np.zeros(self.count), set()
        for time in range(len(self._history) + 1):
            if due := [index for index in everyone if begins[index] == time]:
                self._start(due)
                rows[due], earned[due] = self._group.firsts[due], 0.0
            if time < len(self._history):
                actions, idle = self._history[time].copy(), np.array(begins) > time
                lost |= set(np.flatnonzero(self._make_legal(actions, rows) & ~idle).tolist())
                rewards, endings = self._group.step(self._decode(actions))
                rows, earned = self._group.successors.copy(), earned + rewards
                for index, *_ in endings:
                    rows[index] = self._group.firsts[index]
                    lost |= set() if idle[index] else {index}
        same = (self._is_back(index, earned[index], rows[index]) for index in everyone)
        return [index for index, is_same in enumerate(same) if index in lost or not is_same]

    def _make_legal(self, actions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Says which had to change."""
        if (masks := self.observation_codec.mask(rows)) is None:
            return np.zeros(self.count, bool)
        illegal, choices = (
            ~self.action_codec.are_legal(actions, masks),
            actions.reshape(len(rows), -1),
        )
        for column, (start, stop) in enumerate(self.action_codec.spans):
            choices[illegal, column] = masks[illegal, start:stop].argmax(1)
        return illegal
