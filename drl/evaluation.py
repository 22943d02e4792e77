"""Play whole episodes without exploring, on envs of their own."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from drl.envs.make import EnvMaker
from drl.envs.player import Player, explained
from drl.envs.score import as_reward
from drl.envs.seeds import derive_seed
from drl.envs.wrapper_state import State
from drl.errors import RunError
from drl.learning.networks import PolicyNetwork

_PATIENCE, _LONGEST_PROBE = 10_000, 200_000


class Scores(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    cut: int
    """How many of the episodes had not ended, so that their returns are only partial."""


@dataclass
class Task:
    """The env as a policy is scored on it."""

    maker: EnvMaker
    wrapper_state: State = field(default_factory=dict)
    """From training. Each episode starts from it."""
    longest_known: int = 0
    """The length of the longest training episode."""

    def player(self, seed: int, **kwargs: Any) -> Player:
        return Player(self.maker, functools.partial(self.maker.task, **kwargs), seed)

    def begin(self, player: Player, seed: int) -> Any:
        player.wrappers.load(self.wrapper_state, frozen=True)
        return player.reset(seed)[0]

    @property
    def patience(self) -> int:
        """Where an episode with no time limit is cut, unless the env proves to end later."""
        return self.maker.config.eval_max_steps or max(_PATIENCE, 2 * self.longest_known)


def episode_seeds(seed: int, purpose: str, count: int) -> list[int]:
    return [derive_seed(seed, purpose, episode) for episode in range(count)]


def evaluation_width(num_envs: int) -> int:
    """A run with one env may have an env of which only one can be open."""
    return 1 if num_envs == 1 else 16


def play_episodes(
    network: PolicyNetwork,
    greedy: Callable[[np.ndarray], np.ndarray],
    task: Task,
    seeds: Sequence[int],
    width: int = 16,
) -> Scores:
    """One episode for each seed.

    `greedy` is the network's own, on arrays. Up to `width` episodes run side by side, and each
    is played to its end, so short ones are not favoured.
    """
    play = functools.partial(_play, network, greedy, task)
    results = play(seeds, width, task.patience)
    cut = [episode for episode, (_, _, whole) in enumerate(results) if not whole]
    limit = max(_LONGEST_PROBE, task.patience)
    # A greedy policy may go round for ever. One episode shows whether these are merely long.
    if (
        cut
        and not task.maker.config.eval_max_steps
        and (probe := play([seeds[cut[0]]], 1, limit))[0][2]
    ):
        longer = probe + play([seeds[episode] for episode in cut[1:]], width, limit)
        for episode, result in zip(cut, longer, strict=True):
            results[episode] = result
    returns, lengths, whole = map(np.array, zip(*results, strict=True))
    if not np.isfinite(returns).all():
        raise RunError(f"{task.maker.label}'s reward is not finite in an evaluation episode.")
    return Scores(returns, lengths, int(np.count_nonzero(~whole)))


def _play(
    network: PolicyNetwork,
    greedy: Callable[[np.ndarray], np.ndarray],
    task: Task,
    seeds: Sequence[int],
    width: int,
    limit: int,
) -> list[tuple[float, int, bool]]:
    """The return and length of each episode, and whether it ended."""
    codec, width = network.observations, min(width, len(seeds))
    results: list[Any] = [None] * len(seeds)
    rows, waiting = np.zeros_like(codec.empty(width)), iter(enumerate(seeds))
    write, floats = codec.writer(rows), codec.floats(rows)

    def slot(row: int) -> Iterator[None]:
        """Takes episodes until none is left, and yields whenever it needs an action."""
        player, length = None, 0
        try:
            for episode, seed in waiting:
                player = player or task.player(seed)
                write(row, task.begin(player, seed))
                step, keeper, total, length = player.step, player.keeper, 0.0, 0
                whole, last = False, math.inf if player.is_limited else limit
                while not whole and length < last:
                    yield
                    observation, reward, terminated, truncated, _ = step(actions[row])
                    total += reward if isinstance(reward, float) else as_reward(reward)
                    length += 1
                    if terminated or truncated:
                        observation, own = player.end_or_go_on(seed)
                        whole = observation is None
                    if not whole:
                        write(row, observation)
                if keeper:
                    total = own if whole and own is not None else keeper.score
                results[episode] = float(total), length, whole
                if (
                    (keeper and not keeper.ended)
                    or not whole
                    or task.maker.config.remake_each_episode
                ):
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
        while slots := [each for each in slots if next(each, True) is None]:
            if not np.isfinite(floats).all():
                raise RunError(f"{task.maker.label}'s observation is not finite in evaluation.")
            actions = network.actions.decode(greedy(rows))
    return results


def wrappers_that_matter(task: Task, network: PolicyNetwork, handled: str | None) -> list[str]:
    """Those without whose training state an episode would start differently, besides `handled`."""
    if not (others := [name for name in task.wrapper_state if name != handled]):
        return []
    rows = network.observations.empty(2)
    blank = {name: state for name, state in task.wrapper_state.items() if name == handled}
    for row, variant in enumerate((task, Task(task.maker, blank))):
        with contextlib.closing(variant.player(0)) as player:
            network.observations.writer(rows)(row, variant.begin(player, 0))
    return [] if np.array_equal(*rows) else others


def solved_return(maker: EnvMaker) -> float | None:
    if maker.config.solved_return is not None:
        return maker.config.solved_return
    with contextlib.closing(Task(maker).player(0)) as player:
        spec = player.env.unwrapped.spec
    return spec.reward_threshold if spec else None
