"""Training from Python, and the one way in for the command line too."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from drl.compose import GROUPS, compose, env_settings, interpolated
from drl.envs.make import AnyEnv, EnvFactory
from drl.errors import ConfigError
from drl.imports import project_on_path, require_named_if_shipped
from drl.objects import take_apart
from drl.run import folder
from drl.run.old_configs import as_first_asked
from drl.settings import flatten
from drl.training import launch
from drl.training.assembly import resolve
from drl.training.trainer import Callback


def train(
    agent: str | type | None = None,
    env: str | AnyEnv | EnvFactory | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> launch.Run:
    """Train an agent, or resume a run, as `drl train` does.

    `agent` is a config's name or a class. `env` is a config's name, a Gymnasium id, an env, or a
    function that makes one. `settings` and `overrides` take the command line's keys; dotted ones
    need the mapping: `overrides={"agent.lr": 1e-3}`. `callback` is given a `Report` at each point
    of the curves, and ends the run by returning True.
    """
    named = {key: value for key, value in (("agent", agent), ("env", env)) if value is not None}
    given, factory, _classes = take_apart({**(overrides or {}), **settings, **named})
    with project_on_path():
        source, composed = given.pop("resume", None), None
        if source in (None, "auto"):
            composed = compose(given)
            source = _existing_run(composed) if source else None
            if source is None:
                return launch.start(resolve(composed), factory, callback)
        source = interpolated({}, {"resume": source})["resume"]
        return launch.resume(source, _resumed_settings(source, given, composed), factory, callback)


def train_composed(
    settings: Mapping[str, Any], typed: Collection[str], factory: EnvFactory | None, resume: bool
) -> launch.Run:
    """For a sweep's job, whose settings are complete and include its `run_dir`."""
    with project_on_path():
        if not resume:
            return launch.start(resolve(settings), factory, None)
        run = Path(settings["run_dir"])
        return launch.resume(run, repeated(settings, run, typed), factory, None)


def repeated(composed: Mapping[str, Any], run: Path, typed: Collection[str]) -> dict[str, Any]:
    """The settings that a command stands for when it is repeated on its own run.

    `typed` are the keys that the command itself sets.
    """
    config, saved = resolve(composed), folder.read_config(run)
    wanted = (
        config.with_image_defaults() if saved.get("has_image_defaults") else config.model_dump()
    )
    return as_first_asked(wanted | {"for_images": {}}, saved, typed)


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
        return repeated(composed, run, given)
    if given.get("env") is not None:
        given |= env_settings(str(given["env"]), given.get("config_dir"))
    for group in ("agent", "env"):
        # Naming the run's own agent or env again is harmless, as in a repeated command line.
        name = str(given.get(f"{group}.name", given.get(group) or "")).lower()
        if name and name != str(saved.get(group, {}).get("name")).lower():
            given[f"{group}.name"] = name
    if given.get("tuned") is not None:
        raise ConfigError("tuned cannot be set on a resume: the run keeps its saved settings.")
    changes = {key: value for key, value in given.items() if key not in (*GROUPS, "config_dir")}
    return interpolated(saved, changes)
