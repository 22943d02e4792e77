"""Find runs, and read what a report needs of each."""

import glob
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from drl.errors import RunError, unknown
from drl.run import folder
from drl.run.logs import read_scalars
from drl.settings import flatten

RETURNS, _CLOCK = "train/episode_return", "time/seconds"


@dataclass
class RunRecord:
    path: Path
    settings: dict[str, Any]
    summary: dict[str, Any] | None
    """None while the run is unfinished."""
    env: str
    curves: dict[str, dict[str, np.ndarray]]
    """By tag: its `steps`, `seconds` and `values`. Training returns have each episode's."""

    def score(self, name: str) -> float | None:
        return (self.summary or {}).get("eval_return_mean" if name == "return" else f"eval_{name}")


def read_runs(places: Sequence[Path], tags: Sequence[str]) -> list[RunRecord]:
    paths = {run.resolve(): run for place in places for run in _runs_at(place)}.values()
    records = [_read(path, tags) for path in paths]
    for tag in tags:
        if tag != RETURNS and not any(len(run.curves[tag]["values"]) for run in records):
            raise unknown("tag", tag, {name for path in paths for name in read_scalars(path)})
    return records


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


def _read(run: Path, tags: Sequence[str]) -> RunRecord:
    logged = read_scalars(run, {_CLOCK, *tags} - {RETURNS})
    clock = np.array([(0, 0.0), *logged.get(_CLOCK, ())]).T
    points = {tag: np.reshape(logged.get(tag, []), (-1, 2)) for tag in tags}
    curves = {
        tag: {"steps": x[:, 0], "seconds": np.interp(x[:, 0], *clock), "values": x[:, 1]}
        for tag, x in (points | {RETURNS: _episodes(run / "episodes.csv")}).items()
    }
    settings = flatten(folder.read_config(run))
    name = settings["env.name"]
    if not settings["env.id"]:
        settings["env"] = _made_env(run)
        named = re.search(r"<([^<>]+?)( instance)?>+ ", settings["env"])
        name = named[1] if named and name == "custom" else name
    elif name in ("gym", settings.get("env.suite")):
        name = settings["env.id"]
    return RunRecord(run, settings, folder.read_summary(run), str(name), curves)


def _episodes(table: Path) -> np.ndarray:
    # A run that is writing, or was killed, may end in half a line.
    text = table.read_text("utf-8", "replace") if table.exists() else ""
    if not (body := text.partition("\n")[2].rpartition("\n")[0]):
        return np.zeros((0, 2))
    try:
        return np.loadtxt(io.StringIO(body), delimiter=",", usecols=(0, 1), ndmin=2)
    except ValueError as error:
        raise RunError(f"Cannot read {table}: {error}") from None


def _made_env(run: Path) -> str:
    """Runs from before format 3 have no note of it, so their policy's spaces must do."""
    if (origin := folder.read_origin(run)) or not (run / "policy.pt").exists():
        return origin or str(run)
    from drl.policy.files import read_snapshot
    from drl.spaces.structure import rebuild

    saved = read_snapshot(run)
    return " to ".join(str(rebuild(saved[f"{key}_space"])) for key in ("observation", "action"))
