"""Training from Python, and the one way in for the command line too."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drl.compose import GROUPS, compose
from drl.envs.make import EnvFactory
from drl.errors import ConfigError
from drl.imports import project_on_path
from drl.run import folder
from drl.settings import normalize_key, overlay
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
        source = _run_to_resume(given)
        if source is None:
            return launch.start(resolve(compose(given)), factory, callback)
        return launch.resume(source, _resumed_settings(source, given), factory, callback)


def train_composed(settings: Mapping[str, Any], resume: bool) -> launch.Run:
    """For a sweep's job, whose settings are complete and include its `run_dir`."""
    with project_on_path():
        if resume:
            return launch.resume(settings["run_dir"], settings, None, None)
        return launch.start(resolve(settings), None, None)


def _run_to_resume(given: dict[str, Any]) -> str | None:
    source: str | None = given.pop("resume", None)
    if source != "auto":
        return source
    if not given.get("run_dir"):
        raise ConfigError("resume=auto needs run_dir=<folder>, to know which run to continue.")
    return given["run_dir"] if folder.is_run(Path(given["run_dir"]).expanduser()) else None


def _resumed_settings(source: str, given: dict[str, Any]) -> dict[str, Any]:
    saved = folder.read_config(folder.find_run(source))
    for group in ("agent", "env"):
        # Naming the run's own agent or env again is harmless, as in a repeated command line.
        name = str(given.get(f"{group}.name", given.get(group, ""))).lower()
        if name and name != str(saved.get(group, {}).get("name")).lower():
            given[f"{group}.name"] = name
    if given.get("tuned") is not None:
        raise ConfigError("tuned cannot be set on a resume: the run keeps its saved settings.")
    return overlay(saved, {k: v for k, v in given.items() if k not in (*GROUPS, "config_dir")})
