import os
from pathlib import Path

import pytest
import torch
from helpers import train
from hypothesis import settings

from drl.cli.main import main

TESTS = Path(__file__).parent

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
os.environ["PYTHONPATH"] = os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")]).rstrip(
    os.pathsep
)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run `drl ...` in this process. Returns what it printed, having checked the exit status."""

    def run(*words, status=0):
        capsys.readouterr()
        actual = main([str(word) for word in words])
        output = capsys.readouterr()
        assert actual == status, output
        return output.out if status == 0 else output.out + output.err

    return run


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """A short finished run, for tests that only read it."""
    run_dir = tmp_path_factory.mktemp("cartpole") / "run"
    return train("dqn", "cartpole", eval_every=300, run_dir=run_dir).dir
