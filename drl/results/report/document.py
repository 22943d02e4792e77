"""A report as it is put together: the page, and the files that go beside it."""

import base64
import html
from collections.abc import Sequence

from drl.results.report import tables
from drl.results.report.tables import Row

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>drl report</title>
<meta name="viewport" content="width=device-width">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0 } p { color: #444; max-width: 75ch }
th, td { padding: .3em .8em; border-bottom: 1px solid #ddd; text-align: left }
img { display: block; max-width: 100%; height: auto; zoom: .75; margin: 1em 0 }
.number { text-align: right; font-variant-numeric: tabular-nums } .wide { overflow-x: auto }
.unfinished, .warning { background: #fff3d6 } .warning { padding: .5em .8em }
</style>
<h1>Results</h1>"""


class Document:
    """The page, and the same tables and notes as Markdown and LaTeX."""

    def __init__(self, formats: Sequence[str]) -> None:
        self._formats, self._files = formats, dict[str, bytes]()
        self.page, self._markdown, self._latex = [_HEAD], list[str](), list[str]()

    def heading(self, text: str) -> None:
        self.page.append(f"<h2>{html.escape(text)}</h2>")

    def text(self, text: str) -> None:
        self.page.append(f"<p>{html.escape(text)}</p>")

    def warning(self, text: str) -> None:
        self.page.append(f'<p class="warning">{html.escape(text)}</p>')
        self._markdown.append(f"{text}\n")
        self._latex.append(f"% {text}\n")

    def table(self, name: str, rows: list[Row]) -> None:
        cells = (map(tables.for_spreadsheets, row.values()) for row in rows)
        self._files[f"{name}.csv"] = tables.as_csv(rows[0], cells)
        # The CSV has fixed columns. For readers, one that says nothing is left out.
        idle = [key for key in ("settings", "unfinished") if not any(row.get(key) for row in rows)]
        rows = [{key: x for key, x in row.items() if key not in idle} for row in rows]
        self.page.append(tables.as_html(rows))
        self._markdown.append(tables.as_markdown(rows))
        self._latex.append(tables.as_latex(rows))

    def figure(self, name: str, description: str, files: dict[str, bytes]) -> None:
        source = f"data:image/png;base64,{base64.b64encode(files['png']).decode()}"
        self.page.append(f'<img alt="{html.escape(description)}" src="{source}">')
        self._files |= {f"{name}.{kind}": files[kind] for kind in self._formats}

    def files(self) -> dict[str, bytes]:
        texts = {"md": self._markdown, "tex": self._latex, "html": [*self.page, "</html>\n"]}
        return self._files | {f"report.{kind}": "\n".join(x).encode() for kind, x in texts.items()}
