"""Play whole episodes without exploring, on envs of their own."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from drl.envs.group import own_score
from drl.envs.make import EnvMaker
from drl.envs.seeds import derive_seed
from drl.errors import RunError
from drl.learning.networks import PolicyNetwork


def episode_seeds(seed: int, purpose: str, count: int) -> list[int]:
    return [derive_seed(seed, purpose, episode) for episode in range(count)]


def play_episodes(
    network: PolicyNetwork,
    greedy: Callable[[np.ndarray], np.ndarray],
    maker: EnvMaker,
    seeds: Sequence[int],
    width: int = 16,
) -> tuple[np.ndarray, np.ndarray]:
    """The return and length of one episode for each seed.

    `greedy` is the network's own, on arrays. Up to `width` episodes run side by side, and each
    is played to its end, so short ones are not favoured.
    """
    codec, width = network.observations, min(width, len(seeds))
    returns, lengths = [0.0] * len(seeds), [0] * len(seeds)
    rows, waiting = codec.empty(width), iter(range(len(seeds)))
    with contextlib.ExitStack() as stack:
        # One stack for each slot, so that an env that is replaced is let go at once.
        owners = [stack.enter_context(contextlib.ExitStack()) for _ in range(width)]
        envs = [owner.enter_context(maker.finite_task()) for owner in owners]
        playing: dict[int, int] = {}

        def begin_next(slot: int) -> None:
            if (episode := next(waiting, None)) is None:
                del playing[slot]
                return
            if maker.config.remake_each_episode and slot in playing:
                owners[slot].close()
                envs[slot] = owners[slot].enter_context(maker.finite_task())
            playing[slot] = episode
            codec.write(rows, slot, envs[slot].reset(seed=seeds[episode])[0])

        for slot in range(width):
            begin_next(slot)
        while playing:
            actions = network.actions.decode(greedy(rows))
            for slot, episode in list(playing.items()):
                observation, reward, terminated, truncated, _ = envs[slot].step(actions[slot])
                codec.write(rows, slot, observation)
                returns[episode] += float(reward)
                lengths[episode] += 1
                if terminated or truncated:
                    if (score := own_score(envs[slot])) is not None:
                        returns[episode] = score
                    begin_next(slot)
    if not np.isfinite(returns).all():
        raise RunError("The env's reward is not finite in an evaluation episode.")
    return np.array(returns), np.array(lengths)


def solved_return(maker: EnvMaker) -> float | None:
    if maker.config.solved_return is not None:
        return maker.config.solved_return
    with maker.task() as env:
        spec = env.unwrapped.spec
    return spec.reward_threshold if spec else None
