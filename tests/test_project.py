"""The shape of the project: imports, the wheel, and runs stored by earlier versions."""

import ast
import pkgutil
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


# Each part may import only those before it.
LAYERS = """
errors classes settings config extras garbage terminal pieces spaces state engine learning agents
run imports envs evaluation policy tabular loop training objects compose api results sweeps cli
""".split()  # noqa: SIM905


def imports_of(part):
    package = ROOT / "drl" / part
    for path in package.rglob("*.py") if package.is_dir() else [package.with_suffix(".py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def test_imports_run_one_way():
    assert sorted(LAYERS) == sorted(module.name for module in pkgutil.iter_modules(drl.__path__))
    for position, part in enumerate(LAYERS):
        later = {f"drl.{name}" for name in LAYERS[position + 1 :]}
        assert not {".".join(name.split(".")[:2]) for name in imports_of(part)} & later, part


@pytest.mark.parametrize(
    ("part", "banned"),
    [
        ("agents", "gymnasium tensorboard pathlib"),
        ("envs", "drl.agents"),
        ("run", "drl.agents"),
    ],
)
def test_parts_know_only_what_they_need(part, banned):
    assert not [name for name in imports_of(part) if name.startswith(tuple(banned.split()))]


def test_training_needs_no_hydra():
    for part in LAYERS[: LAYERS.index("compose")]:
        assert not [name for name in imports_of(part) if name.startswith(("hydra", "omegaconf"))]


def test_the_wheel_trains_from_an_empty_folder(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    Path("empty").mkdir()
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path / "site")!r})
from drl import compose
from drl.cli import main
assert compose.CONFIGS.is_relative_to(sys.path[0])
sys.exit(main.main("train agent=dqn env=lunarlander total_steps=99 compile=false".split()))
"""
    subprocess.run([sys.executable, "-c", script], cwd="empty", check=True)
    (run,) = Path("empty/runs").iterdir()
    assert folder.read_config(run)["agent"]["lr_decay_steps"] > 0  # From the tuned file.


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_stored_runs_open_whole_and_continue(stored, capsys):
    run = shutil.copytree(stored, Path("run"))
    summary, before = folder.read_summary(run), (run / "episodes.csv").read_text()
    reopened = drl.train(resume=run).summary
    assert reopened["eval_return_mean"] == pytest.approx(summary["eval_return_mean"], rel=1e-3)
    assert drl.evaluate(run, episodes=1).episodes == 1
    assert_identical(last_state(run)["agent"], last_state(stored)["agent"])
    drl.train(resume=run, total_steps=2 * summary["steps"])
    assert not capsys.readouterr().err  # Such as that an episode had to restart.
    after = (run / "episodes.csv").read_text()
    assert after.startswith(before) and len(after) > len(before)
