"""Compose a run's settings with Hydra: defaults, then the tuned file, then overrides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from drl.cli.overrides import PATH_KEYS, apply
from drl.errors import ConfigError, unknown
from drl.settings import flatten

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = next(p for p in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if p.is_dir())
GROUPS = ("agent", "env", "tuned")


def config_loader(config_dir: str | Path | None = None) -> ConfigLoaderImpl:
    """Unlike `hydra.compose`, this leaves Hydra's global state to the caller's own use."""
    search_path = create_config_search_path(f"file://{CONFIGS}")
    if config_dir is not None:
        folder = Path(config_dir).expanduser()
        if not folder.is_dir():
            raise ConfigError(f"The config folder {config_dir} does not exist.")
        search_path.prepend("user", f"file://{folder.absolute()}")
    return ConfigLoaderImpl(search_path)


def compose(overrides: Mapping[str, Any]) -> dict[str, Any]:
    overrides = dict(overrides)
    if launching := [key for key in overrides if key.startswith("hydra")]:
        raise ConfigError(
            f"{launching[0]} is not used by a single run. Its folder is set by run_dir=,"
            " and a launcher needs -m."
        )
    loader = config_loader(overrides.pop("config_dir", None))
    choices = {key: _choose(loader, key, overrides.pop(key)) for key in GROUPS if key in overrides}
    try:
        selection = [f"{key}='{name}'" if name else f"~{key}" for key, name in choices.items()]
        config = loader.load_configuration("train", selection, RunMode.RUN, from_shell=False)
        chosen = config.hydra.runtime.choices
        values: Any = OmegaConf.to_container(config)
        del values["hydra"]
        if "tuned" in values:
            raise ConfigError(f"tuned/{chosen.tuned}.yaml should begin with: # @package _global_")
        for group in ("agent", "env"):
            values.setdefault(group, {}).setdefault("name", chosen[group])
        # Interpolations see the overrides. Paths come last because they are taken as typed.
        paths = {key: overrides.pop(key) for key in PATH_KEYS if key in overrides}
        merged = OmegaConf.create(apply(values, overrides), flags={"allow_objects": True})
        resolved: Any = OmegaConf.to_container(merged, resolve=True, throw_on_missing=True)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, OSError, ValueError) as error:
        advice = " Save it as UTF-8." if isinstance(error, UnicodeError) else ""
        raise ConfigError(
            f"A config cannot be read: {' '.join(str(error).split())}{advice}"
        ) from None
    return apply(resolved, paths)


def tuned_values(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """What the tuned file contributes to a run with these overrides."""
    choices = {key: overrides[key] for key in (*GROUPS, "config_dir") if key in overrides}
    tuned, plain = flatten(compose(choices)), flatten(compose({**choices, "tuned": None}))
    return apply({}, {key: value for key, value in tuned.items() if plain.get(key, ...) != value})


def _choose(loader: ConfigLoaderImpl, group: str, name: Any) -> str | None:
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
