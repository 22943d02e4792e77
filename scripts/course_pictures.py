"""Redraw the pictures of docs/course.md by running its commands."""

import contextlib
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from drl.cli.main import main

DOCS = Path(__file__).resolve().parents[1] / "docs"

if __name__ == "__main__":
    page = (DOCS / "course.md").read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for command, picture in re.findall(r'^\$ drl (.*)|^<img src="(.*?)"', page, re.MULTILINE):
            if picture:
                shutil.copyfile("report/report.png", DOCS / picture)
            elif status := main(shlex.split(command)):
                raise SystemExit(status)
