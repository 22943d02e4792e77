"""`key=value` arguments, in Hydra's syntax, and laying them over a config."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from drl.errors import ConfigError

# Taken as typed: Hydra's grammar refuses backslashes' neighbours, commas and non-Latin letters.
PATH_KEYS = ("run_dir", "resume", "init_from", "run", "out", "config_dir")


def parse_arguments(arguments: Iterable[str]) -> dict[str, Any]:
    return {key: parse_value(key, text) for key, text in map(split_argument, arguments)}


def split_argument(argument: str) -> tuple[str, str]:
    key, equals, text = argument.partition("=")
    if not equals or not key.lstrip("+") or key.startswith(("-", "~")):
        raise ConfigError(f"'{argument}' should have the form key=value. See --help.")
    return normalize_key(key.lstrip("+")), text


def normalize_key(key: str) -> str:
    """Our keys ignore case. What lies under `kwargs` is the env's own."""
    ours, dot_kwargs, _ = key.strip().lower().partition(".kwargs.")
    return ours + dot_kwargs + key.strip()[len(ours + dot_kwargs) :]


def parse_value(key: str, text: str) -> Any:
    if key in PATH_KEYS and text[:1] not in ("'", '"'):
        if not text:
            raise ConfigError(f"{key}= needs a path.")
        return None if text == "null" else text
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        if any(character in text for character in "[]{}(),'\""):
            raise ConfigError(f"{key}={text} cannot be read. A list is written [1,2].") from None
        return text
    if override.is_sweep_override():
        raise ConfigError(
            f"{key}={text} has several values. Add -m for a sweep, write a list as [1,2],"
            " or write a number as 1000 or 0.5."
        )
    return override.value()


def apply(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    result = copy.deepcopy(dict(values))
    for key, value in overrides.items():
        *parents, name = key.split(".")
        node = result
        for parent in parents:
            if node.get(parent) is None:
                node[parent] = {}
            node = node[parent]
            if not isinstance(node, dict):
                raise ConfigError(f"Unknown key '{key}': {parent} is set as a whole.")
        if isinstance(value, Mapping) and isinstance(node.get(name), dict):
            value = {**node[name], **value}
        node[name] = value
    return result
