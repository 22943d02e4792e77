"""Step envs under a policy until each seed's episode has ended.

Both ways fill in `results`. Given a `render_mode`, they play one episode at a time and yield what
is rendered at each step; otherwise they yield nothing.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from drl.envs import metrics
from drl.envs.group import EnvFault
from drl.envs.player import explained
from drl.envs.score import as_reward
from drl.envs.seeds import derive_seed
from drl.errors import RunError
from drl.evaluation.task import Result, Task
from drl.learning.chooser import Chooser


def on_instances(
    choose: Chooser,
    task: Task,
    seeds: Sequence[int],
    width: int,
    limit: int,
    results: dict[int, Result],
    **rendering: str,
) -> Iterator[Any]:
    """Up to `width` episodes run side by side."""
    network, config, width = choose.network, task.maker.config, min(width, len(seeds))
    codec, waiting = network.observations, iter(enumerate(seeds))
    rows, rngs = codec.empty(width), [None] * width
    write, masks, frames = codec.writer(rows), codec.mask(rows), []

    def slot(row: int) -> Iterator[None]:
        """Takes episodes until none is left, and yields whenever it needs an action."""
        player, length = None, 0
        try:
            for episode, seed in waiting:
                player = player or task.player(seed, **rendering)
                observation, info = task.begin(player, seed), player.first_info
                codec.memory(rows)[row], rngs[row] = 0.0, _rng(choose, seed)
                step, keeper, total, length = player.step, player.keeper, 0.0, 0
                whole, last = False, math.inf if player.is_limited else limit
                while not whole and length < last:
                    write(row, observation)
                    if masks is not None:
                        masks[row] = player.legal(info)
                    if rendering:
                        frames.append(_render(player.env))
                    yield
                    observation, reward, terminated, truncated, info = step(actions[row])
                    total += reward if isinstance(reward, float) else as_reward(reward)
                    length += 1
                    if terminated or truncated:
                        frames.extend([_render(player.env)] if rendering else [])
                        found = metrics.record(info, config.metrics)
                        observation, own = player.end_or_go_on(seed)
                        whole, info = observation is None, player.first_info
                        codec.memory(rows)[row] = 0.0  # As in training.
                if keeper:
                    total = own if whole and own is not None else keeper.score
                results[episode] = Result(float(total), length, whole, found if whole else {})
                if (keeper and not keeper.ended) or not whole or config.remake_each_episode:
                    player = player.close()  # type: ignore[func-returns-value]
        except ValueError as error:
            if not (reason := explained(error)):
                raise
            where = f"at step {length} of an evaluation episode"
            raise RunError(f"{task.maker.label}, {where}: {reason}.") from None
        finally:
            if player:
                player.close()

    with contextlib.ExitStack() as stack:
        slots: Any = [stack.enter_context(contextlib.closing(slot(row))) for row in range(width)]  # type: ignore[type-var]
        while slots or frames:
            slots = [each for each in slots if next(each, True) is None]
            while frames:
                yield frames.pop(0)
            if slots:
                actions = network.actions.decode(choose(_finite(rows, choose, task), rngs))


def on_batch(
    choose: Chooser,
    task: Task,
    seeds: Sequence[int],
    width: int,
    limit: int,
    results: dict[int, Result],
    **rendering: str,
) -> Iterator[Any]:
    """In each round, every env of a vector env plays one episode."""
    codec, count = choose.network.observations, task.maker.batch_size
    each_round = 1 if rendering else count
    with contextlib.closing(task.batch(codec, seeds[0], **rendering)) as group:
        for first in range(0, len(seeds), each_round):
            own = seeds[first : first + each_round]
            spare = [derive_seed(own[0], "spare", index) for index in range(len(own), count)]
            group.start_from(dict(enumerate([*own, *spare])))
            rows, rngs = group.firsts.copy(), [_rng(choose, seed) for seed in [*own, *spare]]
            playing, length = set(range(len(own))), 0
            while playing and length < limit:
                if rendering and (shown := _render(group.env)) is not None:
                    yield shown[0]
                actions = choose(_finite(rows, choose, task), rngs)
                try:
                    _, endings = group.step(choose.network.actions.decode_batch(actions))
                except EnvFault as fault:
                    raise RunError(f"{task.maker.label}, in evaluation: {fault.args[1]}.") from None
                codec.memory(group.successors)[:] = codec.memory(rows)
                rows, length = group.successors.copy(), length + 1
                for index, *_, score, found in endings:
                    rows[index] = group.firsts[index]
                    if index in playing:
                        playing.remove(index)
                        results[first + index] = Result(score or 0.0, length, True, found)
            for index in playing:
                results[first + index] = Result(float(group.scores[index]), length, False, {})


def _rng(choose: Chooser, seed: int) -> Any:
    """An episode's own, so that which others run beside it changes nothing."""
    return np.random.default_rng(derive_seed(seed, "sampling")) if choose.samples else None


def _render(env: Any) -> Any:
    return env.render() if env.render_mode != "human" else None


def _finite(rows: np.ndarray, choose: Chooser, task: Task) -> np.ndarray:
    if not np.isfinite(choose.network.observations.floats(rows)).all():
        raise RunError(f"{task.maker.label}'s observation is not finite in evaluation.")
    return rows
