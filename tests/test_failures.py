"""Whatever goes wrong, the cause is named and the last good checkpoint stays."""

import errno
import os
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from helpers import (
    Crash,
    arguments,
    assert_same_run,
    crash_at,
    last_state,
    launch,
    settings,
    train,
    wait_until,
)

import drl
from drl.envs.workers import WorkerError
from drl.errors import ConfigError, RunError
from drl.run import folder, tensor_files
from drl.run.checkpoints import list_checkpoints
from drl.training.curves import Curves


@pytest.mark.parametrize(
    ("fault", "workers", "error", "message"),
    [
        ("observation", 1, RunError, "observation is nan at step 153"),
        ("reward", 1, RunError, "reward is nan at step 153"),
        ("huge", 1, RunError, r"loss/q is (inf|nan) at step 1\d\d"),
        ("raise", 1, ZeroDivisionError, "the toy env broke"),
        ("raise_in_worker", 2, WorkerError, r"toy_envs.py[\s\S]*the toy env broke"),
        ("exit", 2, RunError, "worker 0 died with exit code 7"),
    ],
)
def test_a_fault_stops_the_run_and_spares_the_checkpoint(fault, workers, error, message):
    before = set(psutil.Process().children())
    with pytest.raises(error, match=message):
        train(
            "dqn",
            kwargs={"fault": fault, "after": 50},
            checkpoint_every=120,
            workers=workers,
            run_dir="run",
        )
    state = last_state("run")
    assert (
        state["envs"]["steps"] == 120 and state["agent"]["policy.layers.0.weight"].isfinite().all()
    )
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("later", [1, 300])
def test_a_bad_loss_that_is_read_late_as_on_a_gpu_is_found_though_good_ones_follow(later):
    curves = Curves(on_gpu=True)
    with pytest.raises(RunError, match="loss/q is nan at step 1"):
        for step, loss in enumerate([1.0, torch.nan, *[1.0] * later]):
            curves.add_metrics({"loss/q": torch.tensor(loss), "train/rate": 0.5}, step)
        assert later == 1
        curves.state_dict(9)


def test_one_bad_observation_is_found_among_many():
    with pytest.raises(RunError, match="observation is nan at step 120"):
        train("dqn", kwargs={"fault": "observation", "after": 2}, num_envs=40)


def test_workers_do_not_outlive_a_killed_run():
    with launch(
        *arguments(settings("q_learning", kwargs={"delay": 60}, workers=3, run_dir="run"))
    ) as process:
        wait_until(Path("run/episodes.csv").exists)
        workers = psutil.Process(process.pid).children()
        process.kill()
    assert len(workers) == 2
    wait_until(lambda: not any(w.is_running() and w.status() == "sleeping" for w in workers), 10)


@pytest.mark.parametrize("limit", [500, 12_000])
def test_a_full_disk_is_named_and_the_run_resumes(limit):
    """A limit on file size fails writes part-way, as a full disk does: a log's, then a save's."""
    run = train("dqn", total_steps=300, checkpoint_every=100).dir
    handler, before = (
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(RunError, match=r"Cannot write .*File too large"):
            drl.train(resume=run, total_steps=600)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert last_state(run)["envs"]["steps"] == 300 and not list(run.rglob("*.partial"))
    assert_same_run(drl.train(resume=run, total_steps=600).dir, train("dqn").dir)


def test_a_read_only_folder_is_named(monkeypatch):
    def refuse(*_, **__):  # Permissions would not stop the tests when they run as root.
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    run = train("q_learning").dir
    monkeypatch.setattr(os, "mkdir", refuse)
    monkeypatch.setattr(os, "open", refuse)
    for options in ({"run_dir": "elsewhere", "agent": "sarsa", "env": "taxi"}, {"resume": run}):
        with pytest.raises(RunError, match=r"Cannot write .*Read-only"):
            drl.train(**options)


def test_a_kill_during_a_save_leaves_the_earlier_checkpoints(monkeypatch):
    run = train("dqn", total_steps=300, checkpoint_every=100).dir
    before = list_checkpoints(run)

    save = tensor_files.save

    def die_midway(content, path):
        if path.name != "policy.pt":
            path.with_name(f".{path.name}.partial").write_bytes(b"half")
            raise Crash
        save(content, path)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(tensor_files, "save", die_midway)
        drl.train(resume=run, total_steps=600)
    assert list_checkpoints(run) == before
    assert_same_run(drl.train(resume=run).dir, train("dqn").dir)
    assert len(list((run / "checkpoints").iterdir())) == 3


@pytest.mark.parametrize("place", [0, 11, 0.5, -30, -1, "cut"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(place, capsys):
    run = train("dqn", checkpoint_every=200).dir
    newest = list_checkpoints(run)[-1]
    data = bytearray(newest.read_bytes())
    if place == "cut":
        del data[-100:]
    else:
        data[len(data) // 2 if place == 0.5 else place] ^= 1
    newest.write_bytes(data)
    drl.train(resume=run)
    assert "600.pt is damaged, so step_000000000402.pt is used" in capsys.readouterr().err
    assert newest.with_suffix(".damaged").read_bytes() == data
    assert_same_run(run, train("dqn").dir)


def test_runs_never_share_a_folder():
    with ThreadPoolExecutor(8) as pool:
        made = pool.map(lambda _: folder.create_run(None, "same", lambda run: None), range(8))
    assert len(set(made)) == 8

    def intrude(report):
        with pytest.raises(RunError, match="another process"):
            drl.train(resume="run")
        raise Crash

    with pytest.raises(Crash):
        train("q_learning", run_dir="run", callback=intrude)
    with pytest.raises(ConfigError, match="in use"):
        train("q_learning", run_dir="run")


def edit_config(run, change):
    config = yaml.safe_load((run / "config.yaml").read_text())
    change(config)
    (run / "config.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize(
    "change",
    [
        lambda config: config["agent"].update(target="os:getcwd"),
        lambda config: config["env"].update(wrappers=[{"target": "pathlib:Path"}]),
        lambda config: config["env"].update(id="planted:Walk-v0"),
        lambda config: config["env"].update(id="run.planted:Walk-v0"),
        lambda config: config["env"].update(id="run:Walk-v0"),
        lambda config: config["env"].update(id="unittest.__main__:Walk-v0"),
        lambda config: config["agent"].update(target="planted:Agent"),
    ],
)
@pytest.mark.parametrize("inside", [True, False])
def test_a_saved_config_runs_nothing_of_its_own(change, inside, monkeypatch, tmp_path):
    run = train("q_learning", total_steps=9, run_dir="run").dir
    for name in ("planted.py", "__init__.py"):
        (run / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_config(run, change)
    monkeypatch.chdir(run if inside else tmp_path)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])
    with pytest.raises(ConfigError):
        drl.train(resume=run)
    assert not (tmp_path / "ran").exists()


def test_stored_files_are_plain_data(cartpole_run, monkeypatch):
    for path in [cartpole_run / "policy.pt", *list_checkpoints(cartpole_run)]:
        assert torch.load(path, weights_only=True)["format_version"] == 5

    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    saved = tensor_files.load(cartpole_run / "policy.pt")
    tensor_files.save({**saved, "network": "toy_envs:Walk"}, Path("named.pt"))
    monkeypatch.setattr(tensor_files, "to_plain", lambda content, _: content)
    tensor_files.save({"network": Trap()}, Path("trap.pt"))
    for name, message in (("trap.pt", "more than plain data"), ("named.pt", "Pass its class")):
        with pytest.raises(RunError, match=message):
            drl.load_policy(name)
    assert not Path("ran").exists()


def test_a_newer_format_is_refused():
    with pytest.raises(Crash):
        train("q_learning", run_dir="run", checkpoint_every=50, callback=crash_at(100))
    run = Path("run")
    for path in (run / "policy.pt", list_checkpoints(run)[-1]):
        tensor_files.save({**tensor_files.load(path), "format_version": 99}, path)
    for attempt in (lambda: drl.load_policy(run), lambda: drl.train(resume=run)):
        with pytest.raises(RunError, match=r"\.pt has format 99.*Upgrade"):
            attempt()
    edit_config(run, lambda config: config.update(format_version=99))
    with pytest.raises(RunError, match=r"config\.yaml has format 99"):
        drl.train(resume=run)
