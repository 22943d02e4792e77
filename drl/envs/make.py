"""From an env's config to the env itself."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from drl.config import EnvConfig
from drl.envs.pools import make_pool
from drl.envs.registry import construct, make_registered, require_id
from drl.envs.wrapper_state import WrapperState, layers
from drl.envs.wrappers import Env, PotentialShaping
from drl.errors import ConfigError
from drl.imports import import_class

AnyEnv = Env | gym.vector.VectorEnv
EnvFactory = Callable[..., AnyEnv]


class Lent:
    """An env instance of the caller's, as a function. It is never closed here."""

    def __init__(self, env: AnyEnv, copies: bool = False) -> None:
        self.env, self.copies = env, copies

    def __call__(self, **kwargs: Any) -> AnyEnv:
        if kwargs and kwargs != {"render_mode": self.env.render_mode}:
            raise ConfigError(f"An env that is already made cannot be given {kwargs}. {_ADVICE}")
        if not self.copies:
            return self.env
        try:
            if isinstance(self.env.unwrapped, gym.utils.EzPickle):
                raise TypeError("a copy would be made anew from its constructor's arguments")
            return copy.deepcopy(self.env)
        except TypeError as error:
            raise ConfigError(
                f"num_envs needs copies of this env, but {error}. {_ADVICE}"
            ) from None


_ADVICE = "Pass a function that makes the env."


class EnvMaker:
    def __init__(self, config: EnvConfig, factory: EnvFactory | None = None) -> None:
        if factory is None:
            require_id(config)
        self.config, self._factory = config, factory
        self.is_registered = factory is None
        self.label = config.id or "The env"
        """Names the env in messages."""
        self.identity = ""
        """Tells apart the envs that functions make."""
        self.is_one_instance = False
        """The function returns the same env each time."""
        self.batch_size = 0
        """If the function makes a vector env, the number of envs in it."""
        self.registered_threshold: float | None = None
        self.global_generators: set[str] | None = None
        """Those that the env may draw from, once it has been looked at."""
        self.goal_methods: set[str] = set()
        """Which of a goal-conditioned env's it has."""
        self._own_depth = -1
        self._reused: tuple[AnyEnv, WrapperState] | None = None
        if config.envpool:
            self._require_plain(
                "env.envpool=true", {"wrappers": config.wrappers, "suite": config.suite}
            )
            if factory:
                raise ConfigError("env.envpool=true needs an env.id, not a function.")

    def task(self, **kwargs: Any) -> Any:
        """The env as it is evaluated: the final task, unshaped."""
        return self._make({**self.config.eval_kwargs, **kwargs})

    def pool(self, count: int, threads: int) -> Any:
        return make_pool(str(self.config.id), count, threads, self.config.kwargs)

    def wrappers_of(self, env: AnyEnv) -> WrapperState:
        """An instance that is used again keeps its note of what its wrappers held at first."""
        if self._reused and self._reused[0] is env:
            return self._reused[1]
        wrappers = WrapperState(env)
        self._reused = (env, wrappers) if self.is_one_instance else None
        return wrappers

    def release(self, env: AnyEnv) -> None:
        if self._reused:
            self._reused[1].thaw()
        if not isinstance(self._factory, Lent) or self._factory.copies:
            env.close()

    def _make(self, changes: dict[str, Any]) -> Any:
        kwargs = {**self.config.kwargs, **changes}
        env = self._factory(**kwargs) if self._factory else make_registered(self.config, kwargs)
        if not isinstance(env, gym.Env | gym.vector.VectorEnv):
            raise ConfigError(
                f"The env function should return a gymnasium.Env or VectorEnv, not {env!r}."
            )
        spec, is_batch = env.unwrapped.spec, isinstance(env, gym.vector.VectorEnv)
        self.registered_threshold = getattr(spec, "reward_threshold", None)
        if is_batch:
            self.batch_size = env.num_envs  # type: ignore[union-attr]
            self._require_plain("A vector env")
        if self._factory and not self.identity:
            self.label = getattr(spec, "id", type(env.unwrapped).__name__)
            self.identity = f"{env} {getattr(spec, 'kwargs', '')} {env.observation_space}"
        if self.config.own_return == "as_made":
            self._own_depth = -len(list(layers(env)))
        for wrapper in self.config.wrappers:
            kind = import_class(
                wrapper.target, gym.vector.VectorWrapper if is_batch else gym.Wrapper
            )
            env = construct(kind, env, **wrapper.kwargs)
        return env

    def _require_plain(self, what: str, also: dict[str, Any] | None = None) -> None:
        keys = ("shaping", "curriculum", "remake_each_episode")
        for key, value in ({key: getattr(self.config, key) for key in keys} | (also or {})).items():
            if value:
                raise ConfigError(f"{what} cannot have env.{key}, which needs separate instances.")

    @property
    def is_stock(self) -> bool:
        """Whether it is one of Gymnasium's own, with no wrapper of the user's."""
        spec = gym.registry.get(self.config.id or "") if self.is_registered else None
        return bool(
            spec and str(spec.entry_point).startswith("gymnasium.") and not self.config.wrappers
        )

    def scored_layer(self, env: AnyEnv) -> Any:
        """The one whose rewards and episodes count as the env's own."""
        return list(layers(env))[self._own_depth]

    def training(self, stage: int, gamma: float) -> Any:
        curriculum, shaping = self.config.curriculum, self.config.shaping
        env = self._make(curriculum[stage].kwargs if stage < len(curriculum) else {})
        if shaping:
            shaper = import_class(shaping.target, PotentialShaping)
            env = construct(shaper, env, gamma, **shaping.kwargs)
        return env
