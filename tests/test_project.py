"""The shape of the project: imports, the wheel, and runs stored by earlier versions."""

import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from helpers import ROOT, assert_identical, last_state

import drl
from drl.run import folder

STORED = sorted((ROOT / "tests" / "stored").glob("*/*"))


def imports_of(package):
    for path in (ROOT / "drl" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield node.module
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


@pytest.mark.parametrize(
    ("package", "banned"),
    [
        ("engine", "drl.learning drl.agents drl.envs drl.run"),
        ("learning", "drl.agents drl.envs drl.run"),
        ("agents", "drl.envs drl.run gymnasium tensorboard pathlib"),
        ("envs", "drl.agents torch"),
        ("run", "drl.agents"),
        ("training", ""),
    ],
)
def test_imports_run_one_way(package, banned):
    above = ["drl.cli", "drl.api", "drl.results", "drl.sweeps", "hydra", "omegaconf"]
    assert not [name for name in imports_of(package) if name.startswith((*above, *banned.split()))]


def test_the_wheel_trains_from_an_empty_folder(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    Path("empty").mkdir()
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path / "site")!r})
from drl.cli import compose, main
assert compose.CONFIGS.is_relative_to(sys.path[0])
sys.exit(main.main("train agent=dqn env=lunarlander total_steps=99 compile=false".split()))
"""
    subprocess.run([sys.executable, "-c", script], cwd="empty", check=True)
    (run,) = Path("empty/runs").iterdir()
    assert folder.read_config(run)["agent"]["lr_decay_steps"] > 0  # From the tuned file.


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_stored_runs_open_whole_and_continue(stored):
    run = shutil.copytree(stored, Path("run"))
    summary, before = folder.read_summary(run), (run / "episodes.csv").read_text()
    reopened = drl.train(resume=run).summary
    assert reopened["eval_return_mean"] == pytest.approx(summary["eval_return_mean"], rel=1e-3)
    assert drl.evaluate(run, episodes=1).episodes == 1
    assert_identical(last_state(run)["agent"], last_state(stored)["agent"])
    drl.train(resume=run, total_steps=2 * summary["steps"])
    after = (run / "episodes.csv").read_text()
    assert after.startswith(before) and len(after) > len(before)
