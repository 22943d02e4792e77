"""Typed settings: each is declared, documented and checked in one line of a `Settings` class."""

import contextlib
import copy
import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from drl.errors import ConfigError, unknown

Count = Annotated[int, Field(ge=0)]
PositiveCount = Annotated[int, Field(ge=1)]
BatchSize = Annotated[int, Field(ge=1, le=1_000_000)]
Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
_CLASS_KEYS = ("encoder", "shaping")
"""Each is a `module:Class`, which `kwargs` may be set beneath."""


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Raises a `ConfigError` that names the key and what it may be."""
        try:
            return cls.model_validate(values, context=prefix)
        except pydantic.ValidationError as error:
            raise ConfigError(_explain(error, prefix)) from None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _accept_usual_spellings(cls, values: Any, info: pydantic.ValidationInfo) -> Any:
        if not isinstance(values, Mapping):
            return values
        tidy = {}
        for key, value in values.items():
            name = str(key).lower()
            if name not in cls.model_fields:
                prefix = info.context or ""
                raise unknown("key", f"{prefix}{key}", (prefix + n for n in cls.model_fields))
            tidy[name] = _respell(value, cls.model_fields[name].annotation, name)
        return tidy


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys of the command line."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def overlay(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of nested settings, with those under dotted keys laid over it."""
    result = copy.deepcopy(dict(values))
    for key, value in overrides.items():
        *parents, name = key.split(".")
        node = result
        for parent in parents:
            if node.get(parent) is None:
                node[parent] = {}
            elif isinstance(node[parent], str) and parent in _CLASS_KEYS:
                node[parent] = {"target": node[parent]}
            node = node[parent]
            if not isinstance(node, dict):
                raise ConfigError(f"Unknown key '{key}': {parent} is set as a whole.")
        if isinstance(value, str) and name in _CLASS_KEYS and f"{key}.kwargs" in str([*overrides]):
            value = {"target": value}
        if isinstance(value, Mapping) and isinstance(node.get(name), dict):
            value = {**node[name], **value}
        node[name] = value
    return result


def normalize_key(key: str) -> str:
    """Our keys ignore case. What lies under `kwargs` or a launcher's setting is not ours."""
    if key.strip().lower().startswith("hydra.launcher."):
        *ours, theirs = (key.strip() + ".").split(".", 3)
        return ".".join([*map(str.lower, ours), theirs]).rstrip(".")
    start, *rest = re.split(r"(?<=[._]kwargs\.)", key.strip(), maxsplit=1, flags=re.IGNORECASE)
    return "".join([start.lower(), *rest])


def choices(annotation: Any) -> list[str]:
    kinds = _alternatives(annotation)
    return [] if kinds & {bool, int} else sorted(kind for kind in kinds if isinstance(kind, str))


def _respell(value: Any, annotation: Any, name: str) -> Any:
    kinds = _alternatives(annotation)
    if isinstance(value, bool) and kinds & {int, float} and bool not in kinds:
        raise ValueError(f"{name} should be a number, not {str(value).lower()}")
    if isinstance(value, int | float) and not isinstance(value, bool) and str in kinds:
        return value if kinds & {int, float} else str(value)
    if isinstance(value, str) and not kinds & {str, Path, Any, list}:
        word = value.strip().lower()
        if word in kinds:
            return word
        if word in ("none", "null"):
            return None
        if int in kinds and not word.lstrip("+-").isdigit():
            with contextlib.suppress(ValueError):
                return float(word)  # YAML reads 1e6 as text.
    return value


def _alternatives(annotation: Any) -> set[Any]:
    """The types and literal values that an annotation admits."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return set(arguments)
    if origin is Annotated:
        return _alternatives(arguments[0])
    if origin in (None, list, dict, tuple, frozenset):
        return {origin or annotation}
    return set().union(*map(_alternatives, arguments))


def _explain(error: pydantic.ValidationError, prefix: str) -> str:
    first, *others = error.errors()
    if first["type"] == "value_error":
        return f"{prefix}{first['msg'].removeprefix('Value error, ')}."
    location = first["loc"]
    # A union fails once for each alternative, and adds that one's name to the location.
    same_value = [e for e in others if e["loc"][:-1] == location[:-1] and len(location) > 1]
    if same_value and "literal" in str([location, same_value[0]["loc"]]):
        location = location[:-1]
    else:
        same_value = []
    key = prefix + ".".join(map(str, location))
    if first["type"] == "missing":
        return f"{key} is required."
    rules = ", or ".join(e["msg"].removeprefix("Input should ") for e in [first, *same_value])
    return f"{key}={first['input']} is not valid: it should {rules}."
