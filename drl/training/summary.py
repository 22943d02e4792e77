"""The contents of `summary.json`."""

import importlib.metadata
import platform
from typing import Any

from drl import __version__
from drl.evaluation import Scores, solved_return
from drl.training.assembly import Assembly


def summarize(
    parts: Assembly, seconds: float, scores: Scores | None, policy_step: int
) -> dict[str, Any]:
    """`scores` come from episodes that played no part in choosing the policy."""
    packages = ("torch", "gymnasium", "numpy")
    return {
        "steps": parts.envs.steps,
        "episodes": parts.envs.episodes,
        "wall_seconds": seconds,
        "steps_per_second": parts.envs.steps / seconds,
        "eval_return_mean": float(scores.returns.mean()) if scores else None,
        "eval_return_std": float(scores.returns.std()) if scores else None,
        **{f"eval_{name}": mean for name, mean in (scores.metrics if scores else {}).items()},
        "eval_episodes": parts.config.final_eval_episodes,
        "eval_episodes_cut": scores.cut if scores else 0,
        "longest_episode": parts.envs.longest_episode,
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
