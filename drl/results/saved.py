"""A run's policy together with the env that it was trained on."""

from typing import Any

import numpy as np
from gymnasium import spaces

from drl.config import EnvConfig
from drl.envs.inspection import inspect_spaces
from drl.envs.make import EnvFactory, EnvMaker
from drl.errors import ConfigError
from drl.evaluation import Task, evaluation_width
from drl.imports import import_class, require_named_if_shipped
from drl.learning.networks import PolicyNetwork
from drl.policy import Policy, load_policy
from drl.results.settings import EpisodeSettings, RunSettings
from drl.run import folder
from drl.spaces import ObservationCodec, categories


def saved_policy(settings: RunSettings) -> Policy:
    network = import_class(settings.network, PolicyNetwork) if settings.network else None
    return load_policy(settings.run, network)


def saved_task(
    settings: EpisodeSettings, policy: Policy, factory: EnvFactory | None
) -> tuple[Task, int]:
    """And how many instances of it may be open at once."""
    run = folder.find_run(settings.run)
    saved = folder.read_config(run)
    require_named_if_shipped(run, {"env": saved["env"]}, [settings.imports])
    config = EnvConfig.parse(saved["env"], "env.")
    if config.id is None and factory is None:
        raise ConfigError("A function made this run's env. Pass it again, from Python, as env=.")
    changed: dict[str, Any] = {
        "kwargs": {**config.kwargs, **settings.env_kwargs},
        "shaping": None,
        "curriculum": [],
    }
    maker = EnvMaker(config.model_copy(update=changed), factory)
    observations, actions = inspect_spaces(maker, gamma=1.0)
    if _form(observations) != _form(policy.network.observations) or not _same_actions(
        actions.space, policy.action_space
    ):
        raise ConfigError(
            f"The policy maps {policy.observation_space} to {policy.action_space}, but this"
            f" env has {observations.space} and {actions.space}."
        )
    longest = (folder.read_summary(run) or {}).get("longest_episode", 0)
    width = 1 if maker.is_one_instance else evaluation_width(saved["num_envs"])
    return Task(maker, policy.wrappers["state"], longest), width


def _form(codec: ObservationCodec) -> list[Any]:
    """Bounds and dtypes may differ, as long as each value is read as it was."""
    return [
        (
            p.path,
            p.shape,
            p.in_bytes,
            np.array(categories(p.space)).tolist() if p.kind == "categories" else p.kind,
        )
        for p in codec.parts
    ]


def _same_actions(a: Any, b: Any) -> bool:
    if isinstance(a, spaces.Discrete) and isinstance(b, spaces.Discrete):
        return bool((a.n, a.start) == (b.n, b.start))
    return bool(a == b)
