"""Run the manual's examples, and those of drl 0.2's manual, which must go on working.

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


def examples(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def is_still_shown(old):
    """Today's page then runs the same examples, in the same order."""
    today = iter(examples(ROOT / "docs" / old.name) if (ROOT / "docs" / old.name).exists() else ())
    return all(example in today for example in examples(old))


PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```console" in page.read_text("utf-8")]
PAGES += [old for old in sorted(ROOT.glob("tests/manual_0_2/*.md")) if not is_still_shown(old)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_examples_run_and_print_what_is_shown(page, capsys, monkeypatch):
    quick = {"device": "cpu"}
    monkeypatch.setattr(api, "compose", lambda given: compose.compose({**given, **quick}))
    for language, text in examples(page):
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
