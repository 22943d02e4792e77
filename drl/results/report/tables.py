"""A table as HTML, CSV, Markdown and LaTeX. Whatever a cell's text holds, it stays text."""

import csv
import html
import io
import math
import re
from collections.abc import Iterable, Sequence

Cell = str | float | None
Row = dict[str, Cell]
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # After \\, these would be options.
}


def as_html(rows: Sequence[Row]) -> str:
    numeric, *lines = _texts(rows)
    marks = [False, *(row.get("unfinished") or row.get("status") == "unfinished" for row in rows)]
    page = ['<div class="wide"><table>']
    for place, (line, is_marked) in enumerate(zip(lines, marks, strict=True)):
        tag = "td" if place else "th"
        cells = (
            f"<{tag}{' class=number' * bool(is_number)}>{html.escape(text)}</{tag}>"
            for text, is_number in zip(line, numeric, strict=True)
        )
        page.append(('<tr class="unfinished">' if is_marked else "<tr>") + "".join(cells))
    return "\n".join([*page, "</table></div>"])


def as_markdown(rows: Sequence[Row]) -> str:
    numeric, *lines = _texts(rows)
    lines = [[re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text) for text in line] for line in lines]
    lines.insert(1, ["---:" if is_number else "---" for is_number in numeric])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(rows: Sequence[Row]) -> str:
    """A `tabular` for the booktabs package."""

    def cell(text: str, is_number: str) -> str:
        text = text.translate(str.maketrans(_LATEX))
        return text.replace("-", "$-$") if is_number else text

    numeric, *lines = _texts(rows)
    header, *body = (" & ".join(map(cell, line, numeric)) + r" \\" for line in lines)
    columns = "".join("r" if is_number else "l" for is_number in numeric)
    start = [f"\\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule"]
    return "\n".join([*start, *body, r"\bottomrule", r"\end{tabular}", ""])


def as_csv(header: Iterable[str], rows: Iterable[Iterable[Cell]]) -> bytes:
    file = io.StringIO()
    csv.writer(file).writerows([header, *rows])
    return file.getvalue().encode("utf-8-sig")


def for_spreadsheets(value: Cell) -> Cell:
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def _texts(rows: Sequence[Row]) -> list[list[str]]:
    """A line that is not blank where a column holds numbers, the header, then the rows."""
    kinds = ["" if isinstance(value, str) else "number" for value in rows[0].values()]
    return [kinds, list(rows[0]), *([*map(_text, row.values())] for row in rows)]


def _text(value: Cell) -> str:
    if isinstance(value, float):
        is_tiny = 0 < abs(value) < 0.01 and not math.isclose(value, 0, abs_tol=1e-12)
        return f"{value:.2g}" if is_tiny else f"{value:z,.{0 if abs(value) >= 1000 else 2}f}"
    return f"{value:,}" if isinstance(value, int) else " ".join((value or "").split())
