"""Bring a checkpoint or a policy of an earlier format up to date. Configs: see `old_configs.py`."""

import re
from typing import Any

import torch

from drl.run.old_configs import IMAGES_BEFORE_FORMAT_3

_TWIN = re.compile(r"(critics|targets\.network)\.twins\.([01])\.(encoder|layers)\.(.+)")
_MOVED_IN_FORMAT_4 = {
    "actor_optimizer": "optimizers.actor",
    "critic_optimizer": "optimizers.critic",
    "reward_scaler": "rollout.reward_scaler",
}


def migrated(content: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2 and "critics.twins.0.layers.0.weight" in content.get("agent", {}):
        content = {**content, "agent": _sac_from_format_1(content["agent"])}
    if "network" in content:
        content = _policy_from_format_2(content) if version < 3 else content
        content = {**content, "mask_size": 0} if version < 4 else content
    elif "envs" in content:
        content = _checkpoint_from_format_2(content) if version < 3 else content
        content = _checkpoint_from_format_3(content) if version < 4 else content
    return content


def with_current_names(saved: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """Some parts of the policy gradients have moved. Users' agents may use the old names still,
    so only the agent that is being restored can tell."""

    def renamed(key: str) -> str:
        part, dot, rest = key.partition(".")
        return key if key in current else _MOVED_IN_FORMAT_4.get(part, part) + dot + rest

    return {renamed(key): value for key, value in saved.items()}


def _checkpoint_from_format_3(old: dict[str, Any]) -> dict[str, Any]:
    best, agent = old["best"], dict(old["agent"])
    if "rollout._extra_state" in agent:  # PPO kept its scratch space.
        agent["_extra_state"] = {k: v for k, v in agent["_extra_state"].items() if k != "targets"}
    return {
        **old,
        "agent": agent,
        "best": best and {**best, "metric": 0.0, "policy": {**best["policy"], "mask_size": 0}},
        "envs": {**old["envs"], "metric_keys": []},
        "curves": {**old["curves"], "records": []},
        "engine": {**old["engine"], "inferences": []},
    }


def _policy_from_format_2(policy: dict[str, Any]) -> dict[str, Any]:
    wrappers: dict[str, Any] = {"state": {}, "standardize": None, "needed": []}
    return {**policy, "images": IMAGES_BEFORE_FORMAT_3, "wrappers": wrappers}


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
