"""From an id to its env, with Gymnasium's refusals as messages."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from drl.config import EnvConfig
from drl.envs import suites
from drl.envs.wrappers import Env
from drl.errors import ConfigError, DrlError
from drl.imports import import_module


def require_id(config: EnvConfig) -> str:
    if not config.id:
        raise ConfigError("env.id is required, as in: env=gym env.id=CartPole-v1")
    return config.id


def make_registered(config: EnvConfig, kwargs: dict[str, Any]) -> Env:
    module, _, name = require_id(config).rpartition(":")
    if module:
        import_module(module)
    suites.register(name)
    # The checker costs time on every step; `Envs` checks what training depends on.
    kwargs = {"disable_env_checker": True, **kwargs}
    return construct(suites.MAKERS[config.suite] if config.suite else gym.make, name, **kwargs)


def construct(constructor: Callable[..., Env], /, *args: Any, **kwargs: Any) -> Env:
    """An id or argument that Gymnasium refuses is bad input; users' code keeps its traceback."""
    try:
        return constructor(*args, **kwargs)
    except DrlError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__context__ and not isinstance(cause, gym.error.Error):
            cause = cause.__context__
        frames = [Path(frame.filename) for frame in traceback.extract_tb(cause.__traceback__)]
        libraries = (Path(gym.__file__).parent, Path(__file__).parent)
        if not all(any(frame.is_relative_to(root) for root in libraries) for frame in frames):
            raise
        what = args[0] if isinstance(args[0], str) else constructor.__name__
        raise ConfigError(f"Cannot make {what}: {cause or type(cause).__name__}") from None
