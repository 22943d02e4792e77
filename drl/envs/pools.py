"""EnvPool, whose envs are stepped in C++."""

import warnings
from typing import Any

from drl.errors import ConfigError
from drl.extras import require_extra


def make_pool(env_id: str, count: int, threads: int, kwargs: dict[str, Any]) -> Any:
    require_extra("envpool", "envpool")
    import envpool

    if env_id not in envpool.list_all_envs():
        raise ConfigError(f"env.envpool=true, but EnvPool has no {env_id}.")
    try:
        pool = envpool.make_gymnasium(env_id, num_envs=count, num_threads=threads, **kwargs)
    except TypeError as error:
        raise ConfigError(f"EnvPool cannot make {env_id}: {error}") from None
    return _with_spaces_made(pool)


def is_pool(env: Any) -> bool:
    return any(kind.__module__.startswith("envpool.") for kind in type(env).__mro__)


def reseeded(env: Any, seed: int) -> Any:
    """A pool takes a seed only as it is made, so evaluation would repeat training's episodes."""
    if not is_pool(pool := env.unwrapped):
        return env
    if pool.is_async:
        raise ConfigError("A pool should step all its envs at once: leave out its batch_size.")
    new = _with_spaces_made(type(pool)(type(pool.spec)(pool.spec.config._replace(seed=seed))))
    vars(new).update(vars(pool) | vars(new))
    if env is pool:
        return new
    innermost = env
    while innermost.env is not pool:
        innermost = innermost.env
    innermost.env = new
    return env


def _with_spaces_made(pool: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # About the dtype of EnvPool's own bounds.
        _ = pool.observation_space, pool.action_space
    return pool
