"""`key=value` arguments, in Hydra's syntax."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, IntervalSweep, Override
from hydra.errors import HydraException

from drl.compose import PATH_KEYS
from drl.errors import ConfigError
from drl.settings import normalize_key
from drl.sweeps.settings import Interval

_WORDS = {"yes": True, "on": True, "no": False, "off": False}


def take_flag(arguments: list[str], *spellings: str) -> bool:
    """Remove a flag from `arguments`, and say whether it was there."""
    count = len(arguments)
    arguments[:] = [argument for argument in arguments if argument not in spellings]
    return len(arguments) < count


def parse_arguments(arguments: Iterable[str]) -> dict[str, Any]:
    varied, fixed = parse_sweep(arguments)
    for key in varied:
        raise ConfigError(
            f"{key} has several values. Add -m for a sweep, write a list as [1,2],"
            " or write a number as 1000 or 0.5."
        )
    return fixed


def parse_sweep(arguments: Iterable[str]) -> tuple[dict[str, Interval | list[Any]], dict[str, Any]]:
    """The keys that have several values, and those that have one."""
    varied: dict[str, Interval | list[Any]] = {}
    fixed = {}
    for key, text in _pairs(iter(arguments)):
        value = _parse_value(key, text)
        if isinstance(value, Override):
            varied[key] = _sweep_values(value, key, text)
        else:
            fixed[key] = value
    return varied, fixed


def _pairs(arguments: Iterator[str]) -> Iterator[tuple[str, str]]:
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if key in ("--config-dir", "-cd"):
            yield "config_dir", text if equals else next(arguments, "")
        elif equals and key.lstrip("+") and not key.startswith(("-", "~")):
            yield normalize_key(key.lstrip("+")), text
        else:
            raise ConfigError(f"'{argument}' should have the form key=value. See --help.")


def _sweep_values(override: Override, key: str, text: str) -> Interval | list[Any]:
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        assert sweep.start is not None and sweep.end is not None
        # Hydra has made floats of both ends.
        whole = re.search(
            r"interval\( *(\w+ *= *)?[-+]?[\d_]+ *, *(\w+ *= *)?[-+]?[\d_]+ *\)", text
        )
        return Interval(sweep.start, sweep.end, "log" in sweep.tags, bool(whole))
    if isinstance(sweep, Glob):
        raise ConfigError("glob() is not supported in a sweep. List the choices: a,b,c")
    values = itertools.islice(override.sweep_iterator(), 100_000)
    return [_converted(value, "kwargs" in key) for value in values]


def _converted(value: Any, is_untyped: bool) -> Any:
    """An env's own arguments have no declared types, so bare words mean what they do in YAML."""
    if isinstance(value, dict):
        return {k: _converted(v, is_untyped or k.endswith("kwargs")) for k, v in value.items()}
    if isinstance(value, list):
        return [_converted(entry, is_untyped) for entry in value]
    if is_untyped and isinstance(value, str):
        return None if value == "None" else _WORDS.get(value.lower(), value)
    return Override._convert_value(value)  # Unwraps a quoted string.


def _parse_value(key: str, text: str) -> Any:
    is_list = key == "runs" and text.startswith("[")
    if key in PATH_KEYS and not is_list and text[:1] not in ("'", '"'):
        if not text:
            raise ConfigError(f"{key}= needs a path.")
        return None if text == "null" else text
    if key.startswith("labels."):
        return text
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        if any(character in text for character in "[]{}(),'\""):
            raise ConfigError(f"{key}={text} cannot be read. A list is written [1,2].") from None
        return text
    return (
        override if override.is_sweep_override() else _converted(override._value, "kwargs" in key)
    )
