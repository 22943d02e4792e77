"""Bring a checkpoint or a policy of an earlier format up to date. Configs: see `folder.py`."""

import re
from typing import Any

import torch

from drl.run.folder import ENV_BEFORE_FORMAT_3

_TWIN = re.compile(r"(critics|targets\.network)\.twins\.([01])\.(encoder|layers)\.(.+)")


def migrated(content: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2 and "critics.twins.0.layers.0.weight" in content.get("agent", {}):
        content = {**content, "agent": _sac_from_format_1(content["agent"])}
    if version < 3 and "network" in content:
        return _policy_from_format_2(content)
    if version < 3 and "envs" in content:
        return _checkpoint_from_format_2(content)
    return content


def _policy_from_format_2(policy: dict[str, Any]) -> dict[str, Any]:
    wrappers: dict[str, Any] = {"state": {}, "standardize": None, "needed": []}
    return {**policy, "images": ENV_BEFORE_FORMAT_3["images"], "wrappers": wrappers}


def _checkpoint_from_format_2(old: dict[str, Any]) -> dict[str, Any]:
    agent, envs, best = dict(old["agent"]), dict(old["envs"]), old["best"]
    for key, value in old["agent"].items():
        if isinstance(value, dict) and value.keys() == {"added", "fields"}:  # A buffer.
            agent[key] = {**value, "fields": [[field] for field in value["fields"]]}
    envs["players"] = [_player_from_format_2(own) for own in envs.pop("own")]
    return {
        **old,
        "agent": agent,
        "envs": {**envs, "longest_episode": 0},
        "best": best and {**best, "policy": _policy_from_format_2(best["policy"])},
        "last": {**old["last"], "average": 0},
        "generators": {"torch": old["torch_rng"]},
        "layers": {},
        "engine": {"updates": [], "inferences": []},
        "average": {"count": 0, "means": []},
    }


def _player_from_format_2(own: list[Any] | None) -> dict[str, Any]:
    """The score was kept by a wrapper of its own, whose state was the one float in the list."""
    score = next((entry for entry in own or () if type(entry) is float), None)
    rest = own and [entry for entry in own if type(entry) is not float]
    return {"own": rest, "score": score, "carried": {}, "streams": {}}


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
