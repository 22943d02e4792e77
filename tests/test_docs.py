"""Run the manual's examples.

A block that starts with `# <file name>` is saved as that file, and any other Python block is run.
In a console block each `$` command is run, and must print the lines shown after it.
"""

import re
import shlex
from pathlib import Path

import pytest
from helpers import ROOT

from drl import api, compose
from drl.cli.main import main

PAGES = [
    page for page in sorted((ROOT / "docs").glob("*.md")) if "```console" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, capsys, monkeypatch):
    quick = {"device": "cpu"}
    monkeypatch.setattr(api, "compose", lambda given: compose.compose({**given, **quick}))
    for language, text in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if named := re.match(r"# (\S+\.(py|yaml))\n", text):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(text)
        elif language == "python":
            exec(text, {})
        elif language == "console":
            for command, shown in re.findall(
                r"^\$ drl (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE
            ):
                assert main(shlex.split(command)) == 0
                printed = "".join(capsys.readouterr()).splitlines()
                assert [
                    line for line in shown.splitlines() if line and line not in printed
                ] == [], command


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
