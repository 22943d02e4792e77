"""What a new user tries first from Python, and what a loaded policy can do."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import train
from toy_envs import AnySpaces, Walk

import drl
from drl.agents.base import Agent
from drl.agents.dqn import DQN
from drl.errors import BrokenEnv, ConfigError, RunError
from drl.learning.tables import QTable
from drl.run.folder import read_config

QUICK = {"total_steps": 64, "compile": False, "progress": False, "final_eval_episodes": 1}


def test_a_gymnasium_id_is_an_env_and_gets_its_tuned_file():
    run = drl.train("ppo", "CartPole-v1", **QUICK)
    assert read_config(run.dir) == read_config(drl.train("ppo", "cartpole", **QUICK).dir)
    assert drl.train("ppo", "CartPole-v1", resume=run.dir, total_steps=96).summary["steps"] == 96
    run = drl.train("ppo", "toy_envs:Walk-v0", **QUICK)
    assert drl.train("ppo", "toy_envs:Walk-v0", resume=run.dir).summary["steps"] == 64
    with pytest.raises(ConfigError, match="Did you mean: `CartPole`"):
        drl.train("ppo", "CartPol-v1")


def test_an_instance_is_used_itself_or_copied_and_never_closed():
    class Mine(Walk):
        def close(self):
            assert self is not mine

    mine, options = Mine(), {**QUICK, "eval_every": 20, "overrides": {"env.eval_max_steps": 30}}
    run = drl.train("sarsa", mine, **options)
    assert mine.age >= 64 and drl.evaluate(run.dir, mine, episodes=2).episodes == 2
    age = mine.age
    assert read_config(drl.train("sarsa", mine, num_envs=4, **options).dir)["num_envs"] == 4
    assert mine.age == age
    with pytest.raises(ConfigError, match="Pass a function"):
        drl.train("ppo", gym.make("LunarLander-v3"), num_envs=4)
    assert drl.train("ppo", gym.make_vec("CartPole-v1", 4), **QUICK).summary["steps"] == 64


def test_evaluating_on_the_one_instance_leaves_its_wrappers_learning():
    def make():
        return gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))

    options = {**QUICK, "total_steps": 200, "eval_every": 50, "eval_episodes": 1}
    env = make()
    run = drl.train("ppo", env, **options)
    assert env.update_running_mean and env.obs_rms.count > run.summary["policy_step"]
    halfway = drl.train("ppo", make(), **{**options, "total_steps": 100}).dir
    drl.train(env=make(), resume=halfway, total_steps=200)
    assert (halfway / "episodes.csv").read_text() == (run.dir / "episodes.csv").read_text()


def test_a_class_is_an_agent_and_a_callback_sees_it():
    class Mine(DQN):
        pass

    class Still(Agent):
        def __init__(self, config, setup):
            super().__init__(config, setup)
            self.policy = QTable(setup.observations, setup.actions)

        def act(self, observations):
            return np.zeros(len(observations), int)

        def observe(self, transition):
            self.steps += len(transition.reward)

    reports = []
    run = drl.train(Mine, "cartpole", callback=reports.append, **QUICK)
    assert type(reports[-1].agent) is Mine and reports[-1].agent.steps == 64
    built_in = read_config(drl.train("dqn", "cartpole", **QUICK).dir)["agent"]
    assert {k for k, v in read_config(run.dir)["agent"].items() if built_in[k] != v} == {
        "name",
        "target",
    }
    assert drl.train(Mine, resume=run.dir, total_steps=96).summary["steps"] == 96
    assert drl.train(Still, "mars_rover", **QUICK).summary["eval_return_mean"] == 100


def test_a_sweep_takes_functions_and_tells_them_apart():
    def sweep(limit):
        def make():
            return gym.make("toy_envs:Constant-v0", max_episode_steps=limit)

        return drl.sweep({"seed": [0, 1]}, agent="sarsa", env=make, **QUICK)

    first, again, other = sweep(3), sweep(3), sweep(4)
    assert first == again and [outcome.score for outcome in first + other] == [3, 3, 4, 4]
    envs = [lambda n=n: gym.make("toy_envs:Constant-v0", max_episode_steps=n) for n in (1, 2)]
    assert [o.score for o in drl.sweep({"env": envs}, agent="sarsa", **QUICK)] == [1, 2]


@pytest.mark.parametrize(
    ("key", "meant"), [("lr", "agent.lr"), ("agent.seed", "seed"), ("gama", "agent.gamma")]
)
def test_a_key_in_the_wrong_place_is_pointed_to_the_right_one(key, meant):
    with pytest.raises(ConfigError, match=f"Did you mean '{meant}'"):
        drl.train("ppo", "cartpole", overrides={key: 1})


def test_another_agents_key_names_the_agents_that_have_it():
    with pytest.raises(ConfigError, match=r"have it: dqn, actor_critic, ppo$"):
        drl.train("sac", "pendulum", overrides={"agent.memory": "gru"})


def test_a_policy_takes_batches_and_gives_its_values(cartpole_run):
    policy, batch = drl.load_policy(cartpole_run), np.random.default_rng(0).normal(size=(9, 4))
    singly = [policy(observation) for observation in batch]
    assert policy(batch).tolist() == policy(list(batch)).tolist() == singly
    assert policy.q_values(batch).argmax(1).tolist() == singly and len(set(singly)) == 2
    assert policy.q_values(batch[0], mask=[0, 1])[0] == -np.inf  # It learnt without masks.
    assert policy(batch, [[0, 1]] * 9).all() and not any(policy(x, [1, 0]) for x in batch)
    with pytest.raises(BrokenEnv, match=r"shape \(9, 3\)"):
        policy(batch[:, :3])
    with pytest.raises(ConfigError, match="no distribution"):
        policy(batch, sample=True)
    with pytest.raises(RunError, match="probabilities"):
        policy.probabilities(batch)


def test_a_batch_of_tuples_is_a_list_of_them_or_a_tuple_of_arrays():
    space = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(3)])
    policy = drl.load_policy(train("sarsa", lambda: AnySpaces(space, spaces.Discrete(3))).dir)
    expected = np.array([policy.q_values((0, 1)), policy.q_values([2, 2])])
    for batch in ([(0, 1), (2, 2)], (np.array([0, 2]), np.array([1, 2]))):
        assert np.array_equal(policy.q_values(batch), expected)


def test_samples_follow_the_probabilities_and_a_seed_repeats_them():
    run = train("ppo", "Doors-v0", tuning={"lr": 0.003})
    policy, mask = drl.load_policy(run.dir), [1, 0, 1, 1]
    chances = policy.probabilities(0, mask)
    assert chances[1] == 0 and chances.sum() == pytest.approx(1) and chances.max() < 0.9
    policy.reset(seed=0)
    actions = policy(np.zeros(4000, int), [mask] * 4000, sample=True)
    assert np.bincount(actions - 1) / 4000 == pytest.approx(chances, abs=0.03)
    greedy, one, two = (
        drl.evaluate(run.dir, episodes=40, **options).returns
        for options in ({}, {"sample": True}, {"sample": True, "workers": 2})
    )
    assert one == two and sum(one) < sum(greedy)
