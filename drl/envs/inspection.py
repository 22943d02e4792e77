"""A first look at an env, so that a mistake in it shows before anything is written."""

import contextlib
import functools
from typing import Any, NamedTuple

import gymnasium as gym

from drl.envs import masks, randomness
from drl.envs.make import EnvMaker
from drl.envs.player import Player, explained
from drl.envs.vector import OF_SINGLE_ENVS, info_of, mask_method
from drl.envs.wrapper_state import STATISTICS, layers
from drl.errors import ConfigError
from drl.spaces import ActionCodec, ObservationCodec

_GOAL_METHODS = ("compute_reward", "compute_terminated")


class Findings(NamedTuple):
    observations: ObservationCodec
    actions: ActionCodec
    gives_masks: bool
    wants_masks: bool
    """Whether those, if it gives any, are to be obeyed."""


def inspect(maker: EnvMaker, gamma: float) -> Findings:
    """Makes every stage of a curriculum, the task that follows them, and that of evaluation."""
    config, stages = maker.config, len(maker.config.curriculum)
    makes: list[Any] = [
        functools.partial(maker.training, stage, gamma) for stage in range(stages + 1)
    ]
    if config.eval_kwargs or not maker.is_registered:  # A function may return one instance.
        makes.append(maker.task)
    envs, found = [], []
    for make in makes:
        with randomness.seeded(0):
            envs.append(env := make())
        found.append(_look_at_batch(maker, env) if maker.batch_size else _look_at(maker, env))
    maker.is_one_instance = len({id(env.unwrapped) for env in envs}) < len(envs)
    task = found[stages]
    if config.envpool:
        with contextlib.closing(maker.pool(1, 1)) as pool:
            found.append(task._replace(**_codecs(maker, pool)))
    for other in found:
        if not (
            other.observations.reads_like(task.observations) and other.actions.fits(task.actions)
        ):
            shown = [(each.observations.space, each.actions.space) for each in (task, other)]
            raise ConfigError(f"The env's spaces differ between instances or stages: {shown}")
    if config.masks is True and not task.gives_masks:
        raise ConfigError(
            f'env.masks=true, but {maker.label} has neither info["{masks.KEY}"] at its reset nor'
            f" {masks.METHOD}(), or has no discrete action."
        )
    return task


def _look_at(maker: EnvMaker, env: Any) -> Findings:
    with contextlib.closing(Player(maker, lambda: env, 0)) as player:
        findings = Findings(**_codecs(maker, env), gives_masks=False, wants_masks=False)
        write = findings.observations.writer(findings.observations.empty(1))
        try:
            with randomness.seeded(0):
                drawn = randomness.drawn_from(lambda: write(0, player.reset(0)[0]))
            maker.global_generators = drawn | (maker.global_generators or set())
            maker.goal_methods = set(filter(env.has_wrapper_attr, _GOAL_METHODS))
            has_method = env.has_wrapper_attr(masks.METHOD)
            findings = _with_masks(findings, maker, env, player.first_info, has_method)
            if findings.gives_masks and findings.wants_masks:
                player.legal(player.first_info)
        except ValueError as error:
            if not (reason := explained(error)):
                raise
            raise ConfigError(f"{maker.label}, at its first reset: {reason}.") from None
    return findings


def _look_at_batch(maker: EnvMaker, env: Any) -> Findings:
    try:
        findings = Findings(**_codecs(maker, env), gives_masks=False, wants_masks=False)
        _require_all_in_sight(maker, env.unwrapped)
        with randomness.seeded(0):
            info = info_of(env.reset()[1], 0)
        return _with_masks(findings, maker, env, info, mask_method(env) is not None)
    finally:
        maker.release(env)


def _codecs(maker: EnvMaker, env: Any) -> dict[str, Any]:
    prefix = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
    space, images = getattr(env, f"{prefix}observation_space"), maker.config.images
    if images.stacked == "auto" and any(_stacks(layer, space) for layer in layers(env)):
        images = images.model_copy(update={"stacked": True})
    observations = ObservationCodec(space, images)
    return {
        "observations": observations,
        "actions": ActionCodec(getattr(env, f"{prefix}action_space")),
    }


def _stacks(layer: Any, space: Any) -> bool:
    return (
        isinstance(layer, gym.wrappers.FrameStackObservation) and layer.observation_space == space
    )


def _with_masks(
    found: Findings, maker: EnvMaker, env: Any, info: Any, has_method: bool
) -> Findings:
    gives = bool(found.actions.mask_size) and (has_method or info.get(masks.KEY) is not None)
    wanted = maker.config.masks
    wanted = not masks.is_only_advice(env) if wanted == "auto" else wanted
    return found._replace(gives_masks=gives, wants_masks=wanted and bool(found.actions.mask_size))


def _require_all_in_sight(maker: EnvMaker, vector: Any) -> None:
    """Inside a vector env, a wrapper's statistics cannot be saved nor its rewards seen through."""
    if isinstance(vector, OF_SINGLE_ENVS):
        hidden = (*STATISTICS, *[gym.RewardWrapper] * (maker.config.own_return == "innermost"))
        with randomness.seeded(0), contextlib.closing(vector.env_fns[0]()) as one:
            for layer in filter(lambda layer: isinstance(layer, hidden), layers(one)):
                raise ConfigError(
                    f"Inside a vector env, {type(layer).__name__} would make scores or the saved"
                    " policy wrong. Pass a function that makes one env, with num_envs= and"
                    " workers=, or use its counterpart in gymnasium.wrappers.vector."
                )
