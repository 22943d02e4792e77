"""`drl solve`."""

from pathlib import Path
from typing import Any

import numpy as np

import drl
from drl.compose import compose
from drl.config import EnvConfig
from drl.envs.registry import make_registered
from drl.errors import ConfigError, unknown
from drl.imports import project_on_path
from drl.tabular.board import board_of
from drl.tabular.model import Model
from drl.tabular.settings import SolveSettings


def solution_text(given: dict[str, Any]) -> str:
    of_env = {k: v for k, v in given.items() if k.partition(".")[0] in ("env", "config_dir")}
    settings = SolveSettings.parse({k: v for k, v in given.items() if k not in of_env})
    config = EnvConfig.parse(
        compose({"env": "gym" if "env.id" in of_env else "mars_rover", "tuned": None, **of_env})[
            "env"
        ],
        "env.",
    )
    if config.wrappers or config.shaping:
        raise ConfigError("An env's transition model does not describe it under wrappers.")
    with project_on_path(), make_registered(config, config.kwargs | config.eval_kwargs) as env:
        model = Model(env)
        board = board_of(env, *model.shape)
        first = int(getattr(env.observation_space, "start", 0))
    names, states = board.action_names, range(first, first + model.shape[0])
    policy = _policy(settings.policy, names, states)
    chances = None if policy is None else model.probabilities(policy)
    q = model.q_values(settings.gamma, chances)
    actions = (q if chances is None else chances).argmax(1)
    values = q.max(1) if chances is None else (q * chances).sum(1)
    lines = ["state" + "".join(f"{name:>11}" for name in (*names, "policy"))]
    for state, row, action in zip(states, q, actions, strict=True):
        lines.append(f"{state:>5}" + "".join(f"{x:>11.4f}" for x in row) + f"{names[action]:>11}")
    lines += ["", board.policy_text(actions)]
    if model.starts is not None:
        lines += ["", f"Value at the start: {model.starts.dot(values):.4f}"]
    return "\n".join(lines)


def _policy(given: Any, names: tuple[str, ...], states: range) -> Any:
    if isinstance(given, list):
        return [_policy(entry, names, states) for entry in given]
    if not isinstance(given, str):
        return given
    if given.lower() in names:
        return names.index(given.lower())
    if not Path(given).exists():
        raise unknown("action or run", given, names)
    saved = drl.load_policy(given)
    if getattr(saved.observation_space, "n", None) != len(states):
        raise ConfigError(f"policy={given} takes {saved.observation_space}, unlike this env.")
    return np.array([saved(state) for state in states]) - saved.network.actions.starts[0]
