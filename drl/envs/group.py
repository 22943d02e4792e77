"""Env instances in one process: stepping them, and putting one back in mid-episode."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from drl.envs import masks, metrics
from drl.envs.make import EnvMaker
from drl.envs.player import Player, explained
from drl.envs.score import as_reward
from drl.envs.seeds import derive_seed
from drl.errors import RunError
from drl.spaces import EnvActions, ObservationCodec

# Plain tuples, since these cross between processes on every step.
Start = tuple[int, int, int]
"""Env, the episode's number, curriculum stage."""
Ending = tuple[int, bool, bool, bool, float | None, metrics.Record]
"""Env, terminated, truncated, whether the env's own episode ended too, its own return if a wrapper
may have changed the rewards, and what its `info` said."""


class EnvFault(RunError):
    """Its arguments are the env's index, if it has one, and what it did wrong."""


@dataclass(frozen=True)
class Recipe:
    maker: EnvMaker
    codec: ObservationCodec
    gamma: float
    seed: int
    watches_for_masks: bool = False
    """The first reset gave none, and one that came later should not be ignored."""


class Group:
    """Holds the envs that it is asked to start, which are first started in order."""

    def __init__(self, recipe: Recipe, rows: np.ndarray) -> None:
        self.successors, self.firsts = rows
        """Packed observations by env: the latest that a step gave, and that a reset gave."""
        self._recipe = recipe
        self._write_successor, self._write_first = map(recipe.codec.writer, rows)
        self._successor_masks, self._first_masks = map(recipe.codec.mask, rows)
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
        write, legal, rewards, endings = self._write_successor, self._successor_masks, [], []
        try:
            for position, (index, player) in enumerate(self._players.items()):
                observation, reward, terminated, truncated, info = player.step(actions[position])
                write(index, observation)
                if legal is not None:
                    legal[index] = player.legal(info, terminated, truncated)
                rewards.append(float(reward) if isinstance(reward, float) else as_reward(reward))
                if terminated or truncated:
                    if self._recipe.watches_for_masks:
                        masks.require_none_overlooked(info)
                    found = metrics.record(info, self._recipe.maker.config.metrics)
                    ends = bool(terminated), bool(truncated), *self._end(index, stage)
                    endings.append((index, *ends, found))
        except ValueError as error:
            raise _fault(index, error) from error.__cause__
        return rewards, endings

    def _end(self, index: int, next_stage: int) -> tuple[bool, float | None]:
        player, (number, stage) = self._players[index], self._episodes[index]
        keeper, renews = player.keeper, self._recipe.maker.config.remake_each_episode
        score = keeper.score if keeper else None
        renews = renews or next_stage != stage
        if not renews or (keeper and not keeper.ended):
            if not self._reset(index, number + 1):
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
        self._reset(index, number)

    def _reset(self, index: int, number: int) -> bool:
        """Returns whether that began a new episode of the env itself."""
        player = self._players[index]
        observation, whole = player.reset(derive_seed(self._recipe.seed, "training", index, number))
        self._write_first(index, observation)
        if self._first_masks is not None:
            self._first_masks[index] = player.legal(player.first_info)
        return whole

    def replay(self, index: int, actions: np.ndarray) -> tuple[float, np.ndarray] | None:
        """The summed reward and the row that an agent's actions give, if the episode lasts."""
        player, total, rows = self._players[index], 0.0, self.firsts
        for action in actions[:, None]:
            mask = self._recipe.codec.mask(rows[index, None])
            if mask is not None and not player.actions.are_legal(action, mask)[0]:
                return None
            step = player.step(player.actions.decode(action)[0])
            observation, reward, terminated, truncated, info = step
            self._write_successor(index, observation)
            if self._successor_masks is not None:
                self._successor_masks[index] = player.legal(info, terminated, truncated)
            total, rows = total + as_reward(reward), self.successors
            if terminated or truncated:
                if self._end(index, self._episodes[index][1])[0]:
                    return None
                rows = self.firsts
        return total, rows[index]

    def learnt_by_wrappers(self) -> dict[str, Any]:
        return self.ask(0, "learnt_by_wrappers")

    def states(self) -> list[dict[str, Any]]:
        return [self.ask(index, "state") for index in range(len(self.firsts))]

    def ask(self, index: int, method: str, *arguments: Any) -> Any:
        """Call a method of one env's `Player`."""
        return getattr(self._players[index], method)(*arguments)

    def close(self) -> None:
        while self._players:
            self._players.popitem()[1].close()


def _fault(index: int, error: ValueError) -> Exception:
    reason = explained(error)
    return EnvFault(index, str(reason)) if reason else error
