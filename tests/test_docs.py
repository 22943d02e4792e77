"""Run the manual's examples, and those of drl 0.2's manual, which must go on working.

A block that starts with `# <file name>` is saved as that file, and any other Python block is run.
In a console block each `$` command is run, and must print the lines shown after it.
A `py` block quotes the source file that its first line names.
"""

import os
import re
import shlex
import subprocess
import sys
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
        links = re.findall(r'(?:\]\(|src=")(?!http)([^)#"]*)#?([^)"]*)', page.read_text("utf-8"))
        for target, heading in links:
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if heading:
                titles = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert heading in anchors, (page.name, heading)


def test_the_course_quotes_the_source_as_it_is():
    quotes = [text.splitlines() for kind, text in examples(ROOT / "docs/course.md") if kind == "py"]
    assert len(quotes) > 7
    for name, *lines in quotes:
        source = {line.strip() for line in (ROOT / name[2:]).read_text("utf-8").splitlines()}
        assert {line.strip() for line in lines} - {"..."} <= source, name


def test_the_mlflow_example_fills_a_local_store_with_its_telemetry_off():
    (example,) = (text for _, text in examples(ROOT / "docs/tracking.md"))
    check = """
from helpers import curves
assert mlflow.telemetry.get_telemetry_client() is None
stored = mlflow.MlflowClient().get_metric_history(tracked.info.run_id, "train/episode_return")
expected = curves(run.dir)["train/episode_return"]
assert [x.step for x in stored] == [step for step, _ in expected] and len(stored) > 3
assert all(abs(x.value - value) < 1e-3 for x, (_, value) in zip(stored, expected))
"""
    # MLflow also turns its telemetry off where it sees that tests are running.
    plain = {k: v for k, v in os.environ.items() if k not in ("PYTEST_CURRENT_TEST", "CI")}
    subprocess.run([sys.executable, "-c", example + check], env=plain, check=True)
    assert Path("mlflow.db").stat().st_size
