"""Read many runs, and group those that differ only in their seed."""

import glob
import io
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from drl.errors import RunError
from drl.run import folder
from drl.run.logs import read_scalars
from drl.settings import flatten

# These change nothing that a run learns or scores.
_BOOKKEEPING = (
    "seed",
    "progress",
    "log_every",
    "video_every",
    "checkpoint_every",
    "keep_checkpoints",
    "workers",
)


@dataclass
class RunRecord:
    path: Path
    settings: dict[str, Any]
    summary: dict[str, Any] | None
    """None while the run is unfinished."""
    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray
    """These three have an entry for each training episode."""

    @property
    def score(self) -> float | None:
        return self.summary["eval_return_mean"] if self.summary else None


@dataclass
class RunGroup:
    env: str
    agent: str
    differences: str
    """The settings that tell it from other groups of the same agent and env."""
    runs: list[RunRecord]

    @property
    def label(self) -> str:
        return f"{self.agent} {self.differences}".strip()


def group_runs(places: Sequence[Path]) -> list[RunGroup]:
    paths = {run.resolve(): run for place in places for run in _runs_at(place)}
    families: dict[tuple[str, str], dict[str, list[RunRecord]]] = defaultdict(dict)
    for record in map(_read, paths.values()):
        settings = record.settings
        env = settings["env.id"] if settings["env.name"] == "gym" else settings["env.name"]
        kept = {key: value for key, value in settings.items() if key not in _BOOKKEEPING}
        if env == "custom" and (
            named := re.search(r"<([^<>]+?)( instance)?>+ ", _made_env(record.path))
        ):
            env = named[1]
        family = families[str(env), str(settings["agent.name"])]
        if not settings["env.id"]:
            kept["env"] = _made_env(record.path)
        _add_once(family.setdefault(json.dumps(kept, sort_keys=True, default=str), []), record)
    groups = []
    for (env, agent), family in sorted(families.items()):
        variants = [json.loads(settings) for settings in family]
        keys = sorted({k for v in variants for k in v if any(v[k] != w.get(k) for w in variants)})
        for variant, runs in zip(variants, family.values(), strict=True):
            differences = " ".join(f"{key}={variant[key]}" for key in keys if key in variant)
            groups.append(RunGroup(env, agent, differences, runs))
    return groups


def _made_env(run: Path) -> str:
    """Runs from before format 3 have no note of it, so their policy's spaces must do."""
    if (origin := folder.read_origin(run)) or not (run / "policy.pt").exists():
        return origin or str(run)
    from drl.policy.files import read_snapshot
    from drl.spaces.structure import rebuild

    saved = read_snapshot(run)
    return " to ".join(str(rebuild(saved[f"{key}_space"])) for key in ("observation", "action"))


def _add_once(runs: list[RunRecord], new: RunRecord) -> None:
    """A copy or a branch of a run is no further evidence. The one that got furthest stays."""
    for index, old in enumerate(runs):
        shared = min(len(old.returns), len(new.returns), 5)
        same_start = np.array_equal(old.returns[:shared], new.returns[:shared])
        if old.settings["seed"] == new.settings["seed"] and same_start:
            runs[index] = max(old, new, key=lambda run: (bool(run.summary), len(run.returns)))
            return
    runs.append(new)


def _runs_at(place: Path) -> list[Path]:
    place = place.expanduser()
    matches = [place] if place.exists() else map(Path, sorted(glob.glob(str(place))))  # noqa: PTH207
    if runs := [run for match in matches for run in _runs_below(match)]:
        return runs
    raise RunError(f"{place} holds no runs." if place.exists() else f"{place} does not exist.")


def _runs_below(root: Path) -> Iterator[Path]:
    for parent, children, _ in os.walk(root):
        children[:] = sorted(name for name in children if not name.startswith("."))
        if folder.is_run(Path(parent)):
            children.clear()
            yield Path(parent)


def _read(run: Path) -> RunRecord:
    table = run / "episodes.csv"
    # A run that is writing, or was killed, may end in half a line.
    text = table.read_text("utf-8", "replace") if table.exists() else ""
    body = text.partition("\n")[2].rpartition("\n")[0]
    try:
        rows = np.zeros((0, 2))
        if body:
            rows = np.loadtxt(io.StringIO(body), delimiter=",", usecols=(0, 1), ndmin=2)
    except ValueError as error:
        raise RunError(f"Cannot read {table}: {error}") from None
    clock = np.array([(0, 0.0), *read_scalars(run, "time/seconds")])
    seconds = np.interp(rows[:, 0], clock[:, 0], clock[:, 1])
    settings = flatten(folder.read_config(run))
    return RunRecord(run, settings, folder.read_summary(run), rows[:, 0], seconds, rows[:, 1])
