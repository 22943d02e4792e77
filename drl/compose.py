"""Compose a run's settings with Hydra: defaults, then the tuned file, then overrides."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from drl.config import EnvConfig, RunConfig
from drl.envs.suites import suite_of
from drl.errors import ConfigError, unknown
from drl.settings import flatten, overlay

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = next(p for p in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if p.is_dir())
GROUPS = ("agent", "env", "tuned")
# Taken as typed: Hydra's grammar refuses commas and non-Latin letters.
PATH_KEYS = ("run_dir", "resume", "init_from", "run", "runs", "out", "config_dir")
_REFERABLE = {
    key: RunConfig.model_fields[key].default for key in ("seed", "total_steps", "num_envs")
}
"""Defaults that `${...}` can name, though no file sets them."""


class _UserFiles(FileConfigSource):
    """Hydra would miss a `# @package` line behind Windows' byte order mark, and would silently
    ignore a tuned file that has no such line."""

    @staticmethod
    def scheme() -> str:
        return "drl-user"

    def load_config(self, config_path: str) -> ConfigResult:
        result = super().load_config(config_path)
        path = Path(self.path, self._normalize_file_name(config_path))
        result.header = self._get_header_dict(path.read_text(encoding="utf-8-sig"))
        if config_path.startswith(("tuned/", "images/")):
            result.header["package"] = "_global_"
        return result


SourcesRegistry.instance().register(_UserFiles)


def config_loader(config_dir: str | Path | None = None) -> ConfigLoaderImpl:
    """Unlike `hydra.compose`, this leaves Hydra's global state to the caller's own use."""
    search_path = create_config_search_path(f"file://{CONFIGS}")
    if config_dir is None:
        return ConfigLoaderImpl(search_path)
    folder = Path(config_dir).expanduser()
    if not any((folder / group).is_dir() for group in GROUPS):
        raise ConfigError(f"{config_dir} is not a folder with agent/, env/ or tuned/ in it.")
    search_path.prepend("user", f"{_UserFiles.scheme()}://{folder.absolute()}")
    loader = ConfigLoaderImpl(search_path)
    for path in (path for group in GROUPS for path in folder.glob(f"{group}/**/*.*")):
        if path.suffix != ".yaml" and path.name.lower().endswith((".yaml", ".yml", ".yaml.txt")):
            raise ConfigError(f"{path} would never be used: its extension should be .yaml.")
    agents, envs = loader.get_group_options("agent"), loader.get_group_options("env")
    for path in folder.glob("tuned/**/*.yaml"):
        if path.parent.name not in agents or path.stem not in envs:
            raise ConfigError(f"{path} would never be used: it is not tuned/<agent>/<env>.yaml.")
    return loader


def compose(overrides: Mapping[str, Any]) -> dict[str, Any]:
    overrides = dict(overrides)
    if launching := [key for key in overrides if key.startswith("hydra")]:
        raise ConfigError(
            f"{launching[0]} is not used by a single run. Its folder is set by run_dir=,"
            " and a launcher needs -m."
        )
    config_dir = overrides.pop("config_dir", None)
    if overrides.get("env") is not None:
        overrides |= env_settings(str(overrides["env"]), config_dir)
    if "env.id" in overrides:  # Or the default env would lend its name and its tuned file.
        overrides.setdefault("env", "gym")
    names = {key: overrides.pop(key) for key in GROUPS if key in overrides}
    if names.get("agent", "") is None:  # A class that has only its own defaults.
        names["tuned"] = None
    choices = tuple((key, None if name is None else str(name)) for key, name in names.items())
    try:
        # Users' own files are read afresh. So are the shipped ones, once any has been edited.
        read = _file_values if config_dir is None else _file_values.__wrapped__
        edits = tuple((path, path.stat().st_mtime_ns) for path in CONFIGS.rglob("*.yaml"))
        paths = {key: overrides.pop(key) for key in PATH_KEYS if key in overrides}
        found = read(config_dir, choices, edits)
        resolved, *with_images = [_resolved(values, overrides) for values in found]
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, OSError, ValueError) as error:
        advice = " Save it as UTF-8." if isinstance(error, UnicodeError) else ""
        raise ConfigError(
            f"A config cannot be read: {' '.join(str(error).split())}{advice}"
        ) from None
    if with_images:
        changes = _changes(resolved, *with_images).items()  # Objects in kwargs have been copied.
        resolved["for_images"] = {key: x for key, x in changes if "kwargs" not in key}
    return interpolated(resolved, paths)


def _resolved(values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = OmegaConf.create(overlay(values, overrides), flags={"allow_objects": True})
    resolved: Any = OmegaConf.to_container(merged, resolve=True, throw_on_missing=True)
    if EnvConfig.parse({"exclusive": resolved["env"].get("exclusive", False)}, "env.").exclusive:
        resolved["num_envs"] = resolved["num_envs"] if "num_envs" in overrides else 1
    return resolved


def _changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    old, new = flatten(before), flatten(after)
    return {key: x for key, x in new.items() if repr(old.get(key, ...)) != repr(x)}


def env_settings(name: str, config_dir: str | None) -> dict[str, str]:
    """A Gymnasium id stands for the shipped config of just that env, if there is one."""
    if not re.search(r"-v\d+$|:", name) or name in config_loader(config_dir).get_group_options(
        "env"
    ):
        return {"env": name}
    for path in sorted(CONFIGS.glob("env/*.yaml")):
        shipped = yaml.safe_load(path.read_bytes())
        if shipped.get("id") == name and not shipped.keys() & {"kwargs", "wrappers"}:
            return {"env": path.stem}
    return {"env": suite_of(name) or "gym", "env.id": name}


@functools.lru_cache(256)
def _file_values(
    config_dir: str | None, names: tuple[tuple[str, str | None], ...], _edits: object
) -> list[dict[str, Any]]:
    """And, unless a shipped tuned file knows the env, the same with the defaults for images.

    Hydra takes a tenth of a second over this, which a sweep would pay for each of its runs.
    """
    loader = config_loader(config_dir)
    choices = {key: _choose(loader, key, name) for key, name in names}
    # Removing `tuned` would still resolve its default, which needs an agent.
    choices |= {"tuned": "none"} if choices.get("tuned", "") is None else {}
    selection = [f"{key}='{name}'" if name else f"~{key}" for key, name in choices.items()]
    values, chosen = _load(loader, selection)
    agent, tuned = chosen.get("agent"), CONFIGS / "tuned" / f"{chosen.get('tuned')}.yaml"
    is_known = config_dir is None and tuned.exists()
    if is_known or agent not in loader.get_group_options("images"):
        return [values]
    return [values, _load(loader, [*selection, f"images='{agent}'"])[0]]


def _load(loader: ConfigLoaderImpl, selection: list[str]) -> tuple[dict[str, Any], Any]:
    config = loader.load_configuration("train", selection, RunMode.RUN, from_shell=False)
    values: Any = OmegaConf.to_container(config)
    del values["hydra"]
    values = {**_REFERABLE, **_lower_keys(values)}
    for group in ("agent", "env"):
        if not isinstance(values.setdefault(group, {}), dict):
            raise ConfigError(f"In a config, {group} should hold settings, not {values[group]}.")
        values[group].setdefault("name", config.hydra.runtime.choices.get(group))
    return dict(values), config.hydra.runtime.choices


def interpolated(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`overlay`, with `${...}` resolved in the overrides alone. Other text is taken as typed."""
    merged = overlay(values, overrides)
    try:
        for key in (key for key, value in overrides.items() if "${" in str(value)):
            setup_globals()
            config = OmegaConf.create(merged, flags={"allow_objects": True})
            value = OmegaConf.select(config, key, throw_on_missing=True)
            plain = (
                OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            )
            merged = overlay(merged, {key: plain})
    except OmegaConfBaseException as error:
        raise ConfigError(f"{key}={overrides[key]}: {str(error).splitlines()[0]}") from None
    return merged


def tuned_values(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """What the tuned file contributes to a run with these overrides."""
    choices = {key: overrides[key] for key in (*GROUPS, "config_dir", "env.id") if key in overrides}
    changes = _changes(compose({**choices, "tuned": None}), compose(choices)).items()
    return overlay({}, {key: x for key, x in changes if not key.startswith("for_images.")})


def _lower_keys(values: dict[Any, Any]) -> dict[Any, Any]:
    """Later files win, as they would have if their keys had matched in case."""
    lowered: dict[Any, Any] = {}
    for key, value in values.items():
        name = str(key).lower()
        if name in ("agent", "env") and isinstance(value, dict):
            value = lowered.get(name, {}) | _lower_keys(value)
        lowered[name] = value
    return lowered


def _choose(loader: ConfigLoaderImpl, group: str, name: Any) -> str | None:
    if group == "agent" and name is None:
        return None
    if group == "tuned":
        if name is None or str(name).lower() in ("none", "false"):
            return None
        parent, _, _ = str(name).rpartition("/")
        options = [f"{parent}/{option}" for option in loader.get_group_options(f"tuned/{parent}")]
        options = [option.lstrip("/") for option in options] + ["null"]
    else:
        options = loader.get_group_options(group)
    for option in options:
        if option.lower() == str(name).lower():
            return option
    error = unknown(group, str(name), options)
    if group == "env":
        raise ConfigError(f"{error}. For any Gymnasium id: env=gym env.id=<id>")
    raise error
