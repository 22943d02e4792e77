"""The contents of `summary.json`."""

import importlib.metadata
import platform
from typing import Any

import numpy as np

from drl import __version__
from drl.evaluation import solved_return
from drl.training.assembly import Parts


def summarize(
    parts: Parts, seconds: float, returns: np.ndarray | None, policy_step: int
) -> dict[str, Any]:
    """`returns` come from episodes that played no part in choosing the policy."""
    packages = ("torch", "gymnasium", "numpy")
    return {
        "steps": parts.envs.steps,
        "episodes": parts.envs.episodes,
        "wall_seconds": seconds,
        "steps_per_second": parts.envs.steps / seconds,
        "eval_return_mean": None if returns is None else float(returns.mean()),
        "eval_return_std": None if returns is None else float(returns.std()),
        "eval_episodes": parts.config.final_eval_episodes,
        "solved_return": solved_return(parts.maker),
        "policy_step": policy_step,
        "device": parts.engine.device.type,
        "compiled": parts.engine.compiled,
        "versions": {
            "drl": __version__,
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in packages},
        },
    }
