"""Deep reinforcement learning that is fast, readable, and resumes exactly."""

import importlib
from typing import TYPE_CHECKING, Any

from drl import envs as envs  # Registers our own envs with Gymnasium.
from drl.garbage import collection_paused

if TYPE_CHECKING:
    from drl.api import train as train
    from drl.envs.wrappers import PotentialShaping as PotentialShaping
    from drl.errors import DrlError as DrlError
    from drl.policy import load_policy as load_policy
    from drl.results.evaluate import evaluate as evaluate
    from drl.results.export import export as export
    from drl.results.play import play as play
    from drl.results.report import report as report
    from drl.sweeps.grid import sweep as sweep
    from drl.sweeps.search import tune as tune
    from drl.sweeps.settings import Interval as Interval
    from drl.tabular.model import solve as solve

__version__ = "0.5.1"

# Imported on first use, so that `drl --help` does not wait for torch.
_HOMES = {
    "train": "drl.api",
    "load_policy": "drl.policy",
    "evaluate": "drl.results.evaluate",
    "play": "drl.results.play",
    "report": "drl.results.report",
    "export": "drl.results.export",
    "sweep": "drl.sweeps.grid",
    "tune": "drl.sweeps.search",
    "Interval": "drl.sweeps.settings",
    "solve": "drl.tabular.model",
    "PotentialShaping": "drl.envs.wrappers",
    "DrlError": "drl.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'drl' has no attribute '{name}'")
    with collection_paused():  # Scanning what imports make, all of which lasts, adds a third.
        return getattr(importlib.import_module(_HOMES[name]), name)
