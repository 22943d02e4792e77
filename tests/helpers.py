"""Shared by the tests: small settings for each agent, and ways to compare runs."""

import contextlib
import itertools
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import drl
from drl.compose import compose
from drl.loop import interact
from drl.pieces import Piece
from drl.run import tensor_files
from drl.run.checkpoints import list_checkpoints
from drl.training.assembly import assembled, resolve

ROOT = Path(__file__).parents[1]
NEURAL = ["dqn", "reinforce", "actor_critic", "ppo", "sac", "td3"]
CONTINUOUS = ["sac", "td3"]
TABULAR = ["q_learning", "sarsa", "expected_sarsa", "dyna_q", "options"]

INTERVALS = {"checkpoint_every": 37, "eval_every": 170, "log_every": 20}

_REPLAY = {"hidden": [16], "batch_size": 16, "buffer_size": 150, "learning_starts": 50}
SMALL = {
    "dqn": {**_REPLAY, "train_every": 4, "epsilon_duration": 400, "epsilon_hold": 3},
    "sac": {**_REPLAY, "train_every": 8},
    "td3": {**_REPLAY, "train_every": 8},
    "reinforce": {"hidden": [16], "batch_episodes": 3},
    "actor_critic": {"hidden": [16], "rollout_steps": 24},
    "ppo": {"hidden": [16], "rollout_steps": 66, "batch_size": 32, "epochs": 2},
    "options": {"subgoals": [0]},
}


def settings(agent, env="Walk-v0", tuning=None, kwargs=None, **rest):
    """Overrides for a quick run. `env` is a toy env's id, a config's name, or None."""
    values = {"agent": agent, "tuned": None, "device": "cpu", "compile": False, "progress": False}
    values |= {"num_envs": 3, "total_steps": 600, "log_every": 100, "eval_every": 0}
    values |= {"eval_episodes": 2, "final_eval_episodes": 2}
    if env and "-v" in env:
        continuous = {"continuous": True} if agent in CONTINUOUS and env != "Match-v0" else {}
        values |= {"env": "gym", "env.id": f"toy_envs:{env}"}
        kwargs = continuous | (kwargs or {})
    elif env:
        values["env"] = env
    values |= {f"env.kwargs.{key}": value for key, value in (kwargs or {}).items()}
    tuning = SMALL.get(agent, {}) | (tuning or {})
    return values | {f"agent.{key}": value for key, value in tuning.items()} | rest


def train(agent, env="Walk-v0", callback=None, **rest):
    factory = env if callable(env) else None
    overrides = settings(agent, None if factory else env, **rest)
    return drl.train(env=factory, overrides=overrides, callback=callback)


@contextlib.contextmanager
def live(agent, env="Walk-v0", steps=0, **rest):
    """An agent and its envs after some steps, for looking inside."""
    factory = env if callable(env) else None
    config = resolve(compose(settings(agent, "gym" if factory else env, **rest)))
    with assembled(config, factory) as parts:
        parts.envs.start()
        for _ in itertools.islice(interact(parts.agent, parts.envs), steps // config.num_envs):
            pass
        yield parts


def arguments(overrides):
    return [f"{key}={'null' if value is None else value}" for key, value in overrides.items()]


def launch(*words, **options):
    """`scripts/train.py` in a process of its own."""
    command = [sys.executable, ROOT / "scripts" / "train.py", *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, **pipes, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def last_state(run):
    return tensor_files.load(list_checkpoints(Path(run))[-1])


def events(run):
    return EventAccumulator(str(run), {"scalars": 0, "images": 0}).Reload()


def curves(run):
    found = events(run)
    tags = [tag for tag in found.Tags()["scalars"] if not tag.startswith("time/")]
    return {tag: [(point.step, point.value) for point in found.Scalars(tag)] for tag in tags}


def assert_identical(a, b, where="state"):
    if isinstance(a, dict):
        assert a.keys() == b.keys(), where
        for key in a:
            assert_identical(a[key], b[key], f"{where}.{key}")
    elif isinstance(a, list | tuple):
        assert len(a) == len(b), where
        for left, right in zip(a, b, strict=True):
            assert_identical(left, right, where)
    elif isinstance(a, np.ndarray | torch.Tensor):
        assert np.asarray(a).tobytes() == np.asarray(b).tobytes(), where
    elif isinstance(a, Piece):
        assert a.path.name == b.path.name, where
    else:
        assert a == b, where


def assert_same_run(a, b):
    a, b = Path(a), Path(b)
    assert (a / "episodes.csv").read_bytes() == (b / "episodes.csv").read_bytes()
    for part in ("agent", "envs"):
        assert_identical(last_state(a)[part], last_state(b)[part], part)
    assert_identical(tensor_files.load(a / "policy.pt"), tensor_files.load(b / "policy.pt"))
    assert curves(a) == curves(b)


def broken_run(agent, *env, crashes=(20, 60, 250, 260, 470), **rest):
    """The first crash precedes any checkpoint, and the second resumes within the warm-up."""
    factory = env[0] if env and callable(env[0]) else None
    with pytest.raises(Crash):
        train(agent, *env, callback=crash_at(crashes[0]), run_dir="broken", **rest)
    for step in crashes[1:]:
        with pytest.raises(Crash):
            drl.train(env=factory, resume="broken", callback=crash_at(step))
    return drl.train(env=factory, resume="broken").dir


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def logged_returns(run):
    return np.loadtxt(Path(run, "episodes.csv"), delimiter=",", skiprows=1, ndmin=2)[:, 1]


class Crash(BaseException):
    """Ends a run as a kill would, with no chance to save."""


def crash_at(step):
    def callback(report):
        if report.steps >= step:
            raise Crash

    return callback
