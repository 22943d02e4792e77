"""A run's checkpoints: saving, rotating, and finding the newest that is whole."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from drl.errors import RunError
from drl.run import tensor_files


def list_checkpoints(run: Path) -> list[Path]:
    """Oldest first."""
    found = (run / "checkpoints").iterdir()
    return sorted(path for path in found if re.fullmatch(r"step_\d{12}\.pt", path.name))


def save_checkpoint(run: Path, step: int, state: dict[str, Any], keep: int) -> None:
    tensor_files.save(state, run / "checkpoints" / f"step_{step:012d}.pt")
    leftovers = (run / "checkpoints").glob(".*.partial")
    for path in [*list_checkpoints(run)[:-keep], *leftovers]:
        path.unlink()


def load_newest(run: Path, notify: Callable[[str], None]) -> dict[str, Any] | None:
    """None if the run has not saved yet. Damaged files are set aside, never deleted."""
    damaged: list[Path] = []
    for path in reversed(list_checkpoints(run)):
        try:
            state = tensor_files.load(path)
        except tensor_files.Damaged:
            damaged.append(path)
            continue
        for bad in damaged:
            notify(f"Checkpoint {bad.name} is damaged, so {path.name} is used.")
            bad.replace(bad.with_suffix(".damaged"))
        return state
    if damaged:
        raise RunError(f"Every checkpoint in {run} is damaged. Remove them to restart from step 0.")
    return None
