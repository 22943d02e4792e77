"""From the points that each run logged to one curve for a group."""

from typing import NamedTuple

import numpy as np

from drl.results.report.comparison import Estimate, Sample
from drl.results.report.groups import RunGroup

_MOST_POINTS = 100


class Curve(NamedTuple):
    x: np.ndarray
    mean: Estimate
    runs: int
    is_finished: bool


def group_curve(group: RunGroup, tag: str, axis: str, smoothing: float) -> Curve | None:
    """Over the stretch that all its runs cover, so that each point is a mean of the same runs."""
    runs = [run for run in group.runs if len(run.curves[tag]["values"])]
    # A run that was killed would cut the others short, so it is drawn only if none finished.
    finished = [run for run in runs if run.summary]
    if not (runs := finished or runs):
        return None
    logged = [(run.curves[tag][axis], run.curves[tag]["values"]) for run in runs]
    end = min(x[-1] for x, _ in logged)
    thinned = [_thinned(x, values, end) for x, values in logged]
    start = min(end, max(x[0] for x, _ in thinned))
    densest = max((x for x, _ in thinned), key=len)
    grid = np.unique(densest.clip(start, min(x[-1] for x, _ in thinned)))
    lines = np.array([np.interp(grid, *each) for each in thinned])
    near = np.abs(grid[:, None] - grid) <= smoothing * end / 2
    return Curve(grid, Sample([lines @ near / near.sum(0)]).mean(), len(runs), bool(finished))


def _thinned(x: np.ndarray, values: np.ndarray, end: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the points in each hundredth of the way. A point that is alone stays as it is."""
    bins = np.ceil(x * _MOST_POINTS / (end or 1) - 1e-9)
    _, owners, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return np.bincount(owners, x) / counts, np.bincount(owners, values) / counts
