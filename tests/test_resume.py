"""A resumed run equals an unbroken one, bit for bit."""

import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import toy_envs
import yaml
from helpers import (
    INTERVALS,
    NEURAL,
    TABULAR,
    Crash,
    arguments,
    assert_identical,
    assert_same_run,
    broken_run,
    crash_at,
    curves,
    last_state,
    launch,
    settings,
    train,
    wait_until,
)

import drl
from drl.compose import config_loader
from drl.errors import ConfigError, RunError
from drl.run.checkpoints import list_checkpoints


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        *((agent, {"num_envs": count}) for agent in NEURAL + TABULAR for count in (1, 3)),
        *((agent, {"compile": True}) for agent in NEURAL),
        ("dqn", {"tuning": {"prioritized": True, "epsilon_per": "episode", "target_every": 7}}),
        ("sarsa", {"tuning": {"exploration": "thompson"}}),
        ("options", {"tuning": {"exploration": "ucb"}}),
        ("ppo", {"workers": 2, "average_steps": 100}),
        ("dqn", {"num_envs": 1, "env.exclusive": True, "video_every": 400}),
        ("dqn", {"tuning": {"quantiles": 5, "prioritized": True}, "compile": True}),
        ("sac", {"tuning": {"critics": 3, "critic_torso": "layer_norm"}, "compile": True}),
        ("sac", {"workers": 3, "num_envs": 5}),
    ],
    ids=str,
)
def test_resuming_anywhere_and_often_changes_nothing(agent, options):
    unbroken = train(agent, **INTERVALS, **{**options, "workers": 1})
    assert_same_run(unbroken.dir, broken_run(agent, **INTERVALS, **options))


def test_a_model_damping_and_recency_resume_exactly():
    tuning = {"dynamics": True, "damp_sparse": True, "recency": 1}
    options = {"tuning": tuning, "compile": True, "final_eval_episodes": 1, "checkpoint_every": 130}
    unbroken = train("td3", "pendulum", **options)
    assert_same_run(unbroken.dir, broken_run("td3", "pendulum", crashes=(200, 500), **options))


IN_TEST_SUITES = {"atari", "pong", "minatar", "minigrid", "ant"}


@pytest.mark.parametrize(
    "env", sorted(set(config_loader().get_group_options("env")) - {"gym"} - IN_TEST_SUITES)
)
def test_every_shipped_env_resumes_exactly(env, capsys):
    options = {"checkpoint_every": 130, "final_eval_episodes": 0, "num_envs": 2}
    options["kwargs"] = {"max_episode_steps": 110}
    unbroken = train("actor_critic", env, **options)
    assert_same_run(unbroken.dir, broken_run("actor_critic", env, crashes=(200, 500), **options))
    assert not capsys.readouterr().err


def test_a_curriculum_and_shaping_survive_a_resume():
    stages = [{"kwargs": {"start": [4, y]}, "until_return": 0, "window": 15} for y in (3, 2, 1)]
    options = {
        "env.curriculum": stages,
        "env.shaping": "drl.envs.course.shaping:GoalDistance",
        **INTERVALS,
    }
    unbroken = train("q_learning", "gridworld", tuning={"epsilon_start": 0.1}, **options)
    assert {stage for _, stage in curves(unbroken.dir)["train/curriculum_stage"]} == {0, 1, 2, 3}
    broken = broken_run("q_learning", "gridworld", tuning={"epsilon_start": 0.1}, **options)
    assert_same_run(unbroken.dir, broken)


def test_kill_9_in_mid_episode_of_lunar_lander():
    options = settings(
        "dqn", "lunarlander", total_steps=4500, checkpoint_every=700, eval_every=2000
    )
    with launch(*arguments(options), "run_dir=killed") as process:
        wait_until(lambda: Path("killed/checkpoints/step_000000001401.pt").exists())
        process.kill()
    assert not Path("killed/summary.json").exists()
    assert_same_run(drl.train(overrides=options).dir, drl.train(resume="killed").dir)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_same_command_carries_on(number, cli):
    options = settings("sarsa", kwargs={"delay": 0.001}, workers=2, eval_every=200)
    command = [*arguments(options), "run_dir=my rün", "resume=auto"]
    table = Path("my rün/episodes.csv")
    with launch(*command) as process:
        wait_until(lambda: table.exists() and table.read_text().count("\n") > 2)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
        for member in family:
            member.send_signal(number)
        output = process.communicate()[0]
    assert process.returncode == 128 + number
    assert "train 'resume=my rün'" in output and "Traceback" not in output
    assert len(family) == 2 and not any(member.is_running() for member in family)
    assert 0 < last_state("my rün")["envs"]["steps"] < 600
    cli("train", *command)
    assert_same_run("my rün", drl.train(overrides=options).dir)


def test_a_signal_during_an_evaluation_loses_nothing(monkeypatch):
    unbroken = train("dqn", **INTERVALS)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="step 171"):
        patch.setattr(
            "drl.training.evaluator.play_episodes", lambda *_: signal.raise_signal(signal.SIGTERM)
        )
        train("dqn", run_dir="stopped", **INTERVALS)
    assert_same_run(unbroken.dir, drl.train(resume="stopped").dir)


@pytest.mark.parametrize("agent", ["dqn", "ppo", "expected_sarsa"])
def test_extending_a_moved_run_equals_a_longer_one(agent):
    options = {"tuning": {"lr_decay_steps": 500}, **INTERVALS}
    moved = shutil.move(train(agent, total_steps=250, **options).dir, "переехал сюда")
    extended = drl.train(resume=list_checkpoints(Path(moved))[-1], total_steps="6e2")
    assert_same_run(train(agent, **options).dir, extended.dir)
    assert yaml.safe_load((extended.dir / "config.yaml").read_text())["total_steps"] == 600


def test_going_back_to_an_older_checkpoint_destroys_nothing():
    run = train("dqn", checkpoint_every=200).dir
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    branch = drl.train(resume=list_checkpoints(run)[0]).dir
    assert branch != run and {path: path.read_bytes() for path in before} == before
    assert_same_run(run, branch)


@pytest.mark.parametrize(
    "override",
    [
        {"agent.lr": 0.5},
        {"seed": 4},
        {"agent": "ppo"},
        {"env": "taxi"},
        {"env.kwargs.after": 3},
        {"num_envs": 2},
    ],
)
def test_an_override_that_cannot_apply_is_refused(override):
    run = train("dqn", total_steps=9).dir
    with pytest.raises(ConfigError, match=f"{next(iter(override))}.* cannot change"):
        drl.train(resume=run, overrides=override)
    with pytest.raises(RunError, match="already at step 9"):
        drl.train(resume=run, total_steps=3)
    assert (run / "summary.json").exists()


def test_a_new_run_starts_from_anothers_weights():
    source = train("dqn")
    with pytest.raises(Crash):
        train(
            "dqn",
            init_from=source.dir,
            seed=5,
            total_steps=3,
            run_dir="new",
            callback=crash_at(0),
            log_every=1,
            checkpoint_every=0,
        )
    learnt = drl.load_policy(source.dir).network.layers[0].weight
    with pytest.raises(ConfigError, match="does not fit"):
        train("dqn", init_from=source.dir, tuning={"hidden": [5]})
    shutil.rmtree(source.dir)
    state = last_state(drl.train(resume="new").dir)["agent"]
    assert torch.equal(state["policy.layers.0.weight"], learnt)
    assert torch.equal(state["target.network.layers.0.weight"], learnt)


@pytest.mark.parametrize(("env", "replays"), [("Walk-v0", True), ("WalkWithState-v0", False)])
def test_resuming_replays_only_the_current_episodes_or_nothing(env, replays):
    run = train("q_learning", env, final_eval_episodes=0, total_steps=300).dir
    finished = np.loadtxt(run / "episodes.csv", delimiter=",", skiprows=1)[:, 2].sum()
    before = toy_envs.Walk.steps_taken
    drl.train(resume=run, total_steps=600)
    assert toy_envs.Walk.steps_taken - before == 300 + (300 - finished) * replays
    assert_same_run(run, train("q_learning", env, final_eval_episodes=0).dir)


@pytest.mark.parametrize("agent", ["dqn", "ppo", "reinforce", "sarsa"])
def test_an_env_that_cannot_be_restored_restarts_with_no_false_transition(agent, capsys):
    run = train(agent, kwargs={"fault": "unseeded"}, total_steps=9).dir
    drl.train(resume=run, total_steps=12)
    assert capsys.readouterr().err.count("did not repeat") == 1
    state = last_state(run)["agent"]
    if agent == "reinforce":
        assert state["episodes._extra_state"]["lengths"].tolist() == [1, 1, 1]
    elif agent != "sarsa":
        fields = state[{"dqn": "replay.buffer", "ppo": "rollout"}[agent] + "._extra_state"][
            "fields"
        ]
        assert fields[5][0].all(1).tolist() == [False, False, True, False]
        assert (fields[0][0][3] == 4).all()


def test_an_env_from_a_factory_is_passed_again():
    run = train("dqn", toy_envs.Walk, total_steps=300, final_eval_episodes=0).dir
    with pytest.raises(ConfigError, match="Pass it again"):
        drl.train(resume=run)
    drl.train(env=toy_envs.Walk, resume=run, total_steps=600)
    unbroken = train("dqn", toy_envs.Walk, final_eval_episodes=0).dir
    assert_identical(last_state(run)["agent"], last_state(unbroken)["agent"])
