"""Bring a checkpoint of an earlier format up to date. No other file's content has changed."""

import re
from typing import Any

import torch

_TWIN = re.compile(r"(critics|targets\.network)\.twins\.([01])\.(encoder|layers)\.(.+)")


def migrated(content: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2 and "critics.twins.0.layers.0.weight" in content.get("agent", {}):
        return {**content, "agent": _sac_from_format_1(content["agent"])}
    return content


def _sac_from_format_1(agent: dict[str, Any]) -> dict[str, Any]:
    """Its twin critics were two networks. Adam's moments are flat, in the order of the weights."""
    weights = {
        key: value
        for key, value in agent.items()
        if key.startswith("critics.") and key.endswith((".weight", ".bias"))
    }
    result = _with_twins_stacked(agent)
    for moment in ("critic_optimizer.mean", "critic_optimizer.mean_square"):
        pieces = agent[moment].split([value.numel() for value in weights.values()])
        stacked = _with_twins_stacked(dict(zip(weights, pieces, strict=True)))
        result[moment] = torch.cat([piece.flatten() for piece in stacked.values()])
    return result


def _with_twins_stacked(state: dict[str, Any]) -> dict[str, Any]:
    result = {}
    for key, value in state.items():
        if not (match := _TWIN.fullmatch(key)):
            result[key] = value
            continue
        network, twin, part, name = match.groups()
        if part == "encoder":
            result[f"{network}.encoders.{twin}.{name}"] = value
        elif twin == "1":
            both = torch.stack([state[f"{network}.twins.0.layers.{name}"], value])
            result[f"{network}.layers.{name}"] = both[..., None] if name.endswith("bias") else both
    return result
