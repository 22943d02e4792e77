"""What a Python caller may hand over in place of a name: a class, an env, or a function."""

import hashlib
import os
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym

from drl.agents import BUILT_IN
from drl.classes import name_of
from drl.envs.make import EnvFactory, Lent
from drl.settings import normalize_key


class Given(NamedTuple):
    settings: dict[str, Any]
    """Plain data, under the command line's keys."""
    factory: EnvFactory | None
    classes: dict[str, type]
    """By the names that `settings` has for them."""


def take_apart(values: Mapping[str, Any]) -> Given:
    given, classes = {normalize_key(key): value for key, value in values.items()}, {}

    def plain(value: Any) -> Any:
        if isinstance(value, type):
            classes[name_of(value)] = value
            return name_of(value)
        if type(value) is dict:
            return {key: x if key == "kwargs" else plain(x) for key, x in value.items()}
        if type(value) is list:
            return [*map(plain, value)]
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    env, factory = given.get("env"), None
    if callable(env) or isinstance(env, gym.Env | gym.vector.VectorEnv):
        copies = isinstance(env, gym.Env) and str(given.get("num_envs", 1)) != "1"
        factory = as_factory(given.pop("env"), copies and not isinstance(env, gym.vector.VectorEnv))
        alone = {"env.exclusive": True} if isinstance(factory, Lent) and not factory.copies else {}
        given = {"env": "gym", "env.name": "custom", **alone, **given}
        if isinstance(env, gym.vector.VectorEnv):
            given.pop("num_envs", None)
    if isinstance(agent := given.get("agent"), type):
        own = {"agent.target": agent, "agent.name": agent.__name__}
        given = {**own, **given, "agent": _nearest_built_in(agent)}
    settings = {
        key: value if "kwargs" in key and not isinstance(value, os.PathLike) else plain(value)
        for key, value in given.items()
    }
    return Given(settings, factory, classes)


def as_factory(env: Any, copies: bool = False) -> Any:
    return Lent(env, copies) if isinstance(env, gym.Env | gym.vector.VectorEnv) else env


def fingerprint(value: Any) -> str:
    """The same in another process, unless a script's own function or class has been edited."""
    if isinstance(value, type):
        methods = [x for x in vars(value).values() if isinstance(x, types.FunctionType)]
        return str([value.__qualname__, *(_code_of(method.__code__) for method in methods)])
    return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()


def _code_of(code: types.CodeType) -> list[Any]:
    inner = [_code_of(x) if isinstance(x, types.CodeType) else x for x in code.co_consts]
    return [code.co_code, code.co_names, inner]


def _nearest_built_in(agent: type) -> str | None:
    """A subclass starts from that one's config and tuned files."""
    ancestors = [f"{kind.__module__}:{kind.__qualname__}" for kind in agent.__mro__]
    built_in = (name for a in ancestors for name, target in BUILT_IN.items() if target == a)
    return next(built_in, None)
