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

from drl.classes import remember
from drl.errors import DrlError, Interrupted
from drl.garbage import collect_rarely
from drl.run import folder
from drl.terminal.progress import notify

_abandoned = threading.Event()


@dataclass(frozen=True)
class Job:
    label: str
    settings: dict[str, Any]
    """Composed in advance, so that a worker needs no config files."""
    typed: list[str]
    """The keys that the command set itself."""
    dir: Path
    project: Path
    """The working directory, from which users' modules are imported."""
    factory: Any
    classes: dict[str, type]
    """These two are what the caller handed over from Python."""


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


def run_job(job: Job, launcher_pid: int | None, in_launcher: bool) -> Outcome:
    """Never raises for a failed run, so that the others go on."""
    if launcher_pid is not None and launcher_pid != os.getpid():
        collect_rarely()
        threading.Thread(target=_stop_after, args=(launcher_pid,), daemon=True).start()
    os.chdir(job.project)
    try:
        outcome = Outcome(job.label, job.dir, _train(job))
    except Interrupted as stop:
        if in_launcher:
            raise
        outcome = Outcome(job.label, job.dir, error=str(stop))
    except Exception as error:
        message = str(error) if isinstance(error, DrlError) else traceback.format_exc().rstrip()
        outcome = Outcome(job.label, job.dir, error=message)
    notify(str(outcome).partition("\n")[0])
    return outcome


def _train(job: Job) -> dict[str, Any]:
    from drl.api import train_composed  # Here, so that the launching process needs no torch.

    remember(job.classes)
    while True:
        try:
            settings = {**job.settings, "run_dir": str(job.dir)}
            return train_composed(settings, job.typed, job.factory, folder.is_run(job.dir)).summary
        except Interrupted as stop:
            handler = signal.getsignal(stop.signal_number)
            if _abandoned.is_set() or not getattr(handler, "__module__", "").startswith(
                "submitit."
            ):
                raise
            # The run has saved. submitit now requeues the job or, after a SIGTERM, lets it go on.
            signal.raise_signal(stop.signal_number)


def _stop_after(pid: int) -> None:
    """A pool's workers would otherwise train on after the sweep was killed."""
    while psutil.pid_exists(pid):
        time.sleep(0.5)
    _abandoned.set()
    os.kill(os.getpid(), signal.SIGTERM)  # Which saves, if a run is under way.
    time.sleep(5)
    os._exit(1)
