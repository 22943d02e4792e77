import contextlib
import functools
import ipaddress
import threading
from pathlib import Path

import psutil
import pytest
import yaml
from helpers import Crash, arguments, assert_same_run, settings, train

import drl
from drl.run import folder
from drl.training.trainer import Trainer

QUICK = settings("q_learning")


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_a_seed_gives_the_same_run_under_each_launcher(cli, launcher):
    options = ["hydra.launcher.n_jobs=2", "workers=2"] if launcher == "joblib" else []
    cli(
        "train",
        "-m",
        *arguments(QUICK),
        "seed=range(1,3)",
        "run_dir=sweep",
        f"hydra/launcher={launcher}",
        *options,
    )
    assert_same_run("sweep/seed=2", train("q_learning", seed=2).dir)


def test_ray_gives_the_same_run_and_stays_on_loopback():
    addresses, commands, done = set(), set(), threading.Event()

    def watch():
        while not done.wait(0.3):
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    commands.add(" ".join(child.cmdline()))
                    addresses.update(c.laddr.ip for c in child.net_connections("tcp"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        (outcome,) = drl.sweep({"seed": [2]}, {**QUICK, "hydra/launcher": "ray"})
    finally:
        done.set()
        watcher.join()
    assert_same_run(outcome.dir, train("q_learning", seed=2).dir)
    assert addresses and all(
        ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses
    )
    assert not any("dashboard/dashboard.py" in command for command in commands)


def test_failed_jobs_are_named_and_the_others_finish(cli):
    output = cli(
        "train", "-m", *arguments(QUICK), "env.kwargs.fault=null,raise", "seed=0,1", status=1
    )
    assert (
        output.count("FAILED env.kwargs.fault=raise seed=") >= 2 and "the toy env broke" in output
    )
    assert "2 of 4 runs failed" in output
    assert len(list(Path("runs").glob("*/*/summary.json"))) == 2


def test_a_sweep_that_cannot_start_leaves_no_folder(cli):
    assert "Unknown key" in cli("train", "-m", "seed=0,1", "gama=1", "run_dir=sweep", status=1)
    assert not Path("sweep").exists()


def interrupt_run(monkeypatch, number):
    """Crash the n-th run from now half-way. Returns the list of runs that get trained."""
    trained, do_jobs = [], Trainer._do_due_jobs

    def watched(trainer):
        if trainer.run not in trained:
            trained.append(trainer.run)
        do_jobs(trainer)
        if len(trained) == number and trainer.envs.steps == 300:
            trained.append(None)
            raise Crash

    monkeypatch.setattr(Trainer, "_do_due_jobs", watched)
    return trained


def test_an_interrupted_sweep_carries_on(monkeypatch):
    trained = interrupt_run(monkeypatch, 2)
    sweep = functools.partial(drl.sweep, {"seed": [0, 1, 2]}, QUICK, checkpoint_every=200)
    with pytest.raises(Crash):
        sweep()
    trained[:] = [None] * 9
    outcomes = sweep()
    assert [run.name for run in trained[9:]] == ["seed=1", "seed=2"]
    assert_same_run(outcomes[1].dir, train("q_learning", seed=1).dir)


def test_a_search_resumes_confirms_on_fresh_seeds_and_writes_a_usable_config(cli, monkeypatch):
    words = [
        "agent=q_learning",
        "env=mars_rover",
        "total_steps=600",
        "num_envs=3",
        "log_every=100",
        "run_dir=study",
    ]
    words += [
        "agent.gamma=0.1,0.99",
        "agent.lr=tag(log,interval(0.3,0.9))",
        "trials=4",
        "seeds=2",
        "confirm_seeds=2",
    ]
    trained = interrupt_run(monkeypatch, 4)
    with pytest.raises(Crash):
        cli("tune", *words)
    trained[:] = [None] * 9
    output = cli("tune", *words)
    assert len(trained[9:]) == 4 * 2 + 2 - 3
    assert "agent.gamma=0.99" in output and "On fresh seeds: 100.0" in output
    seeds = {
        kind: {folder.read_config(run)["seed"] for run in Path("study").glob(f"{kind}_*/seed*")}
        for kind in ("trial", "confirm")
    }
    assert len(seeds["confirm"]) == 2 and not seeds["trial"] & seeds["confirm"]
    tuned = yaml.safe_load(cli("train", "--cfg", "--config-dir=study/configs", *words[:2]))
    assert tuned["agent"] == folder.read_config(next(Path("study").glob("confirm*/seed*")))["agent"]
    assert "other settings" in cli("tune", *words, "agent.epsilon_end=0.3", status=2)
    assert "agent.gamma=2" in cli("tune", *words[:2], "agent.gamma=interval(0.5,2.0)", status=2)
