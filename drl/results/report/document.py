"""A report as it is put together: the page, and the files that go beside it."""

import base64
import html
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from drl.results.report import tables
from drl.results.report.tables import Row
from drl.run.files import reporting_write_errors, write_output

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

    def attach(self, name: str, data: bytes) -> None:
        self._files[name] = data

    def write(self, folder: Path) -> Path:
        """Takes the place of any report that is there. Returns the page."""
        self.attach("report.md", "\n".join(self._markdown).encode())
        self.attach("report.tex", "\n".join(self._latex).encode())
        for name, data in self._files.items():
            write_output(folder / name, data)
        page = folder.expanduser() / "report.html"
        with reporting_write_errors(page):
            for path in _as_written_beside(page):
                if path.name not in self._files:
                    path.unlink()
        notes = [f"<!-- beside: {name} {zlib.crc32(x)} -->" for name, x in self._files.items()]
        return write_output(page, "\n".join([*self.page, *notes, "</html>\n"]).encode())


def _as_written_beside(page: Path) -> Iterator[Path]:
    """The files that came with a page, and that nobody has edited since."""
    text = page.read_text("utf-8", "replace") if page.is_file() else ""
    for name, checksum in re.findall(r"^<!-- beside: (\w+\.\w+) (\d+) -->$", text, re.MULTILINE):
        path = page.with_name(name)
        if path.is_file() and zlib.crc32(path.read_bytes()) == int(checksum):
            yield path
