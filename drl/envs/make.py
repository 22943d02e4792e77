"""From an env's config to the env itself."""

import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

from drl.config import EnvConfig
from drl.envs.wrappers import PotentialShaping
from drl.errors import ConfigError
from drl.imports import import_class, import_module

Env = gym.Env[Any, Any]
EnvFactory = Callable[..., Env]


class EnvMaker:
    def __init__(self, config: EnvConfig, factory: EnvFactory | None = None) -> None:
        if factory is None and not config.id:
            raise ConfigError("env.id is required, as in: env=gym env.id=CartPole-v1")
        self.config, self._factory = config, factory
        self.is_registered = factory is None
        self.label = config.id or "The env"
        """Names the env in messages."""
        self.identity = ""
        """Tells apart the envs that functions make."""
        self.is_one_instance = False
        """The function returns the same env each time."""
        self.global_generators: set[str] | None = None
        """Those that the env may draw from, once it has been looked at."""
        self._own_depth = -1

    def task(self, **kwargs: Any) -> Env:
        """The env as it is evaluated: the final task, unshaped."""
        kwargs = {**self.config.kwargs, **kwargs}
        env = self._factory(**kwargs) if self._factory else self._registered(kwargs)
        if not isinstance(env, gym.Env):
            raise ConfigError(f"The env function should return a gymnasium.Env, not {env!r}.")
        if self._factory and not self.identity:
            spec = env.unwrapped.spec
            self.label = spec.id if spec else type(env.unwrapped).__name__
            self.identity = f"{env} {spec.kwargs if spec else ''} {env.observation_space}"
        if self.config.own_return == "as_made":
            self._own_depth = -len(list(layers(env)))
        for wrapper in self.config.wrappers:
            env = _construct(import_class(wrapper.target, gym.Wrapper), env, **wrapper.kwargs)
        return env

    @property
    def is_stock(self) -> bool:
        """Whether it is one of Gymnasium's own, with no wrapper of the user's."""
        spec = gym.registry.get(self.config.id or "") if self.is_registered else None
        return bool(
            spec and str(spec.entry_point).startswith("gymnasium.") and not self.config.wrappers
        )

    def scored_layer(self, env: Env) -> Env:
        """The one whose rewards and episodes count as the env's own."""
        return list(layers(env))[self._own_depth]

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
