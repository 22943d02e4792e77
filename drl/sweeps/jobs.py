"""One run of a sweep. A job can be started any number of times, and does only what is left."""

import os
import signal
import threading
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from drl.errors import DrlError, Interrupted
from drl.garbage import collect_rarely
from drl.run import folder
from drl.terminal.progress import notify


@dataclass(frozen=True)
class Job:
    label: str
    settings: dict[str, Any]
    """Composed in advance, so that a worker needs no config files."""
    dir: Path
    project: Path
    """The working directory, from which users' modules are imported."""


@dataclass(frozen=True)
class Outcome:
    label: str
    dir: Path | None
    summary: dict[str, Any] | None = None
    error: str | None = None

    @property
    def score(self) -> float | None:
        return self.summary["eval_return_mean"] if self.summary else None

    def __str__(self) -> str:
        if self.summary is None:
            return f"FAILED {self.label}: {self.error}"
        return f"done   {self.label}" + ("" if self.score is None else f": return {self.score:.1f}")


def run_job(job: Job, launcher_pid: int | None) -> Outcome:
    """Never raises for a failed run, so that the others go on."""
    if launcher_pid is not None and launcher_pid != os.getpid():
        collect_rarely()
        threading.Thread(target=_stop_after, args=(launcher_pid,), daemon=True).start()
    from drl.api import train_composed  # Here, so that the launching process needs no torch.

    os.chdir(job.project)
    try:
        run = train_composed(
            {**job.settings, "run_dir": str(job.dir)}, resume=folder.is_run(job.dir)
        )
        outcome = Outcome(job.label, job.dir, run.summary)
    except Interrupted:
        raise
    except Exception as error:
        message = str(error) if isinstance(error, DrlError) else traceback.format_exc().rstrip()
        outcome = Outcome(job.label, job.dir, error=message)
    notify(str(outcome).partition("\n")[0])
    return outcome


def _stop_after(pid: int) -> None:
    """A pool's workers would otherwise train on after the sweep was killed."""
    while psutil.pid_exists(pid):
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)  # Which saves, if a run is under way.
    time.sleep(5)
    os._exit(1)
