"""The env as a policy is scored on it."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from drl.envs.group import Recipe
from drl.envs.make import EnvMaker
from drl.envs.metrics import Record
from drl.envs.player import Player
from drl.envs.vector import VectorGroup
from drl.envs.wrapper_state import State
from drl.spaces import ObservationCodec

_PATIENCE = 10_000


class Result(NamedTuple):
    score: float
    length: int
    ended: bool
    metrics: Record


@dataclass
class Task:
    maker: EnvMaker
    wrapper_state: State = field(default_factory=dict)
    """From training. Each episode starts from it."""
    longest_known: int = 0
    """The length of the longest training episode."""
    known_metrics: Sequence[str] = ()
    """The keys of `info` that training episodes have had."""

    @property
    def patience(self) -> int:
        """Where an episode with no time limit is cut, unless the env proves to end later."""
        return self.maker.config.eval_max_steps or max(_PATIENCE, 2 * self.longest_known)

    def player(self, seed: int, **kwargs: Any) -> Player:
        return Player(self.maker, functools.partial(self.maker.task, **kwargs), seed)

    def begin(self, player: Player, seed: int) -> Any:
        player.wrappers.load(self.wrapper_state, frozen=True)
        return player.reset(seed)[0]

    def batch(self, codec: ObservationCodec, seed: int, **kwargs: Any) -> VectorGroup:
        """Where the env is a vector env."""
        make = functools.partial(self.maker.task, **kwargs)
        group = VectorGroup(Recipe(self.maker, codec, 1.0, seed), make, self.maker.batch_size)
        group.open(seed, self.wrapper_state, frozen=True)
        return group

    @contextlib.contextmanager
    def instance(self, **kwargs: Any) -> Iterator[Any]:
        """An env to look at, not to play."""
        env = self.maker.task(**kwargs)
        try:
            yield env
        finally:
            self.maker.release(env)
