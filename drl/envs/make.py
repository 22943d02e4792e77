"""From an env's config to the env itself."""

import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

from drl.config import EnvConfig
from drl.envs.wrappers import OwnScore, PotentialShaping
from drl.errors import ConfigError
from drl.imports import import_class, import_module

Env = gym.Env[Any, Any]
EnvFactory = Callable[..., Env]


class EnvMaker:
    def __init__(self, config: EnvConfig, factory: EnvFactory | None = None) -> None:
        if factory is None and not config.id:
            raise ConfigError("env.id is required, as in: env=gym env.id=CartPole-v1")
        self.config, self._factory = config, factory

    def task(self, **kwargs: Any) -> Env:
        """The env as it is evaluated: the final task, unshaped."""
        kwargs = {**self.config.kwargs, **kwargs}
        env = self._factory(**kwargs) if self._factory else self._registered(kwargs)
        if not isinstance(env, gym.Env):
            raise ConfigError(f"The env function should return a gymnasium.Env, not {env!r}.")
        if self.config.wrappers or self.config.shaping:
            env = OwnScore(env)
        for wrapper in self.config.wrappers:
            env = _construct(import_class(wrapper.target, gym.Wrapper), env, **wrapper.kwargs)
        return env

    def finite_task(self, **kwargs: Any) -> Env:
        """A greedy policy could play for ever, so an env without a time limit is given one."""
        env = self.task(**kwargs)
        if any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers(env)):
            return env
        return gym.wrappers.TimeLimit(env, self.config.eval_max_steps)

    def training(self, stage: int, gamma: float) -> Env:
        curriculum, shaping = self.config.curriculum, self.config.shaping
        env = self.task(**(curriculum[stage].kwargs if stage < len(curriculum) else {}))
        if shaping:
            shaper = import_class(shaping.target, PotentialShaping)
            env = _construct(shaper, env, gamma, **shaping.kwargs)
        return env

    def _registered(self, kwargs: dict[str, Any]) -> Env:
        module, _, name = str(self.config.id).rpartition(":")
        if module:
            import_module(module)
        # The checker costs time on every step; `Envs` checks what training depends on.
        return _construct(gym.make, name, **{"disable_env_checker": True, **kwargs})


def layers(env: Env) -> Iterator[Env]:
    """The wrappers from the outside in, then the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def _construct(constructor: Callable[..., Env], /, *args: Any, **kwargs: Any) -> Env:
    """An id or argument that Gymnasium refuses is bad input; users' code keeps its traceback."""
    try:
        return constructor(*args, **kwargs)
    except Exception as error:
        cause: BaseException = error
        while cause.__context__ and not isinstance(cause, gym.error.Error):
            cause = cause.__context__
        frames = [Path(frame.filename) for frame in traceback.extract_tb(cause.__traceback__)]
        libraries = (Path(gym.__file__).parent, Path(__file__).parent)
        if not all(any(frame.is_relative_to(root) for root in libraries) for frame in frames):
            raise
        what = args[0] if constructor is gym.make else constructor.__name__
        raise ConfigError(f"Cannot make {what}: {cause or type(cause).__name__}") from None
