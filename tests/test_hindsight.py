import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import INTERVALS, assert_same_run, broken_run, live, train

import drl
from drl.errors import ConfigError, RunError

ON = {"hindsight": True}


class Reach(gym.Env):
    """Move along a line for eight steps. Each that ends away from the goal costs 1."""

    observation_space = spaces.Dict(
        achieved_goal=spaces.Box(-9, 9, (1,), float), desired_goal=spaces.Box(-9, 9, (1,), float)
    )
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.time = np.zeros(1), self.np_random.uniform(-3, 3, 1), 0
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place, self.time = self.place + action, self.time + 1
        reward = self.compute_reward(self.place, self.goal, {})
        shown = {"achieved_goal": self.place, "desired_goal": self.goal}
        return shown, reward, False, self.time == 8, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(abs(achieved_goal - desired_goal).max() > 0.3)


class ReachAndStop(Reach):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return achieved_goal[0] > 1


@pytest.mark.parametrize("kind", [Reach, ReachAndStop])
def test_each_copy_has_a_goal_from_later_in_its_episode_and_that_goals_reward(kind):
    tuning = {**ON, "hindsight_goals": 2, "buffer_size": 400, "learning_starts": 999}
    with live("td3", kind, 240, tuning=tuning) as parts:
        stored = (x[:720].reshape(30, 3, 8, -1) for x in parts.agent.replay.buffer.arrays)
    now, actions, rewards, after, terminated, _ = stored
    assert (actions == actions[:, :1]).all() and (now[..., 0] == now[:, :1, :, 0]).all()
    assert (now[..., 1] == after[..., 1]).all() and np.ptp(now[:, 0, :, 1], axis=1).max() == 0
    assert (rewards[..., 0] == (abs(after[..., 0] - after[..., 1]) <= 0.3) - 1).all()
    found = now[:, 1:, :, 1, None] == after[:, 1:, None, :, 0]  # [episode, copy, step, source]
    assert np.triu(found).any(-1).all() and found[..., 0, :].any((0, 1)).all()
    # Once the env has been seen to go on from its goal, so do the copies.
    expected = after[15:, 1:, :, 0] > 1 if kind is ReachAndStop else False
    assert (terminated[15:, 1:, :, 0] == expected).all()


def test_bits_are_flipped_with_hindsight_and_not_without():
    rest = {"kwargs": {"bits": 10}, "total_steps": 8000, "compile": True, "final_eval_episodes": 40}
    tuning = {"hidden": [64], "batch_size": 64, "buffer_size": 8000, "gamma": 0.9}
    tuning |= {"epsilon_hold": 1, "train_every": 2, "value_scale": 1}
    runs = (
        train("dqn", "bit_flip", tuning=tuning | {"hindsight": x}, **rest) for x in (True, False)
    )
    with_it, without = (run.summary["eval_success_rate"] for run in runs)
    assert with_it > 0.85 and without < 0.3


@pytest.mark.parametrize("agent", ["sac", "td3"])
def test_a_continuous_goal_is_reached(agent):
    tuning = {**ON, "hidden": [32, 32], "batch_size": 64, "buffer_size": 6000, "gamma": 0.8}
    tuning |= {"train_every": 1, "learning_starts": 600}
    run = train(agent, Reach, tuning=tuning, total_steps=6000, compile=True, final_eval_episodes=40)
    assert run.summary["eval_success_rate"] > 0.85


@pytest.mark.parametrize(
    ("agent", "env", "tuning"), [("dqn", "bit_flip", {"prioritized": True}), ("sac", Reach, {})]
)
def test_it_resumes_exactly_with_workers(agent, env, tuning):
    rest = {"tuning": ON | tuning, **INTERVALS}
    assert_same_run(train(agent, env, **rest).dir, broken_run(agent, env, workers=2, **rest))


def test_an_env_that_it_does_not_fit_is_named():
    with pytest.raises(ConfigError, match="an achieved_goal and a desired_goal"):
        drl.train("dqn", "cartpole", overrides={"agent.hindsight": True})
    with pytest.raises(ConfigError, match="separate envs, each with a method compute_reward"):
        train("sac", lambda: gym.vector.SyncVectorEnv([Reach] * 2), tuning=ON)
    with pytest.raises(RunError, match="Does a wrapper change rewards"):
        train("sac", lambda: gym.wrappers.TransformReward(Reach(), lambda r: r + 1), tuning=ON)
