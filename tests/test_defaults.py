"""Defaults that travel: any scale of rewards and observations, and each kind of observation."""

import functools
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import CONTINUOUS, NEURAL, live, train
from toy_envs import Match, Walk

import drl
from drl.learning.exploration import EpsilonGreedy, HeldNoise
from drl.learning.normalization import DampingNormalizer, PixelNormalizer, ReturnScaler
from drl.run import folder


def scaled(agent, rewards, observations):
    env = gym.make("Pendulum-v1" if agent in CONTINUOUS else "CartPole-v1")
    env = gym.wrappers.TransformObservation(env, lambda x: x * observations, env.observation_space)
    return gym.wrappers.TransformReward(env, lambda reward: reward * rewards)


@pytest.mark.parametrize("agent", NEURAL)
def test_what_is_learnt_does_not_depend_on_units(agent):
    """Powers of two, so that not even rounding differs."""

    def weights(*scales):
        tuning = {"learning_starts": 300} if agent in ("dqn", *CONTINUOUS) else {}
        with live(agent, functools.partial(scaled, agent, *scales), 600, tuning=tuning) as parts:
            return torch.nn.utils.parameters_to_vector(parts.agent.policy.parameters())

    usual = weights(1, 1)
    assert torch.allclose(weights(1024, 1 / 1024), usual, atol=1e-5)
    assert torch.allclose(weights(1 / 1024, 1024), usual, atol=1e-5)


def test_returns_get_their_size_and_values_their_bounds():
    scaler, on = ReturnScaler(1, 0.5, size=10), np.zeros((2, 1), bool)
    scaler.update(np.zeros((2, 1)), on)
    assert scaler.factor == 0
    scaler.update(np.array([[-6.0], [11]]), on)  # The returns so far are 0, 0, -6 and 8.
    assert (scaler.factor, scaler.bounds.tolist()) == (2, [-24, 44])
    scaler.update(np.zeros((996, 1)), np.ones((996, 1), bool))
    assert scaler.scale == pytest.approx(10 / (8 / 5))  # Now that a reward is rare.


def test_targets_are_held_to_what_rewards_allow_also_with_a_bonus_of_the_users():
    with live("dqn", "Constant-v0", 30, tuning={"gamma": 0.5, "n_step": 1}) as parts:
        replay = parts.agent.replay
    batch, wild = replay.experience(torch.arange(2), 0.5), torch.tensor([-1e9, 1e9])
    assert replay.unscaled(replay.possible(wild, batch)).tolist() == pytest.approx([0, 2])
    held = replay.possible(wild, batch._replace(reward=3 * batch.reward))
    assert replay.unscaled(held).tolist() == pytest.approx([0, 6], rel=0.01)


def test_q_values_are_in_the_envs_units():
    tuning = {"gamma": 0.9, "lr": 0.05, "lr_decay_steps": 4000, "tau": 0.2, "train_every": 12}
    seen = {}
    rest = {"tuning": tuning, "total_steps": 4000, "average_steps": 0}
    run = train("dqn", "Constant-v0", lambda report: seen.update(report.metrics), **rest)
    assert drl.load_policy(run.dir).q_values(0) == pytest.approx([10, 10], abs=0.4)
    assert seen["train/q_value"] == pytest.approx(10, abs=0.4)


def test_the_mean_image_is_taken_away_and_all_pixels_get_one_scale():
    normalizer = PixelNormalizer(2)
    normalizer.update(np.array([[100, 9], [108, 7], [108, 9], [100, 7]], np.uint8))
    assert normalizer(torch.tensor([108.0, 7])).tolist() == pytest.approx(
        [4 / 8.5**0.5, -(8.5**-0.5)]
    )


def test_an_entry_that_is_mostly_zero_is_damped_whatever_its_units():
    normalizer = DampingNormalizer(4)
    for row in ([1, 0, 0, 0], [3, 2, 2000, 0]):
        normalizer.update(np.array([row]))
    assert normalizer(torch.tensor([3.0, 2, 2000, 5])).tolist() == pytest.approx(
        [1, 1 / 8, 1 / 8, 0]
    )


def test_held_noise_keeps_its_distribution_and_holds_as_the_law_says():
    rng = np.random.default_rng(0)
    hold = HeldNoise(3, rng)
    noise = np.array([hold(rng.standard_normal((400, 1))) for _ in range(200)])
    assert noise.std() == pytest.approx(1, abs=0.02)
    # Holds of 1, 2 and 3 steps come as 36 : 9 : 4, so 49 holds take 66 steps.
    assert (noise[1:] != noise[:-1]).mean() == pytest.approx(49 / 66, abs=0.01)
    explorer = EpsilonGreedy(2, 60, "zeta")
    actions = np.array([explorer(np.full(50, -1), 0.2, rng) for _ in range(2000)])
    assert (actions >= 0).mean() == pytest.approx(0.2, abs=0.015)


def test_epsilon_waits_for_a_first_sign_of_what_matters():
    with live("dqn", "mountaincar", 600) as silent, live("dqn", "cartpole", 600) as falling:
        assert (silent.agent.epsilon(), falling.agent.epsilon()) == (1, pytest.approx(0.12))


def test_images_get_their_own_defaults_beneath_tuned_files_and_the_command_line():
    Path("mine/tuned/dqn").mkdir(parents=True)
    Path("mine/tuned/dqn/gym.yaml").write_text("agent: {batch_size: 192}")
    given = {"config_dir": "mine", "agent.lr": 0.003, "total_steps": 32, "final_eval_episodes": 0}

    def settings(env, run_dir):
        for _ in range(2):  # The second time, it has to find that nothing has changed.
            drl.train("dqn", env, overrides=given, run_dir=run_dir, resume="auto")
        return folder.read_config(Path(run_dir))["agent"]

    images, numbers = settings(lambda: Match("pixels"), "images"), settings(Walk, "numbers")
    assert images["normalize_images"] and not numbers["normalize_images"]
    assert images["hidden"] != numbers["hidden"]
    assert (images["lr"], images["batch_size"]) == (0.003, 192)
