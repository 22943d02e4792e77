"""A run keeps doing what its version did, also where that has since become a setting."""

from collections.abc import Collection
from typing import Any

from drl.settings import flatten, overlay

IMAGES_BEFORE_FORMAT_3 = {"channels": "shorter", "scale": "dtype"}
_BEFORE_FORMAT = {
    3: {"env.own_return": "as_made", **flatten(IMAGES_BEFORE_FORMAT_3, "env.images.")},
    4: {"env.masks": False, "env.images.stacked": False},
}


def migrated_config(config: dict[str, Any], version: int) -> dict[str, Any]:
    for since, behaviour in _BEFORE_FORMAT.items():
        if version < since and isinstance(config.get("env"), dict):
            config = overlay(config, behaviour)
    return config if version >= 5 else {**config, "started_by": f"0.{version}.0"}


def as_first_asked(
    wanted: dict[str, Any], saved: dict[str, Any], typed: Collection[str]
) -> dict[str, Any]:
    """What a repeated command stands for. An earlier version had other defaults, so for one of its
    runs only the keys that are `typed` count."""
    if saved.get("started_by") == wanted["started_by"]:
        return wanted
    keys = {*typed, "agent.name", "env.name", "run_dir"} - {"agent", "env"}
    starts = tuple(f"{key}." for key in keys)
    return overlay(saved, {k: x for k, x in flatten(wanted).items() if f"{k}.".startswith(starts)})
