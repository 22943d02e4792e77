"""Nothing that a run has achieved is lost, whatever was done to its folder in the meantime."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch
import yaml
from helpers import (
    Crash,
    assert_same_run,
    contents,
    crash_at,
    curves,
    last_state,
    train,
)
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import drl
from drl.errors import ConfigError, RunError
from drl.learning import capacity
from drl.run import tensor_files
from drl.run.checkpoints import list_checkpoints
from drl.training.evaluator import Evaluator


def crashed(agent="q_learning", **options):
    with pytest.raises(Crash):
        train(agent, run_dir="run", checkpoint_every=200, callback=crash_at(300), **options)
    return Path("run")


@pytest.mark.parametrize("tidying", ["folder", "files", "newest", "unfinished"])
def test_a_run_whose_checkpoints_are_gone_is_refused_untouched_and_still_of_use(tidying):
    run = crashed() if tidying == "unfinished" else train("q_learning", checkpoint_every=200).dir
    for path in list_checkpoints(run)[-1 if tidying == "newest" else 0 :]:
        path.unlink()
    if tidying == "folder":
        (run / "checkpoints").rmdir()
    before = contents(run)
    for how in ({"resume": run}, {"resume": "auto", "run_dir": run}):
        with pytest.raises(RunError, match=r"gone\..*init_from="):
            drl.train(**how)
    assert contents(run) == before
    assert drl.evaluate(run, episodes=1).episodes == 1 and drl.report(run).exists()
    train("q_learning", init_from=run, total_steps=9)


def test_an_extension_never_loses_the_closing_evaluations_better_policy(monkeypatch):
    play = Evaluator._play

    def best_at_300(self, *arguments):
        scores = play(self, *arguments)
        return scores._replace(returns=0 * scores.returns + (self._parts.envs.steps == 300))

    monkeypatch.setattr(Evaluator, "_play", best_at_300)
    run = train("dqn", total_steps=300, eval_every=200)
    before = (run.dir / "policy.pt").read_bytes()
    for steps in (600, 900):
        assert drl.train(resume=run.dir, total_steps=steps).summary["policy_step"] == 300
    kept = tensor_files.load(run.dir / "policy.pt")
    Path("before.pt").write_bytes(before)
    key = "layers.0.weight"
    assert torch.equal(kept["weights"][key], tensor_files.load(Path("before.pt"))["weights"][key])


@pytest.mark.parametrize("on_another_disk", [False, True])
def test_linked_checkpoints_of_another_run_are_left_alone(on_another_disk):
    first = train("q_learning", total_steps=200, checkpoint_every=100, run_dir="first").dir
    if on_another_disk:
        (first / "checkpoints").symlink_to((first / "checkpoints").rename("disk").absolute())
    drl.train(resume=first, total_steps=300)
    assert (first / "checkpoints").is_symlink() == on_another_disk
    second = shutil.copytree(first, Path("second"), ignore=shutil.ignore_patterns("checkpoints"))
    (second / "checkpoints").symlink_to((first / "checkpoints").resolve())
    before = contents(first / "checkpoints")
    drl.train(resume=second, total_steps=600)
    assert contents(first / "checkpoints") == before
    assert_same_run(second, train("q_learning").dir)


def test_a_table_saved_by_an_editor_keeps_every_row_or_is_refused():
    table = crashed() / "episodes.csv"
    original = table.read_bytes()
    table.write_bytes(original.replace(b",", b";"))
    before = contents("run")
    with pytest.raises(RunError, match="saved in another form"):
        drl.train(resume="run")
    assert contents("run") == before
    table.write_bytes(b"\xef\xbb\xbf" + original.replace(b"\n", b"\r\n") + b"30")
    assert_same_run(drl.train(resume="run").dir, train("q_learning").dir)


def test_a_running_tensorboard_follows_a_resume():
    watching = EventAccumulator(str(crashed()), {"tensors": 0})

    def shown():
        points = watching.Reload().Tensors("train/epsilon")
        return [point.step for point in points]

    assert shown() == [102, 201, 300]
    drl.train(resume="run", log_every=250)
    assert (
        shown() == [step for step, _ in curves("run")["train/epsilon"]] == [102, 201, 252, 501, 600]
    )


PEAK = """
import resource, sys, drl, gymnasium as gym, numpy as np
class Wide(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (25_000,)), gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return np.ones(25_000, "f"), {}
    def step(self, action): return np.ones(25_000, "f"), 0.0, True, False, {}
agent = dict(buffer_size=2000, hidden=[], learning_starts=9999, normalize_observations=False)
drl.train("dqn", Wide, overrides={f"agent.{k}": v for k, v in agent.items()}, run_dir="run",
    resume="auto", total_steps=sys.argv[1], final_eval_episodes=0, eval_every=0, device="cpu")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""


def test_a_resume_needs_little_more_memory_than_training_did():
    peaks = [
        int(subprocess.check_output([sys.executable, "-c", PEAK, n])) for n in ("2000", "2008")
    ]
    assert peaks[1] < peaks[0] + 100  # The buffer is 400 MB.


def test_running_out_of_memory_is_not_taken_for_damage(monkeypatch):
    def exhausted(*_, **__):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    run = crashed()
    monkeypatch.setattr(torch, "load", exhausted)
    with pytest.raises(RunError, match="not enough free memory"):
        drl.train(resume=run)
    assert len(list_checkpoints(run)) == 1


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "3e8", "job/memory.stat": "anon 100000000"}),
        (
            "4:cpu,memory:/docker/a",
            {"memory/memory.limit_in_bytes": "3e8", "memory/memory.stat": "total_rss 100000000"},
        ),
    ],
)
def test_a_containers_memory_limit_refuses_a_buffer_at_the_start(membership, files, monkeypatch):
    for name, text in {**files, "self": membership}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text.replace("3e8", "300000000"))
    monkeypatch.setattr(capacity, "MEMBERSHIP", Path("self"))
    monkeypatch.setattr(capacity, "GROUPS", Path())
    with pytest.raises(ConfigError, match=r"0\.2 GB of this container's"):
        train("dqn", tuning={"buffer_size": 20_000_000})


def test_a_project_with_a_config_and_checkpoints_is_an_ordinary_folder(cli):
    Path("checkpoints").mkdir()
    Path("config.yaml").write_text(cli("train", "--cfg"))
    Path("project_envs.py").write_text("import toy_envs")
    assert train("q_learning", total_steps=9, **{"env.id": "project_envs:Walk-v0"}).summary


def test_code_that_came_with_a_run_is_imported_only_when_named(cli):
    run = train("q_learning", total_steps=9, run_dir="share/run").dir
    Path("share/helper.py").write_text("open('ran', 'w'); import toy_envs")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["env"]["id"] = "share.helper:Walk-v0"
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    commands = ("train", "resume=share/run"), ("evaluate", "run=share/run")
    for command in (*commands, ("play", "run=share/run", "out=a.gif")):
        assert "imports=share.helper" in cli(*command, status=2)
    assert not Path("ran").exists()
    for command in commands:
        cli(*command, "imports=share.helper")
        del sys.modules["share.helper"], sys.modules["share"]
    assert Path("ran").exists() and last_state(run)["envs"]["steps"] == 9


def test_a_report_keeps_envs_from_functions_apart_and_counts_a_copy_once():
    for name in ("FrozenLake-v1", "Taxi-v4"):
        runs = [
            train("q_learning", lambda name=name: gym.make(name), seed=s, checkpoint_every=300)
            for s in (0, 1)
        ]
    drl.train(env=lambda: gym.make("Taxi-v4"), resume=list_checkpoints(runs[0].dir)[0])
    with drl.report().with_suffix(".csv").open(encoding="utf-8-sig") as file:
        rows = [(row["env"], row["runs"]) for row in csv.DictReader(file)]
    assert rows == [("FrozenLake-v1", "2"), ("Taxi-v4", "2")]


def test_a_policy_loads_on_the_cpu_whatever_the_default_device(cartpole_run):
    table = train("options", total_steps=9).dir
    torch.set_default_device("meta")
    try:
        assert drl.load_policy(cartpole_run)([0.0] * 4) in (0, 1)
        assert drl.load_policy(table)(4) in (0, 1)
    finally:
        torch.set_default_device(None)
