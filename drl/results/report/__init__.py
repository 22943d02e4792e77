"""Compare runs: one self-contained page, with its figures and tables as files beside it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drl.errors import unknown
from drl.extras import require_extra
from drl.results.report import tables
from drl.results.report.comparison import ENOUGH_RUNS, Comparison, Estimate, Sample, compare
from drl.results.report.document import Document
from drl.results.report.groups import Labels, RunGroup, group_runs
from drl.results.report.runs import RETURNS, RunRecord, read_runs
from drl.results.report.tables import Cell, Row
from drl.results.settings import ReportSettings

_TAG_NAMES = {RETURNS: "training return", "eval/mean_return": "evaluation return"}


def report(runs: str | Path | Sequence[str | Path] = "runs", **settings: Any) -> Path:
    """`settings` are those of `drl report --help`. Returns the page."""
    config = ReportSettings.parse({"runs": runs, **settings})
    require_extra("report", "matplotlib")
    records, labels = read_runs(config.runs, config.tags), Labels(config.labels)
    _require_score(records, config.score)
    groups = group_runs(records, config.group_by, labels)
    names = {tag: labels(tag, _TAG_NAMES.get(tag)) for tag in config.tags}
    labels.require_all_used()
    comparison = compare(groups, config.score, config.reference)
    from drl.results.report.plot import Plotter

    document, plotter = Document(config.formats), Plotter(groups, config)
    _add_scores(document, groups, config.score)
    if comparison:
        _add_comparison(document, comparison, plotter)
    elif len({group.env for group in groups}) > 1:
        document.text(
            "Nothing is compared across envs, since the methods do not share two. A method is a"
            " label, and group_by= chooses the settings that go into it."
        )
    document.heading("Curves")
    document.text(
        "The mean over each group's finished runs, with its 95% bootstrap band, as far as the"
        " shortest goes. A dotted line has only unfinished runs."
        + f" Smoothed over {config.smoothing:.0%} of the width."
        * bool(config.smoothing)
    )
    for place, (tag, name) in enumerate(names.items()):
        stem = (
            f"report_{place + 1}_{re.sub(r'[^A-Za-z0-9]+', '_', tag)[:80]}" if place else "report"
        )
        document.figure(stem, name, plotter.curves(tag, name))
    document.heading("Runs")
    every_run = [_run_row(group, run, config.score) for group in groups for run in group.runs]
    document.page.append(tables.as_html(every_run))
    header = "env", "group", "seed", "run", "tag", "step", "seconds", "value"
    document.attach("curves.csv", tables.as_csv(header, _points(groups, config.tags)))
    return document.write(config.out)


def _require_score(runs: list[RunRecord], score: str) -> None:
    if score != "return" and all(run.score(score) is None for run in runs):
        keys = {key[5:] for run in runs for key in run.summary or () if key.startswith("eval_")}
        raise unknown("score", score, {"return", *(k for k in keys if not k.startswith("return_"))})


def _add_scores(document: Document, groups: list[RunGroup], score: str) -> None:
    document.text(
        f"A run's score is its saved policy's mean {score} on fresh episodes. IQM is the"
        " interquartile mean of a group's scores, and low to high its 95% bootstrap interval."
        " Unfinished runs have no score."
    )
    counts = [count for group in groups if (count := len(group.scores(score)))]
    if min(counts, default=ENOUGH_RUNS) < ENOUGH_RUNS:
        document.warning(
            f"Too few seeds for the intervals to mean much: the smallest group has {min(counts)}."
            f" Below about {ENOUGH_RUNS}, a bootstrap interval is too narrow, and one run has none."
        )
    document.table("report", [_group_row(group, group.scores(score)) for group in groups])


def _add_comparison(document: Document, comparison: Comparison, plotter: Any) -> None:
    ranges = (f"{env} {low:.4g} and {high:.4g}" for env, (low, high) in comparison.ranges.items())
    document.heading(f"Over {len(comparison.ranges)} environments")
    document.text(
        "Each env counts equally, and intervals resample the runs within each (Agarwal et al.,"
        f" 2021). The scores that count as 0 and as 1: {'; '.join(ranges)}."
    )
    for note in comparison.notes:
        document.text(note)
    document.figure("aggregate", "Interquartile means", plotter.means(comparison))
    means = comparison.means.items()
    document.table("aggregate", [{"method": x, **_cells("iqm", mean)} for x, mean in means])
    document.text("A performance profile that lies above another is better at every level.")
    document.figure("profiles", "Performance profiles", plotter.profiles(comparison))
    if pairs := comparison.chances.items():
        document.text(
            "The probability that a run of one method scores above a run of the other, on a random"
            " env. It says nothing of by how much."
        )
        document.figure("improvement", "Probabilities of improvement", plotter.chances(comparison))
        rows: list[Row] = [
            {"method": a, "against": b, **_cells("probability", x)} for (a, b), x in pairs
        ]
        document.table("improvement", rows)


def _cells(name: str, estimate: Estimate | None) -> Row:
    low, high = (
        (None, None) if not estimate or estimate.interval is None else estimate.interval.tolist()
    )
    return {name: float(estimate.value) if estimate else None, "low": low, "high": high}


def _group_row(group: RunGroup, scores: np.ndarray) -> Row:
    summaries = [run.summary for run in group.runs if run.summary]
    has_agent = f"{group.label} ".startswith(f"{group.agent} ")
    return {
        "env": group.env,
        "agent": group.agent,
        "settings": group.label[len(group.agent) + 1 :] if has_agent else group.label,
        "runs": len(group.runs),
        "unfinished": len(group.runs) - len(summaries),
        **_cells("iqm", Sample([scores]).interquartile_mean() if len(scores) else None),
        "mean": float(scores.mean()) if len(scores) else None,
        "steps": int(np.median([s["steps"] for s in summaries])) if summaries else None,
        "seconds": float(np.median([s["wall_seconds"] for s in summaries])) if summaries else None,
    }


def _run_row(group: RunGroup, run: RunRecord, score: str) -> Row:
    summary, reached = run.summary, int(run.curves[RETURNS]["steps"].max(initial=0))
    cut = summary and summary.get("eval_episodes_cut")
    status = f"finished; {cut} episodes cut short" if cut else "finished"
    return {
        "folder": str(run.path),
        "env": group.env,
        "group": group.label,
        "seed": str(run.settings["seed"]),
        "steps": summary["steps"] if summary else reached,
        "score": run.score(score),
        "status": status if summary else "unfinished",
    }


def _points(groups: list[RunGroup], tags: Sequence[str]) -> Iterator[tuple[Cell, ...]]:
    """As they were logged, with no smoothing."""
    for group, run, tag in ((g, run, tag) for g in groups for run in g.runs for tag in tags):
        names = group.env, group.label, run.settings["seed"], str(run.path), tag
        start, curve = tuple(map(tables.for_spreadsheets, names)), run.curves[tag]
        columns = curve["steps"].astype(int), curve["seconds"].round(3), curve["values"]
        yield from (start + row for row in zip(*(x.tolist() for x in columns), strict=True))
