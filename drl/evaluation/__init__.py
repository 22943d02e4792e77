"""Play whole episodes without learning, on envs of their own."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from drl.envs import metrics
from drl.envs.make import EnvMaker
from drl.envs.seeds import derive_seed
from drl.errors import RunError
from drl.evaluation.episodes import on_batch, on_instances
from drl.evaluation.task import Result, Task
from drl.learning.chooser import Chooser
from drl.spaces import ObservationCodec

_LONGEST_PROBE = 200_000


class Scores(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    cut: int
    """How many of the episodes had not ended, so that their returns are only partial."""
    metrics: dict[str, float]
    """The means of what `info` said."""


def episode_seeds(seed: int, purpose: str, count: int) -> list[int]:
    return [derive_seed(seed, purpose, episode) for episode in range(count)]


def evaluation_width(num_envs: int) -> int:
    """A run with one env may have an env of which only one can be open."""
    return 1 if num_envs == 1 else 16


def play_episodes(choose: Chooser, task: Task, seeds: Sequence[int], width: int) -> list[Result]:
    """One episode for each seed. Each is played to its end, so short ones are not favoured."""

    def play(seeds: Sequence[int], limit: int) -> list[Result]:
        results: dict[int, Result] = {}
        for _ in _way(task)(choose, task, seeds, width, limit, results) if seeds else ():
            pass
        return [results[episode] for episode in range(len(seeds))]

    results, limit = play(seeds, task.patience), max(_LONGEST_PROBE, task.patience)
    cut = [episode for episode, result in enumerate(results) if not result.ended]
    if cut and not task.maker.config.eval_max_steps:
        # A greedy policy may go round for ever. One episode shows whether these are merely long.
        first, *others = [seeds[episode] for episode in cut]
        if (probe := play([first], limit))[0].ended:
            for episode, result in zip(cut, probe + play(others, limit), strict=True):
                results[episode] = result
    return results


def scored(results: Sequence[Result], task: Task) -> Scores:
    returns, lengths, ended, records = zip(*results, strict=True)
    if not np.isfinite(returns).all():
        raise RunError(f"{task.maker.label}'s reward is not finite in an evaluation episode.")
    means = metrics.means(records, task.known_metrics)
    return Scores(np.array(returns), np.array(lengths), ended.count(False), means)


def frames(choose: Chooser, task: Task, seeds: Sequence[int], mode: str) -> Iterator[Any]:
    return _way(task)(choose, task, seeds, 1, task.patience, {}, render_mode=mode)


def _way(task: Task) -> Any:
    return on_batch if task.maker.batch_size else on_instances


def wrappers_that_matter(task: Task, codec: ObservationCodec, handled: str | None) -> list[str]:
    """Those without whose training state an episode would start differently, besides `handled`."""
    if not (others := [name for name in task.wrapper_state if name != handled]):
        return []
    rows = codec.empty(2)
    blank = {name: state for name, state in task.wrapper_state.items() if name == handled}
    for row, variant in enumerate((task, Task(task.maker, blank))):
        if task.maker.batch_size:
            with contextlib.closing(variant.batch(codec, 0)) as group:
                group.start_from(dict.fromkeys(range(task.maker.batch_size), 0))
                rows[row] = group.firsts[0]
        else:
            with contextlib.closing(variant.player(0)) as player:
                codec.writer(rows)(row, variant.begin(player, 0))
    return [] if np.array_equal(*rows) else others


def solved_return(maker: EnvMaker) -> float | None:
    given = maker.config.solved_return
    return maker.registered_threshold if given is None else given
