"""A run's checkpoints: saving, rotating, and finding the newest that is whole."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from drl.errors import RunError
from drl.run import folder, piece_files, tensor_files
from drl.run.files import reporting_write_errors
from drl.run.logs import last_episode_step

_HAS_SAVED, _OWNER = ".has_saved", ".owner"


def list_checkpoints(run: Path) -> list[Path]:
    """Oldest first."""
    found = (run / "checkpoints").glob("step_*.pt")
    return sorted(path for path in found if re.fullmatch(r"step_\d{12}\.pt", path.name))


def save_checkpoint(run: Path, step: int, state: dict[str, Any], keep: int) -> None:
    with reporting_write_errors(run / "checkpoints"):
        (run / "checkpoints").mkdir(exist_ok=True)
        _claim_if_linked(run)
        tensor_files.save(state, run / "checkpoints" / f"step_{step:012d}.pt")
        if not (run / _HAS_SAVED).is_symlink():
            (run / _HAS_SAVED).touch()
        leftovers = (run / "checkpoints").glob(".*.partial")
        for path in [*list_checkpoints(run)[:-keep], *leftovers]:
            path.unlink()
        piece_files.delete_unused(run / "checkpoints")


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
            if _is_own(run):
                bad.replace(bad.with_suffix(".damaged"))
        return state
    if damaged:
        raise RunError(f"Every checkpoint in {run} is damaged. {_instead(run)}")
    return None


def require_none_missing(run: Path, interval: int) -> None:
    """Going on from too early a point would overwrite what the run has achieved."""
    saved = [
        int(path.stem[5:]) for path in (run / "checkpoints").glob("step_" + "[0-9]" * 12 + ".*")
    ]
    summary = folder.read_summary(run)
    if summary and summary["steps"] > max(saved, default=0):
        raise RunError(f"{run} has finished, and its last checkpoint is gone. {_instead(run)}")
    if not saved and ((run / _HAS_SAVED).exists() or 0 < 2 * interval < last_episode_step(run)):
        raise RunError(f"The checkpoints of {run} are gone. {_instead(run)}")


def _instead(run: Path) -> str:
    return f"It cannot be resumed, but a new run can start from its policy: init_from={run}"


def _is_own(run: Path) -> bool:
    """`checkpoints/` may be a link to a larger disk, or to what another run wrote."""
    link = run / "checkpoints"
    if not link.is_symlink():
        return True
    note = link / _OWNER
    owner = Path(note.read_text("utf-8")) if note.exists() else link.resolve().parent
    shares = folder.is_run(owner) and (owner / "checkpoints").resolve() == link.resolve()
    return not shares or owner.resolve() == run.resolve()


def _claim_if_linked(run: Path) -> None:
    link = run / "checkpoints"
    if not _is_own(run):
        own = run / ".own_checkpoints"
        own.mkdir(exist_ok=True)
        for path in list_checkpoints(run)[-1:]:
            shutil.copyfile(path, own / path.name)
        if (link / piece_files.FOLDER).is_dir():
            shutil.copytree(link / piece_files.FOLDER, own / piece_files.FOLDER, dirs_exist_ok=True)
        link.unlink()
        own.rename(link)
    elif link.is_symlink():
        (link / _OWNER).unlink(missing_ok=True)
        (link / _OWNER).write_text(str(run.resolve()), "utf-8")
