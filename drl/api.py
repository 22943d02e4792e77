"""Training from Python, and the one way in for the command line too."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drl.compose import GROUPS, compose, interpolated
from drl.envs.make import EnvFactory
from drl.errors import ConfigError
from drl.imports import project_on_path, require_named_if_shipped
from drl.run import folder
from drl.settings import flatten, normalize_key, overlay
from drl.training import launch
from drl.training.assembly import resolve
from drl.training.trainer import Callback


def train(
    agent: str | None = None,
    env: str | EnvFactory | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> launch.Run:
    """Train an agent, or resume a run, as `drl train` does.

    `env` is a config's name or a function that makes an env. `settings` and `overrides` take the
    command line's keys; dotted ones need the mapping: `overrides={"agent.lr": 1e-3}`. `callback`
    is given a `Report` at each point of the curves, and ends the run by returning True.
    """
    given = {
        normalize_key(key): os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in {**(overrides or {}), **settings}.items()
    }
    factory = env if callable(env) else None
    if factory:
        given = {"env": "gym", "env.name": "custom", **given}
    elif env is not None:
        given["env"] = env
    if agent is not None:
        given["agent"] = agent
    with project_on_path():
        source, composed = given.pop("resume", None), None
        if source in (None, "auto"):
            composed = compose(given)
            source = _existing_run(composed) if source else None
            if source is None:
                return launch.start(resolve(composed), factory, callback)
        source = interpolated({}, {"resume": source})["resume"]
        return launch.resume(source, _resumed_settings(source, given, composed), factory, callback)


def train_composed(settings: Mapping[str, Any], resume: bool) -> launch.Run:
    """For a sweep's job, whose settings are complete and include its `run_dir`."""
    with project_on_path():
        if resume:
            return launch.resume(settings["run_dir"], settings, None, None)
        return launch.start(resolve(settings), None, None)


def _existing_run(composed: dict[str, Any]) -> str | None:
    if not (run_dir := composed.get("run_dir")):
        raise ConfigError("resume=auto needs run_dir=<folder>, to know which run to continue.")
    return str(run_dir) if folder.is_run(Path(str(run_dir)).expanduser()) else None


def _resumed_settings(
    source: str, given: dict[str, Any], composed: dict[str, Any] | None
) -> dict[str, Any]:
    """`composed` is what a repeated command would start, if it said `resume=auto`."""
    run = folder.find_run(source)
    saved = folder.read_config(run)
    require_named_if_shipped(run, saved, [*given.values(), *flatten(composed or {}).values()])
    given.pop("imports", None)
    if composed and given.keys() & {"config_dir", "tuned"}:
        # The user's files may have been edited since. Without any, a difference could only come
        # from a newer drl's defaults, which a stored run does not follow.
        return _with_newer_keys_as_saved(resolve(composed).model_dump(), saved, given)
    for group in ("agent", "env"):
        # Naming the run's own agent or env again is harmless, as in a repeated command line.
        name = str(given.get(f"{group}.name", given.get(group, ""))).lower()
        if name and name != str(saved.get(group, {}).get("name")).lower():
            given[f"{group}.name"] = name
    if given.get("tuned") is not None:
        raise ConfigError("tuned cannot be set on a resume: the run keeps its saved settings.")
    changes = {key: value for key, value in given.items() if key not in (*GROUPS, "config_dir")}
    return interpolated(saved, changes)


def _with_newer_keys_as_saved(
    wanted: dict[str, Any], saved: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    """A run from before format 3 keeps the values that stand for settings it did not have."""
    stored, older = flatten(saved), flatten(folder.ENV_BEFORE_FORMAT_3, "env.")
    if not older.items() <= stored.items():
        return wanted
    kept = {**older, "average_steps": 0, "env.eval_max_steps": stored["env.eval_max_steps"]}
    kept |= {"agent.lag": stored.get("agent.lag", False)} if "lag" in wanted["agent"] else {}
    return overlay(wanted, {key: value for key, value in kept.items() if key not in given})
