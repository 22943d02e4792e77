"""Train every combination of some settings."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from drl.compose import compose, interpolated
from drl.errors import ConfigError, DrlError
from drl.imports import project_on_path
from drl.objects import Given, fingerprint, take_apart
from drl.run import folder
from drl.settings import flatten
from drl.sweeps.jobs import Job, Outcome
from drl.sweeps.launchers import Launcher
from drl.terminal.progress import notify

_MOST_JOBS = 10_000


def sweep(
    grid: Mapping[str, Iterable[Any]], overrides: Mapping[str, Any] | None = None, **settings: Any
) -> list[Outcome]:
    """Run each combination of `grid`'s values, as `drl train -m` does.

    `overrides` and `settings` hold for all runs; `run_dir` is the folder that holds them. Calling
    it again does only what is unfinished. A failed run is an `Outcome` with an `error`.
    """
    shared, launcher, root = split_settings({**(overrides or {}), **settings})
    axes = {key: list(itertools.islice(values, _MOST_JOBS + 1)) for key, values in grid.items()}
    if not 0 < math.prod(map(len, axes.values())) <= _MOST_JOBS:
        raise ConfigError(f"A sweep should have from 1 to {_MOST_JOBS:,} runs.")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return run_points(points, shared, launcher, root)


def split_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], Launcher, Path | None]:
    """Into those of each run, the launcher, and the folder that holds the runs."""
    options = {key: value for key, value in settings.items() if key.startswith("hydra")}
    shared = {key: value for key, value in settings.items() if key not in options}
    if shared.pop("resume", "auto") != "auto":
        raise ConfigError("resume= is for one run. To continue a sweep, repeat its command.")
    root = interpolated({}, {"run_dir": shared.pop("run_dir", None)})["run_dir"]
    return (
        {"progress": False, **shared},
        Launcher(options),
        Path(root).expanduser() if root else None,
    )


def default_folder(kind: str, identity: object) -> Path:
    """The same settings give the same folder, which is how a repeated command carries on."""
    return Path("runs", f"{kind}_{_digest(identity)}")


def run_points(
    points: Sequence[dict[str, Any]], shared: dict[str, Any], launcher: Launcher, root: Path | None
) -> list[Outcome]:
    composed: dict[str, tuple[dict[str, Any], Given]] = {}
    outcomes: dict[str, Outcome] = {}
    labels = _labels(points)
    for label, point in zip(labels, points, strict=True):
        try:
            given = take_apart({**shared, **point})
            composed[label] = compose(given.settings), given
        except ConfigError as error:
            outcomes[label] = Outcome(label, None, error=str(error))
    if not composed:
        raise ConfigError(outcomes[labels[0]].error)
    root = root or default_folder("sweep", [_identity(*each) for each in composed.values()])
    jobs = []
    for label, (values, given) in composed.items():
        home = root.absolute() / _folder_name(label)
        job = Job(label, values, [*given.settings], home, Path.cwd(), given.factory, given.classes)
        if summary := _finished(job):
            outcomes[label] = Outcome(label, job.dir, summary)
        else:
            jobs.append(job)
    notify(f"{root}: {len(jobs)} to run, {len(composed) - len(jobs)} already finished")
    outcomes |= {outcome.label: outcome for outcome in launcher.run(jobs, root)}
    return [outcomes[label] for label in dict.fromkeys(labels)]


def _labels(points: Sequence[dict[str, Any]]) -> list[str]:
    names: dict[int, str] = {}

    def shown(value: Any) -> str:
        """A function or a class goes by its name, with a number if others have the same."""
        if not callable(value):
            return str(value)
        if id(value) not in names:
            name = getattr(value, "__name__", type(value).__name__).strip("<>")
            names[id(value)] = f"{name}{len(names) + 1}" if name in names.values() else name
        return names[id(value)]

    return [" ".join(f"{k}={shown(v)}" for k, v in point.items()) or "run" for point in points]


def _identity(values: dict[str, Any], given: Given) -> list[Any]:
    """A function or class of the calling script counts with its code."""
    objects = [each for each in (given.factory, *given.classes.values()) if each]
    return [*sorted(flatten(values).items()), *map(fingerprint, objects)]


def _finished(job: Job) -> dict[str, Any] | None:
    if not (job.dir / "summary.json").exists():
        return None
    from drl.api import repeated
    from drl.training.assembly import resolve

    try:
        with project_on_path():
            wanted = repeated(job.settings, job.dir, job.typed)
            same = resolve(wanted) == resolve(folder.read_config(job.dir))
        return folder.read_summary(job.dir) if same else None
    except DrlError:
        return None  # The job itself will report it.


def _folder_name(label: str) -> str:
    name = label.replace(" ", ",")
    plain = re.sub(r"[^\w.,=+-]", "", name)[:100]
    return name if plain == name else f"{plain}_{_digest(label)}"


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
