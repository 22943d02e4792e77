"""Envs that are already batched."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.wrappers import vector
from helpers import INTERVALS, assert_same_run, broken_run, live, logged_returns, train
from toy_envs import Batched, Constant, Doors

import drl
from drl.errors import ConfigError, RunError
from drl.loop import interact

MODES = ["NextStep", "SameStep", "Disabled"]


class Numbered(gym.Env):
    """Shows (episode, step, last action) and pays 1, for 1 to 6 steps that end either way."""

    observation_space, action_space = gym.spaces.Box(0, 1e6, (3,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.time = self.np_random.integers(10**6), 0
        return np.float32([self.episode, 0, 0]), {}

    def step(self, action):
        self.time += 1
        ended, cut = self.time == 1 + self.episode % 6, self.episode % 4 < 2
        info = {"is_success": self.time > 3} if ended else {}
        shown = np.float32([self.episode, self.time, action])
        return shown, 1.0, ended and not cut, ended and cut, info


def batched(kind, make, mode="NextStep"):
    if kind == "native":
        return lambda: Batched(make, mode=mode)
    inner = gym.vector.AsyncVectorEnv if kind == "async" else gym.vector.SyncVectorEnv
    wrap = vector.ClipReward if kind == "wrapped" else lambda env, **_: env
    return lambda: wrap(inner([make] * 3, autoreset_mode=mode), min_reward=-9)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["sync", "native"])
def test_every_row_is_a_real_transition_in_each_mode(kind, mode, monkeypatch):
    seen, episodes, tuning = [], [], {"memory": "gru", "memory_size": 1}
    with live("dqn", batched(kind, Numbered, mode), tuning=tuning) as parts:
        monkeypatch.setattr(parts.agent, "observe", seen.append, raising=False)
        for finished, _ in itertools.islice(interact(parts.agent, parts.envs), 200):
            episodes += finished
    now, action, reward, after, terminated, truncated = map(np.array, zip(*seen, strict=True))
    assert np.array_equal(after[..., :3], np.stack([now[..., 0], now[..., 1] + 1, action], 2))
    is_last = after[..., 1] == 1 + now[..., 0] % 6
    assert np.array_equal(terminated, is_last & (now[..., 0] % 4 >= 2)) and (reward == 1).all()
    ended = terminated | truncated
    assert ended[is_last].all() and np.array_equal(after[:-1][~ended[:-1]], now[1:][~ended[:-1]])
    assert np.array_equal(now[..., 3] == 0, now[..., 1] == 0)  # Memory starts afresh.
    assert len(episodes) > 100
    assert all(e.score == e.length and e.metrics == {"is_success": e.length > 3} for e in episodes)


@pytest.mark.parametrize("kind", ["native", "wrapped"])
def test_a_time_limit_is_not_an_end_for_an_env_that_spends_a_step_on_its_reset(kind):
    limits = itertools.cycle([3, 4, 5])
    make = batched(kind, lambda: gym.wrappers.TimeLimit(Constant(), next(limits)))
    run = train("q_learning", make, tuning={"gamma": 0.9, "lr": 0.5}, total_steps=1500)
    assert drl.load_policy(run.dir).q_values(0) == pytest.approx([10, 10], rel=1e-3)


@pytest.mark.parametrize(("kind", "mode"), [*(("sync", m) for m in MODES), ("async", "NextStep")])
def test_gymnasiums_own_vector_envs_resume_exactly_with_masks(kind, mode, capsys):
    make = batched(kind, lambda: Doors(via="info" if mode == "SameStep" else "method"), mode)
    options = {**INTERVALS, "total_steps": 300, "tuning": {"memory": "gru"}, "num_envs": 8}
    run = train("ppo", make, **options)
    assert_same_run(run.dir, broken_run("ppo", make, crashes=(60, 250), **options))
    assert not capsys.readouterr().err


def test_an_env_that_cannot_be_restored_says_so_at_the_start_and_one_with_state_can(capsys):
    make = batched("native", Doors)
    run = train("dqn", make, total_steps=90)
    assert "a resume begins new episodes" in capsys.readouterr().err
    assert drl.train(env=make, resume=run.dir, total_steps=180).summary["steps"] == 180

    class Saved(CartPoleVectorEnv):
        def state_dict(self):
            return [self.state, self.steps, self.prev_done, self.np_random.bit_generator.state]

        def load_state_dict(self, state):
            self.state, self.steps, self.prev_done, self.np_random.bit_generator.state = state

    capsys.readouterr()
    run = train("dqn", lambda: Saved(5), **INTERVALS)
    assert_same_run(run.dir, broken_run("dqn", lambda: Saved(5), **INTERVALS))
    assert not capsys.readouterr().err


def test_a_vector_env_is_scored_beneath_its_wrappers_and_the_policy_keeps_their_statistics():
    def make(**kwargs):
        env = gym.make_vec("CartPole-v1", 4, **kwargs)
        return vector.NormalizeReward(vector.NormalizeObservation(env))

    run = train("ppo", make, final_eval_episodes=6)
    returns = logged_returns(run.dir)
    assert (returns == returns.round()).all() and returns.min() >= 8
    assert drl.load_policy(run.dir).standardize["spread"][0] < 0.5
    result = drl.evaluate(run.dir, make, episodes=6)
    assert len(result.returns) == 6 and result.mean == result.mean_length
    assert drl.play(run.dir, make, out="pole.gif").stat().st_size


@pytest.mark.parametrize(
    ("inner", "options", "message"),
    [
        (lambda: gym.wrappers.NormalizeObservation(Numbered()), {}, "NormalizeObservation would"),
        (Numbered, {"workers": 2}, "steps its own"),
        (Numbered, {"env.remake_each_episode": True}, "needs separate instances"),
    ],
)
def test_what_a_vector_env_cannot_do_is_refused(inner, options, message):
    with pytest.raises(ConfigError, match=message):
        train("ppo", batched("sync", inner), **options)


def test_an_env_that_restarts_at_once_without_saying_so_is_found_out():
    def make():
        env = Batched(Numbered, mode="SameStep")
        env.metadata = {}
        return env

    with pytest.raises(RunError, match="autoreset_mode"):
        train("ppo", make)


def test_envpool_trains_by_its_seed_and_is_scored_on_gymnasium():
    pytest.importorskip("envpool")  # Its extra takes 750 MB, so the test extra leaves it out.
    runs = [train("ppo", "cartpole", seed=seed, **{"env.envpool": True}) for seed in (0, 0, 1)]
    assert_same_run(runs[0].dir, runs[1].dir)
    assert logged_returns(runs[0].dir)[:9].tolist() != logged_returns(runs[2].dir)[:9].tolist()
    assert drl.evaluate(runs[0].dir, episodes=2).solved_return == 475
    assert drl.train(resume=runs[0].dir, total_steps=900).summary["steps"] == 900
