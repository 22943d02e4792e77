"""Deep reinforcement learning that is fast, readable, and resumes exactly."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from drl.api import train as train
    from drl.errors import DrlError as DrlError
    from drl.run.policy import load_policy as load_policy

__version__ = "0.1.0"

# Imported on first use, so that `drl --help` does not wait for torch.
_HOMES = {
    "train": "drl.api",
    "load_policy": "drl.run.policy",
    "DrlError": "drl.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'drl' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
