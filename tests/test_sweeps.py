import contextlib
import functools
import ipaddress
import signal
import threading
from pathlib import Path

import psutil
import pytest
import yaml
from helpers import Crash, arguments, assert_same_run, launch, settings, train, wait_until

import drl
from drl.cli.arguments import parse_arguments
from drl.run import folder
from drl.run.checkpoints import list_checkpoints
from drl.sweeps.launchers import Launcher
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


def test_a_search_takes_integers_survives_a_torn_journal_and_keeps_a_users_file(cli):
    mine = Path("configs/tuned/q_learning/mars_rover.yaml")
    mine.parent.mkdir(parents=True)
    mine.write_text("seed: 3")
    words = ["agent=q_learning", "env=mars_rover", "total_steps=80", "run_dir=.", "seeds=1"]
    words += ["agent.epsilon_duration=interval(100,500)", "confirm_seeds=1"]
    cli("tune", *words, "trials=1")
    with Path("study.log").open("a") as journal:
        journal.write('{"op_code": 4, "wor')
    assert "configs_2/tuned" in cli("tune", *words, "trials=2")
    assert mine.read_text() == "seed: 3" and Path("trial_1").exists()
    written = yaml.safe_load(Path("configs_2", *mine.parts[1:]).read_text())
    assert isinstance(written["agent"]["epsilon_duration"], int)


def signal_the_job(*numbers):
    """Once it trains, send each signal to the process that holds the first job's folder."""

    def send():
        for count, number in enumerate(numbers, 1):
            wait_until(
                lambda count=count: len(list(Path("sweep/seed=1").glob("events.*"))) == count
            )
            table = Path("sweep/seed=1/episodes.csv")
            wait_until(table.exists)
            size = table.stat().st_size
            wait_until(lambda table=table, size=size: table.stat().st_size > size)
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if any("seed=1/episodes" in file.path for file in process.open_files()):
                        process.send_signal(number)

    thread = threading.Thread(target=send)
    thread.start()
    return thread


SLOW = settings("q_learning", kwargs={"delay": 0.004}, run_dir="sweep")


def test_a_submitit_job_saves_at_its_signals_is_requeued_and_finishes():
    sender = signal_the_job(signal.SIGTERM, signal.SIGUSR2)
    (outcome,) = drl.sweep({"seed": [1]}, {**SLOW, "hydra/launcher": "submitit_local"})
    sender.join()
    assert_same_run(outcome.dir, train("q_learning", seed=1).dir)
    assert len(list_checkpoints(outcome.dir)) == 3
    assert "Requeued" in "".join(path.read_text() for path in Path("sweep").rglob("*.out"))


def test_a_terminated_joblib_worker_is_named_and_its_job_resumes():
    options = {**SLOW, "hydra/launcher": "joblib", "hydra.launcher.n_jobs": 2}
    sender = signal_the_job(signal.SIGTERM)
    stopped, other = drl.sweep({"seed": [1, 2]}, options)
    sender.join()
    assert "Stopped and saved" in stopped.error and not other.error
    resumed, _ = drl.sweep({"seed": [1, 2]}, options)
    assert_same_run(resumed.dir, train("q_learning", seed=1).dir)


def test_a_launchers_own_settings_are_passed_on_as_typed():
    words = ["hydra/launcher=submitit_slurm", "+Hydra.Launcher.additional_parameters.Gres=a"]
    launcher = Launcher(parse_arguments(words))._config.hydra.launcher
    assert launcher.additional_parameters == {"Gres": "a"} and launcher.max_num_timeout > 0
    words = ["hydra/launcher=ray", "+hydra.launcher.ray.init.runtime_env.env_vars.MUJOCO_GL=egl"]
    init = Launcher(parse_arguments(words))._config.hydra.launcher.ray.init
    assert init.runtime_env.env_vars == {"MUJOCO_GL": "egl"}


def test_a_sweep_joins_a_running_ray():
    # drl's own way to start one keeps it on loopback, with nothing probing the network.
    with Launcher({"hydra/launcher": "ray"})._ray_kept_local():
        import ray

        started = ray.init("local", include_dashboard=False, num_cpus=1, object_store_memory=8e7)
        address = started.address_info["gcs_address"]
        assert ipaddress.ip_address(address.rpartition(":")[0]).is_loopback
        words = "-m", *arguments(QUICK), "seed=2", "run_dir=sweep", "hydra/launcher=ray"
        with launch(*words, f"hydra.launcher.ray.init.address='{address}'") as process:
            output = process.communicate()[0]
    assert process.returncode == 0, output
    assert_same_run("sweep/run", train("q_learning", seed=2).dir)
