"""Envs as people write them: each gives the right result, or a message that names the cause."""

import functools
import multiprocessing
import random
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
import toy_envs
from gymnasium import spaces
from helpers import (
    INTERVALS,
    arguments,
    assert_same_run,
    broken_run,
    launch,
    live,
    logged_returns,
    settings,
    train,
    wait_until,
)
from toy_envs import UNIT, AnySpaces, Scripted

import drl
from drl.config import ImageSettings
from drl.envs import randomness
from drl.errors import ConfigError, RunError
from drl.spaces import ActionCodec, ObservationCodec
from drl.spaces.structure import describe, rebuild

LEARNS = {"lr": 0.01, "gamma": 0.1, "n_step": 1, "epsilon_end": 0, "epsilon_hold": 1}
FAST = {"compile": True, "total_steps": 1500, "final_eval_episodes": 10}


def by_hand(policy, env, episodes=10):
    total = 0.0
    for seed in range(episodes):
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, ended = total + reward, terminated or truncated
    return total / episodes


def test_a_board_of_zeros_and_ones_is_learnt():
    run = train("dqn", "Cue-v0", kwargs={"form": "board"}, tuning=LEARNS | {"lr": 0.003}, **FAST)
    assert run.summary["eval_return_mean"] == 10


@pytest.mark.parametrize(
    ("space", "given", "layout"),
    [
        (spaces.Box(0, 1, (8, 8, 12), np.uint8), {}, (True, 1)),
        (spaces.Box(0, 1, (8, 8, 12), np.uint8), {"channels": "first"}, (False, 1)),
        (spaces.Box(0, 255, (12, 8, 8)), {}, (False, 255)),
        (spaces.Box(0, 255, (4, 21, 16, 3), np.uint8), {}, (True, 255)),
        (spaces.Box(-np.inf, np.inf, (3, 9, 20)), {}, (False, 1)),
        (
            spaces.Box(0, 1, (8, 8, 12), np.uint8),
            {"channels": "shorter", "scale": "dtype"},
            (False, 255),
        ),
    ],
)
def test_an_images_layout_and_scale(space, given, layout):
    (part,) = ObservationCodec(space, ImageSettings(**given)).parts
    assert (part.channels_last, part.divisor) == layout


def test_the_layout_is_stated_at_the_start_and_saved_with_the_policy(capsys):
    env = functools.partial(AnySpaces, spaces.Box(0, 1, (8, 8, 12), np.uint8), spaces.Discrete(2))
    given = {"env.images.channels": "first", "agent.normalize_images": False}
    run = train("dqn", env, total_steps=9, progress=True, **given)
    assert "(8, 8, 12) with channels first, divided by 1" in capsys.readouterr().err
    assert not drl.load_policy(run.dir).network.observations.parts[0].channels_last


@pytest.mark.parametrize("source", ["numpy", "random", "torch"])
def test_an_env_that_draws_from_a_global_generator_is_seeded_independent_and_resumable(source):
    def callers():
        return np.random.get_state()[1].tolist(), random.getstate(), torch.get_rng_state().tolist()

    options, before = {"kwargs": {"source": source}, **INTERVALS, "total_steps": 300}, callers()
    alone = train("dqn", "Cue-v0", **options).dir
    assert callers() == before
    np.random.rand(), random.random(), torch.rand(1)
    assert_same_run(alone, broken_run("dqn", "Cue-v0", crashes=(60, 250), workers=3, **options))
    with live("dqn", "Cue-v0", 120, kwargs={"source": source}, workers=3) as parts:
        cues = parts.agent.replay.buffer.arrays.next_observation[:40, :, 0]
    assert len(np.unique(cues, axis=1).T) == 3


def test_envs_with_generators_of_their_own_pay_nothing_for_that():
    assert randomness.mentioned_by([toy_envs.Cue()]) == {"numpy", "random", "torch"}
    assert not randomness.mentioned_by([toy_envs.Walk(), gym.make("LunarLander-v3").unwrapped])


def test_one_instance_is_refused_unless_one_is_enough():
    env = toy_envs.Walk()
    with pytest.raises(ConfigError, match="same instance each time"):
        train("dqn", lambda: gym.wrappers.TimeLimit(env, 9))
    assert not list(Path().iterdir())
    runs = [train("dqn", make, num_envs=1) for make in (lambda: env, toy_envs.Walk)]
    assert_same_run(*(run.dir for run in runs))


@pytest.mark.parametrize("route", ["config", "function"])
def test_normalize_observation_gives_one_score_everywhere(route, cli):
    def make():
        return gym.wrappers.NormalizeObservation(toy_envs.Cue())

    options = {"tuning": LEARNS | {"normalize_observations": False}, **FAST, **INTERVALS}
    if route == "config":
        options["env.wrappers"] = ["gymnasium.wrappers:NormalizeObservation"]
    env, factory = ("Cue-v0", None) if route == "config" else (make, make)
    run = train("dqn", env, **options)
    assert logged_returns(run.dir)[-10:].mean() == run.summary["eval_return_mean"] == 10
    assert drl.evaluate(run.dir, factory).mean == 10
    policy = drl.load_policy(run.dir)
    assert by_hand(policy, toy_envs.Cue()) == 10
    with pytest.raises(RunError, match="standardised already"):
        by_hand(policy, make())
    policy.prepare(wrapped := make())
    assert by_hand(policy, wrapped) == 10
    if route == "config":
        exported = torch.export.load(drl.export(run.dir, format="pt2")).module()
        assert exported(torch.tensor([[100.0], [101.0]])).tolist() == [0, 1]
        assert_same_run(run.dir, broken_run("dqn", env, crashes=(250, 900), **options))


def test_a_users_own_stateful_wrapper_gives_one_score_everywhere():
    options = {"env.wrappers": ["toy_envs:Centre"], **FAST, **INTERVALS, "total_steps": 2400}
    options["tuning"] = LEARNS | {"normalize_observations": False}
    run = train("dqn", "Cue-v0", **options)
    assert run.summary["eval_return_mean"] == drl.evaluate(run.dir).mean == 10
    policy, env = drl.load_policy(run.dir), toy_envs.Centre(toy_envs.Cue())
    with pytest.raises(RunError, match=r"Centre.*policy\.prepare\(env\)"):
        by_hand(policy, env)
    policy.prepare(env)
    assert by_hand(policy, env) == 10
    assert_same_run(run.dir, broken_run("dqn", "Cue-v0", crashes=(250,), **options))


@pytest.mark.parametrize(("own_return", "score"), [("innermost", 5), ("as_made", 50)])
def test_a_wrapper_inside_an_env_function_does_not_change_the_score(own_return, score):
    def make():
        return toy_envs.TimesTen(gym.make("toy_envs:Constant-v0"))

    run = train("q_learning", make, total_steps=90, **{"env.own_return": own_return})
    assert {*logged_returns(run.dir), run.summary["eval_return_mean"]} == {score}
    assert drl.evaluate(run.dir, make).mean == score


@pytest.mark.parametrize("remake", [False, True])
def test_scores_are_whole_games_though_a_wrapper_ends_episodes_at_each_life(remake, capsys):
    options = {"env.wrappers": ["toy_envs:EpisodicLife"], "env.remake_each_episode": remake}
    run = train("dqn", "Lives-v0", **options, **INTERVALS)
    assert {*logged_returns(run.dir), run.summary["eval_return_mean"]} == {12}
    assert set(drl.evaluate(run.dir, episodes=20).returns) == {12}
    assert_same_run(run.dir, broken_run("dqn", "Lives-v0", **options, **INTERVALS))
    assert not capsys.readouterr().err


def test_a_long_episode_is_scored_whole_and_an_endless_one_is_marked_as_cut(cli, monkeypatch):
    make = functools.partial(Scripted, spaces.Discrete(1), lambda *step: step, 35_040)
    summary = train("q_learning", make, compile=True).summary
    assert (summary["eval_return_mean"], summary["eval_episodes_cut"]) == (-35_040, 0)
    monkeypatch.setattr("drl.evaluation._LONGEST_PROBE", 12_000)
    endless = settings("q_learning", "Endless-v0", compile=True, run_dir="run")
    assert "10000.00 +/- 0.00 over 2 fresh episodes, 2 of which never ended" in cli(
        "train", *arguments(endless), "env.solved_return=5"
    )
    result = drl.evaluate("run", episodes=1)
    assert (result.episodes_cut, result.solved) == (1, None) and "cut short" in str(result)


def test_an_env_of_which_only_one_can_be_open(cli):
    plain = train("dqn", "Single-v0", num_envs=1).dir
    words = arguments({**settings("dqn", "Single-v0"), "eval_every": 100, "video_every": 300})
    words.remove("num_envs=3")
    cli("train", *words, "env.exclusive=true", "run_dir=run")
    assert (plain / "episodes.csv").read_text() == Path("run/episodes.csv").read_text()
    cli("train", "resume=run", "total_steps=700")
    cli("evaluate", "run=run", "episodes=3")
    cli("play", "run=run", "out=a.gif")
    assert "needs num_envs=1" in cli("train", *words, "env.exclusive=true", "num_envs=2", status=2)
    assert not toy_envs.Single.open


def showing(observation):
    return lambda _, *rest: (observation, *rest)


BYTES = spaces.Box(0, 9, (2,), np.uint8)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("space", "third", "message"),
    [
        (spaces.Discrete(3), showing(3), "observation 3 is out of range"),
        (spaces.Discrete(3), showing(0.5), "observation 0.5 holds float64"),
        (spaces.MultiDiscrete([2, 2]), showing(np.array([0, -1])), "out of range"),
        (BYTES, showing(np.array([0.5, 1])), "holds float64 values"),
        (BYTES, showing(np.uint8([0, 10])), "out of range"),
        (spaces.Box(0, 1, (4,)), showing(np.zeros(1, "f")), r"has shape \(1,\)"),
        (spaces.Box(0, 1, (4,)), showing(None), "None is not made of numbers"),
        (spaces.Dict(a=UNIT), showing({"b": 0}), r"no entry \['a'\]"),
        (UNIT, lambda o, r, *rest: (o, np.ones(2), *rest), "reward .* is not one number"),
        (UNIT, lambda o, r, ended, *_: (o, r, ended, {}), "four values.*old Gym API"),
    ],
)
def test_a_step_that_breaks_the_api_is_named_with_its_env_and_step(space, third, message, workers):
    with pytest.raises(RunError, match=rf"^Scripted, at step 9 \(env \d\): .*{message}"):
        train("dqn", lambda: gym.wrappers.TimeLimit(Scripted(space, third), 99), workers=workers)


def test_harmless_departures_are_accepted():
    def third(observation, reward, ended, *rest):
        return [5.0], np.array([reward]), np.array([ended]), *rest

    run = train("dqn", functools.partial(Scripted, UNIT, third), total_steps=60)
    assert {*logged_returns(run.dir), run.summary["eval_return_mean"]} == {-5}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.finfo("f").min, np.finfo("f").max, (1,)),
        spaces.Box(-np.inf, np.inf, (1,), np.int64),
        spaces.Box(-np.inf, np.inf, (1,), np.int8),
    ],
)
def test_bounds_that_stand_for_infinity_are_treated_so(space):
    for each in (space, rebuild(describe(space))):
        assert ActionCodec(each).decode(np.float32([[3]])).tolist() == [[3]]
    with pytest.raises(ConfigError, match="agent=sac cannot take actions"):
        train("sac", functools.partial(AnySpaces, UNIT, space))


def test_a_discrete_space_of_another_dtype_evaluates():
    make = functools.partial(AnySpaces, *[spaces.Discrete(3, dtype=np.int32)] * 2)
    assert drl.evaluate(train("dqn", make, total_steps=9).dir, make).mean == 4


def test_workers_bear_torch_threads_and_leave_no_process_behind():
    words = arguments(settings("dqn", "Heavy-v0", workers=2, threads=2, total_steps=90))
    with launch(*words) as process:
        assert process.wait(120) == 0
    (note,) = Path().glob("child*")
    pid = int(note.name.removeprefix("child"))
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie", 5)


def test_workers_leave_the_start_method_open(monkeypatch):
    monkeypatch.setattr(multiprocessing.context._default_context, "_actual_context", None)
    train("q_learning", workers=2, total_steps=9)
    assert multiprocessing.get_start_method(allow_none=True) is None


HUNG = """
import ctypes, pathlib, drl, toy_envs
class Hung(toy_envs.Walk):
    def step(self, action):
        pathlib.Path("hung").touch()
        lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
        libc.pthread_mutex_lock(lock), libc.pthread_mutex_lock(lock)
drl.train("q_learning", Hung)
"""


def test_a_second_sigterm_ends_a_run_whose_env_hangs_outside_python():
    with subprocess.Popen([sys.executable, "-c", HUNG]) as process:
        wait_until(Path("hung").exists)
        process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.terminate()
        assert process.wait(20) == 128 + signal.SIGTERM
