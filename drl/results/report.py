"""Compare runs: one self-contained page, with its figure and its table as files beside it."""

import base64
import csv
import html
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drl.extras import require_extra
from drl.results import statistics
from drl.results.groups import RunGroup, group_runs
from drl.results.settings import ReportSettings
from drl.run.files import write_output

Row = dict[str, str | float | None]

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>drl report</title>
<meta name="viewport" content="width=device-width">
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 1200px; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse; width: 100% }} img {{ max-width: 100% }} p {{ color: #555 }}
th, td {{ padding: .3em .7em; border-bottom: 1px solid #ddd; text-align: left }}
.number {{ text-align: right; font-variant-numeric: tabular-nums }}
.unfinished {{ background: #fff3d6 }}
</style>
<h1>Results</h1>
<p>A run's score is its saved policy's mean return on fresh episodes. IQM is the interquartile mean
of a group's scores, and low to high its 95% bootstrap interval. Unfinished runs have no score.</p>
{groups}
<h2>Learning curves</h2>
<p>Training returns, exploration included: the mean over runs, with its 95% bootstrap band.</p>
<img alt="Learning curves against steps and seconds" src="data:image/png;base64,{figure}">
<h2>Runs</h2>
{runs}
</html>
"""


def report(runs: str | Path | Sequence[str | Path] = "runs", **settings: Any) -> Path:
    """`settings` are those of `drl report --help`. Returns the page."""
    config = ReportSettings.parse({"runs": runs, **settings})
    require_extra("report", "matplotlib")
    groups = group_runs(config.runs)
    from drl.results.plot import draw_curves

    figure, rows = draw_curves(groups), [_group_row(group) for group in groups]
    page = _PAGE.format(
        groups=_html_table(rows),
        figure=base64.b64encode(figure).decode(),
        runs=_html_table([row for group in groups for row in _run_rows(group)]),
    )
    write_output(config.out / "report.png", figure)
    write_output(config.out / "report.csv", _csv_table(rows).encode("utf-8-sig"))
    return write_output(config.out / "report.html", page.encode())


def _group_row(group: RunGroup) -> Row:
    summaries = [run.summary for run in group.runs if run.summary]
    scores = np.array([run.score for run in group.runs if run.score is not None])
    interval = statistics.bootstrap_interval(scores, statistics.interquartile_mean)
    low, high = (None, None) if interval is None else interval.tolist()
    return {
        "env": group.env,
        "agent": group.agent,
        "settings": group.differences,
        "runs": len(group.runs),
        "unfinished": len(group.runs) - len(summaries),
        "iqm": float(statistics.interquartile_mean(scores)) if len(scores) else None,
        "low": low,
        "high": high,
        "mean": float(scores.mean()) if len(scores) else None,
        "steps": int(np.median([s["steps"] for s in summaries])) if summaries else None,
        "seconds": float(np.median([s["wall_seconds"] for s in summaries])) if summaries else None,
    }


def _run_rows(group: RunGroup) -> Iterable[Row]:
    for run in group.runs:
        yield {
            "folder": str(run.path),
            "env": group.env,
            "group": group.label,
            "seed": str(run.settings["seed"]),
            "steps": run.summary["steps"] if run.summary else int(run.steps.max(initial=0)),
            "score": run.score,
            "status": _status(run.summary),
        }


def _status(summary: dict[str, Any] | None) -> str:
    cut = summary and summary.get("eval_episodes_cut")
    return f"finished; {cut} episodes cut short" if cut else "finished" if summary else "unfinished"


def _html_table(rows: list[Row]) -> str:
    def cell(tag: str, value: str | float | None, numeric: bool) -> str:
        number = "" if value is None else f"{value:,.2f}" if isinstance(value, float) else value
        text = html.escape(f"{number:,}" if isinstance(number, int) else number)
        return f'<{tag} class="number">{text}</{tag}>' if numeric else f"<{tag}>{text}</{tag}>"

    numeric = {key: not isinstance(value, str) for key, value in rows[0].items()}
    lines = ["<tr>" + "".join(cell("th", key, numeric[key]) for key in rows[0])]
    for row in rows:
        unfinished = row.get("unfinished") or row.get("status") == "unfinished"
        cells = "".join(cell("td", value, numeric[key]) for key, value in row.items())
        lines.append(('<tr class="unfinished">' if unfinished else "<tr>") + cells)
    return "<table>\n" + "\n".join(lines) + "\n</table>"


def _csv_table(rows: list[Row]) -> str:
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(rows[0])
    for row in rows:
        writer.writerow(map(_as_text_in_spreadsheets, row.values()))
    return file.getvalue()


def _as_text_in_spreadsheets(value: str | float | None) -> str | float | None:
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value
