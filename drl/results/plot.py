"""Learning curves: one row for each env, against steps and against seconds."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from drl.results import statistics
from drl.results.groups import RunGroup

_POINTS = 50
_MOST_IN_LEGEND = 20


def draw_curves(groups: Sequence[RunGroup]) -> bytes:
    """Returns a PNG."""
    envs = list(dict.fromkeys(group.env for group in groups))
    style: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    with rc_context(style):
        figure = Figure(figsize=(12, 3.8 * len(envs)), layout="constrained")
        for env, row in zip(
            envs, figure.subplots(len(envs), 2, sharey="row", squeeze=False), strict=True
        ):
            members = [group for group in groups if group.env == env]
            for axes, axis in zip(row, ("steps", "seconds"), strict=True):
                for index, group in enumerate(members):
                    _draw(axes, group, axis, index)
                axes.set_xlabel(axis)
                axes.grid(alpha=0.25)
            row[0].set_title(env, loc="left", fontweight="bold")
            row[0].set_ylabel("training return")
            row[0].xaxis.set_major_formatter(EngFormatter(sep=""))
            if lines := row[1].get_lines()[:_MOST_IN_LEGEND]:
                labels = [line.get_gid() for line in lines]
                row[1].legend(
                    lines,
                    labels,
                    loc="upper left",
                    bbox_to_anchor=(1, 1),
                    fontsize=8,
                    frameon=False,
                )
        file = io.BytesIO()
        figure.savefig(file, format="png", dpi=110)
    return file.getvalue()


def _draw(axes: Axes, group: RunGroup, axis: str, index: int) -> None:
    runs = [run for run in group.runs if len(run.returns)]
    # A run that stopped early would cut the others short, so it is drawn only if none finished.
    finished = [run for run in runs if run.summary]
    if not (runs := finished or runs):
        return
    edges = np.linspace(0, min(getattr(run, axis)[-1] for run in runs), _POINTS + 1)
    middles = (edges[:-1] + edges[1:]) / 2
    curves = []
    for run in runs:
        counts = np.histogram(getattr(run, axis), edges)[0]
        sums = np.histogram(getattr(run, axis), edges, weights=run.returns)[0]
        filled = counts > 0
        means = (
            (middles[filled], sums[filled] / counts[filled])
            if filled.any()
            else ([0], run.returns[:1])
        )
        curves.append(np.interp(middles, *means))
    note = (
        f"({len(runs)} {'run' if len(runs) == 1 else 'runs'}{'' if finished else ', unfinished'})"
    )
    colour, dashes = f"C{index % 10}", ("-", "-.")[index // 10 % 2] if finished else ":"
    label = textwrap.fill(f"{group.label} {note}", 40, max_lines=3)
    axes.plot(middles, np.mean(curves, 0), color=colour, linestyle=dashes, gid=label)
    if (band := statistics.bootstrap_interval(np.array(curves), statistics.mean)) is not None:
        axes.fill_between(middles, *band, color=colour, alpha=0.2, linewidth=0)
