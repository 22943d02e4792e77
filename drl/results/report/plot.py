"""The figures. A method has the same colour in all of them."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from drl.results.report.comparison import Comparison, Estimate
from drl.results.report.curves import group_curve
from drl.results.report.groups import RunGroup
from drl.results.settings import ReportSettings

_STYLE: Any = {
    "text.parse_math": False,  # A label is text, whatever dollars it holds.
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "svg.hashsalt": "drl",
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.alpha": 0.25},
    **{"axes.titlelocation": "left", "axes.titlesize": 11, "axes.titleweight": "bold"},
}
# Okabe and Ito's, which the colour-blind can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES, _MOST_IN_LEGEND, _WIDTH, _HEIGHT = ("-", "--", "-."), 21, 4.4, 3.1
Files = dict[str, bytes]
"""One figure, by format."""


class Plotter:
    def __init__(self, groups: Sequence[RunGroup], config: ReportSettings) -> None:
        self._groups, self._config = groups, config
        self._looks: dict[str, dict[str, Any]] = {
            label: {"color": _COLOURS[i % 7], "linestyle": _DASHES[i // 7 % 3]}
            for i, label in enumerate(dict.fromkeys(group.label for group in groups))
        }

    @rc_context(_STYLE)
    def curves(self, tag: str, name: str) -> Files:
        """A panel for each env and each of `x`."""
        groups = [g for g in self._groups if any(len(r.curves[tag]["values"]) for r in g.runs)]
        envs, across = [*dict.fromkeys(g.env for g in groups or self._groups)], self._config.x
        panels = [(env, axis) for env in envs for axis in across]
        columns = 2 if len(panels) == 4 or len(across) == 2 else min(3, len(panels))
        rows = math.ceil(len(panels) / columns)
        figure = Figure((_WIDTH * columns, _HEIGHT * rows), layout="constrained")
        for place, (env, axis) in enumerate(panels):
            beside = figure.axes[-1] if axis != across[0] else None
            axes = figure.add_subplot(rows, columns, place + 1, sharey=beside, xlabel=axis)
            for group in (group for group in groups if group.env == env):
                if curve := group_curve(group, tag, axis, self._config.smoothing):
                    look = self._looks[group.label] | (
                        {} if curve.is_finished else {"linestyle": ":"}
                    )
                    _line(axes, curve.x, curve.mean, look)
            axes.set_xlim(left=0)
            if not beside:
                axes.set(title=textwrap.shorten(env, 44) if " " in env else env, ylabel=name)
            if axis == "steps":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return self._saved(self._with_legend(figure, {group.label for group in groups}))

    @rc_context(_STYLE)
    def means(self, comparison: Comparison) -> Files:
        rows = [(x, self._looks[x]["color"], mean) for x, mean in comparison.means.items()]
        return self._saved(_intervals(rows, "interquartile mean of the normalised score"))

    @rc_context(_STYLE)
    def chances(self, comparison: Comparison) -> Files:
        pairs = comparison.chances.items()
        rows = [(f"{a}  >  {b}", self._looks[a]["color"], chance) for (a, b), chance in pairs]
        figure = _intervals(rows, "probability of improvement")
        figure.axes[0].set_xlim(-0.02, 1.02)
        figure.axes[0].axvline(0.5, color="grey", linewidth=1)
        return self._saved(figure)

    @rc_context(_STYLE)
    def profiles(self, comparison: Comparison) -> Files:
        figure = Figure((1.3 * _WIDTH, 1.1 * _HEIGHT), layout="constrained")
        axes = figure.add_subplot(xlabel="normalised score", ylabel="share of runs above it")
        for label, profile in comparison.profiles.items():
            _line(axes, comparison.thresholds, profile, self._looks[label])
        return self._saved(self._with_legend(figure, comparison.profiles))

    def _with_legend(self, figure: Figure, shown: Iterable[str]) -> Figure:
        labels = [label for label in self._looks if label in shown]
        texts = [textwrap.fill(label, 40, max_lines=3) for label in labels[:_MOST_IN_LEGEND]]
        if texts:
            longest = max(len(line) for text in texts for line in text.splitlines() or [""])
            columns = max(1, int(figure.get_figwidth() / (0.7 + 0.075 * longest)))
            tallest = max(1 + text.count("\n") for text in texts)
            more = len(labels) - len(texts)
            added = math.ceil(len(texts) / columns) * tallest + bool(more)
            figure.set_figheight(figure.get_figheight() + 0.2 * added)
            lines = [Line2D([], [], **self._looks[label]) for label in labels[: len(texts)]]
            title = f"the first {len(texts)} of {len(labels)} groups" if more else None
            options: Any = {"ncols": columns, "fontsize": 9, "frameon": False, "title": title}
            figure.legend(lines, texts, loc="outside lower center", **options)
        return figure

    def _saved(self, figure: Figure) -> Files:
        files = {kind: io.BytesIO() for kind in dict.fromkeys(["png", *self._config.formats])}
        for kind, file in files.items():
            figure.savefig(file, format=kind, dpi=150)
        return {kind: file.getvalue() for kind, file in files.items()}


def _line(axes: Axes, x: np.ndarray, estimate: Estimate, look: dict[str, Any]) -> None:
    axes.plot(x, estimate.value, marker="o" if len(x) < 4 else "", linewidth=1.4, **look)
    if estimate.interval is not None:
        axes.fill_between(x, *estimate.interval, color=look["color"], alpha=0.18, linewidth=0)


def _intervals(rows: list[tuple[str, str, Estimate]], name: str) -> Figure:
    texts = [textwrap.fill(label, 48, max_lines=2) for label, _, _ in rows]
    width = _WIDTH + 0.08 * max(len(text.partition("\n")[0]) for text in texts)
    figure = Figure((width, 0.7 + 0.38 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xlabel=name, ylim=(len(rows) - 0.5, -0.5))
    for place, (_, colour, (value, interval)) in enumerate(rows):
        if interval is not None:
            axes.barh(place, np.ptp(interval), 0.55, interval[0], color=colour, alpha=0.5)
        axes.vlines(value, place - 0.32, place + 0.32, color="black", linewidth=2)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(rows)), texts)
    axes.grid(False, axis="y")
    return figure
