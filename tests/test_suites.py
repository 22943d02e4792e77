"""The presets of the standard benchmarks, on the real packages."""

import importlib.util

import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_same_run, broken_run, live, logged_returns, train

import drl
from drl.envs import suites
from drl.errors import ConfigError, DrlError


def play(env, seed, steps):
    first, actions = env.reset(seed=seed)[0], np.random.default_rng(0).integers(4, size=steps)
    return np.array([first, *(env.step(action)[0] for action in actions)])


def test_an_atari_game_is_decided_by_its_seed_alone_and_is_the_emulators_own():
    used, fresh = (suites.atari("ALE/Breakout-v5") for _ in range(2))
    other = play(used, 1, 100)
    assert other.shape == (101, 4, 84, 84) and other.dtype == np.uint8
    assert np.array_equal(play(used, 2, 100), again := play(fresh, 2, 100))
    assert not np.array_equal(other, again)
    steady = {"repeat_action_probability": 0.0}
    stock = gym.make("ALE/Breakout-v5", frameskip=1, **steady)
    stock = gym.wrappers.AtariPreprocessing(stock, noop_max=0)
    ours = suites.atari("ALE/Breakout-v5", **steady)
    ours.set_wrapper_attr("noop_max", 0)
    assert np.array_equal(play(ours, 3, 100)[1:, -1], play(stock, 3, 100)[1:])


def test_atari_scores_are_whole_games_though_the_agent_sees_signs():
    rest = {"env.id": "ALE/SpaceInvaders-v5", "num_envs": 1, "total_steps": 1000}
    seen = {"learning_starts": 2000, "buffer_size": 1000, "convolutions": [[2, 8, 8]]}

    def look(report):
        seen["rewards"] = report.agent.replay.buffer.arrays.reward.copy()

    run = train("dqn", "atari", look, tuning=dict(seen), final_eval_episodes=0, **rest)
    length = int(np.loadtxt(run.dir / "episodes.csv", delimiter=",", skiprows=1, ndmin=2)[0, 2])
    assert set(seen["rewards"].ravel()) == {0, 1} and length > 250  # Three lives, not one.
    assert logged_returns(run.dir)[0] >= 5 * seen["rewards"][:length].sum() > 0


@pytest.mark.parametrize(
    ("agent", "env"), [("dqn", "pong"), ("ppo", "minatar"), ("ppo", "minigrid"), ("td3", "ant")]
)
def test_a_preset_resumes_exactly(agent, env):
    rest = {"checkpoint_every": 70, "final_eval_episodes": 0, "total_steps": 300, "num_envs": 2}
    rest["tuning"] = {"convolutions": [[2, 8, 8]]} if env == "pong" else {}
    assert_same_run(train(agent, env, **rest).dir, broken_run(agent, env, crashes=[200], **rest))


def test_minatar_is_filmed_and_minigrid_keeps_a_mission_that_varies():
    assert drl.play(train("ppo", "minatar", total_steps=66).dir, out="game.gif").stat().st_size
    assert "mission" not in suites.minigrid("MiniGrid-DoorKey-5x5-v0").observation_space.spaces
    env = suites.minigrid("MiniGrid-Fetch-5x5-N2-v0")
    assert len({tuple(env.reset(seed=seed)[0]["mission"]) for seed in range(9)}) > 1


@pytest.mark.parametrize(
    ("env", "module", "extra"),
    [
        ("pong", "ale_py", "atari"),
        ("ant", "mujoco", "mujoco"),
        *[[x] * 3 for x in ("minatar", "minigrid")],
    ],
)
def test_a_missing_extra_is_named_with_its_command(env, module, extra, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if x == module else find(x))
    with pytest.raises(DrlError, match=rf'pip install "\.\[{extra}\]"'):
        drl.train("ppo", env)


def test_an_id_from_elsewhere_is_refused():
    with pytest.raises(ConfigError, match="takes an id such as ALE/Breakout-v5"):
        live("dqn", "atari", **{"env.id": "CartPole-v1"}).__enter__()
    with pytest.raises(ConfigError, match="Cannot make ALE/Pnog-v5"):
        drl.train("dqn", "ALE/Pnog-v5")
