"""A run keeps doing what its version did, also where that has since become a setting."""

from typing import Any

from drl.settings import flatten, overlay

IMAGES_BEFORE_FORMAT_3 = {"channels": "shorter", "scale": "dtype"}
_BEFORE_FORMAT = {
    3: {"env.own_return": "as_made", **flatten(IMAGES_BEFORE_FORMAT_3, "env.images.")},
    4: {"env.masks": False},
}


def migrated_config(config: dict[str, Any], version: int) -> dict[str, Any]:
    for since, behaviour in _BEFORE_FORMAT.items():
        if version < since and isinstance(config.get("env"), dict):
            config = overlay(config, behaviour)
    return config


def as_first_asked(
    wanted: dict[str, Any], saved: dict[str, Any], typed: Any = ()
) -> dict[str, Any]:
    """What a repeated command stands for: `wanted`, without the defaults that came after the run.

    `typed` are keys that the command itself sets.
    """
    stored = flatten(saved)
    kept: dict[str, Any] = {}
    if _BEFORE_FORMAT[4].items() <= stored.items() and wanted["env"]["masks"] == "auto":
        kept |= _BEFORE_FORMAT[4]
    if _BEFORE_FORMAT[3].items() <= stored.items():
        kept |= {**_BEFORE_FORMAT[3], "average_steps": stored.get("average_steps", 0)}
        kept |= {"env.eval_max_steps": stored["env.eval_max_steps"]}
        kept |= {"agent.lag": stored.get("agent.lag", False)} if "lag" in wanted["agent"] else {}
    return overlay(wanted, {key: value for key, value in kept.items() if key not in typed})
