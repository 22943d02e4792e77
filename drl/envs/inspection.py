"""A first look at an env, so that a mistake in it shows before anything is written."""

import contextlib
import functools

from drl.envs import randomness
from drl.envs.make import EnvMaker
from drl.envs.player import Player, explained
from drl.errors import ConfigError
from drl.spaces import ActionCodec, ObservationCodec


def inspect_spaces(maker: EnvMaker, gamma: float) -> tuple[ObservationCodec, ActionCodec]:
    """Makes every stage of a curriculum once, and the task twice."""
    stages, players = len(maker.config.curriculum), []
    for stage in (*range(stages), stages, stages):
        make = functools.partial(maker.training, stage, gamma)
        with contextlib.closing(Player(maker, make, 0)) as player:
            env, images = player.env, maker.config.images
            codecs = ObservationCodec(env.observation_space, images), ActionCodec(env.action_space)
            _reset_once(maker, player, codecs[0])
        players.append(player)
        if maker.is_registered and stage == stages:  # Gymnasium makes a new one each time.
            break
    maker.is_one_instance = len({id(player.env.unwrapped) for player in players}) < len(players)
    found = [(player.env.observation_space, player.env.action_space) for player in players]
    if any(spaces != found[-1] for spaces in found):
        raise ConfigError(f"The env's spaces differ between instances or stages: {found}")
    return codecs


def _reset_once(maker: EnvMaker, player: Player, codec: ObservationCodec) -> None:
    def reset() -> None:
        codec.writer(codec.empty(1))(0, player.reset(0)[0])

    try:
        with randomness.seeded(0):
            drawn = randomness.drawn_from(reset)
    except ValueError as error:
        if not (reason := explained(error)):
            raise
        raise ConfigError(f"{maker.label}, at its first reset: {reason}.") from None
    maker.global_generators = drawn | (maker.global_generators or set())
