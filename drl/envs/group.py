"""Env instances in one process: stepping them, and putting one back in mid-episode."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from drl.envs.make import EnvMaker
from drl.envs.player import Player, explained
from drl.envs.score import as_reward
from drl.envs.seeds import derive_seed
from drl.errors import RunError
from drl.spaces import EnvActions, ObservationCodec

# Plain tuples, since these cross between processes on every step.
Start = tuple[int, int, int]
"""Env, the episode's number, curriculum stage."""
Ending = tuple[int, bool, bool, bool, float | None]
"""Env, terminated, truncated, whether the env's own episode ended too, and its own return if a
wrapper may have changed the rewards."""


class EnvFault(RunError):
    """Its arguments are the env's index and what it did wrong."""


@dataclass(frozen=True)
class Recipe:
    maker: EnvMaker
    codec: ObservationCodec
    gamma: float
    seed: int


class Group:
    """Holds the envs that it is asked to start, which are first started in order."""

    def __init__(self, recipe: Recipe, rows: np.ndarray) -> None:
        self.successors, self.firsts = rows
        """Packed observations by env: the latest that a step gave, and that a reset gave."""
        self._recipe = recipe
        self._write_successor, self._write_first = map(recipe.codec.writer, rows)
        self._players: dict[int, Player] = {}
        self._episodes: dict[int, tuple[int, int]] = {}
        """By env, the number and the stage of its episode."""

    def start(self, starts: Iterable[Start], carried: dict[int, Any] | None = None) -> None:
        """Begin these episodes on new instances, whose wrappers get the `carried` states."""
        for index, number, stage in starts:
            try:
                self._renew(index, number, stage, (carried or {}).get(index))
            except ValueError as error:
                raise _fault(index, error) from error.__cause__

    def step(self, actions: EnvActions, stage: int) -> tuple[list[float], list[Ending]]:
        """Ended episodes restart at once, at this stage."""
        write, rewards, endings = self._write_successor, [], []
        try:
            for position, (index, player) in enumerate(self._players.items()):
                observation, reward, terminated, truncated, _ = player.step(actions[position])
                write(index, observation)
                rewards.append(float(reward) if isinstance(reward, float) else as_reward(reward))
                if terminated or truncated:
                    endings.append(
                        (index, bool(terminated), bool(truncated), *self._end(index, stage))
                    )
        except ValueError as error:
            raise _fault(index, error) from error.__cause__
        return rewards, endings

    def _end(self, index: int, next_stage: int) -> tuple[bool, float | None]:
        player, (number, stage) = self._players[index], self._episodes[index]
        keeper, renews = player.keeper, self._recipe.maker.config.remake_each_episode
        score = keeper.score if keeper else None
        renews = renews or next_stage != stage
        if not renews or (keeper and not keeper.ended):
            observation, whole = player.reset(self._seed(index, number + 1))
            self._write_first(index, observation)
            if not whole:
                return False, None
            score = keeper.final_score if keeper else None
        self._episodes[index] = number + 1, next_stage
        if renews:
            self._renew(index, number + 1, next_stage)
        return True, score

    def _renew(self, index: int, number: int, stage: int, carried: Any = None) -> None:
        recipe = self._recipe
        if old := self._players.get(index):
            carried = old.wrappers.now(statistics_only=True) if carried is None else carried
            old.close()
        make = functools.partial(recipe.maker.training, stage, recipe.gamma)
        made = number if recipe.maker.config.remake_each_episode else None
        player = Player(recipe.maker, make, derive_seed(recipe.seed, "make", index, str(made)))
        self._players[index], self._episodes[index] = player, (number, stage)
        player.wrappers.load(carried or {})
        self._write_first(index, player.reset(self._seed(index, number))[0])

    def _seed(self, index: int, number: int) -> int:
        return derive_seed(self._recipe.seed, "training", index, number)

    def replay(self, index: int, actions: EnvActions) -> tuple[float, np.ndarray] | None:
        """The summed reward and the observation that these actions give, if the episode lasts."""
        player, total, rows = self._players[index], 0.0, self.firsts
        for action in actions:
            observation, reward, terminated, truncated, _ = player.step(action)
            self._write_successor(index, observation)
            total, rows = total + as_reward(reward), self.successors
            if terminated or truncated:
                if self._end(index, self._episodes[index][1])[0]:
                    return None
                rows = self.firsts
        return total, rows[index]

    def ask(self, index: int, method: str, *arguments: Any) -> Any:
        """Call a method of one env's `Player`."""
        return getattr(self._players[index], method)(*arguments)

    def close(self) -> None:
        while self._players:
            self._players.popitem()[1].close()


def _fault(index: int, error: ValueError) -> Exception:
    reason = explained(error)
    return EnvFault(index, str(reason)) if reason else error
