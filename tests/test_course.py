"""The course's environments and worked numbers."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from helpers import TABULAR, curves, events, train
from toy_envs import AnySpaces

import drl
from drl.envs.course.shaping import GoalDistance
from drl.errors import ConfigError
from drl.tabular.model import Model


def table(run):
    return drl.load_policy(run.dir).network.array()


def tuned(agent, env, **settings):
    return drl.train(
        agent, env, overrides={"progress": False, "device": "cpu", "compile": False, **settings}
    )


@pytest.mark.parametrize("name", ["MarsRover", "GridWorld", "FourRooms", "PointGoal"])
def test_envs_pass_the_checker_and_render(name):
    env = gym.make(f"drl/{name}-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    before = env.render()
    env.step(0)
    assert (env.render() != before).any()


def test_the_rovers_tables():
    rover = gym.make("drl/MarsRover-v0")
    assert drl.solve(rover, gamma=0.5).T.tolist() == [
        [100, 50, 25, 12.5, 6.25, 40],
        [100, 12.5, 6.25, 10, 20, 40],
    ]
    assert drl.solve(rover, gamma=0.9)[3, 0] == pytest.approx(72.9)
    assert drl.solve(rover, 0.5, policy=1)[:, 1].tolist() == [100, 2.5, 5, 10, 20, 40]
    assert drl.solve(rover, 0.5, policy=[0] * 6)[:, 0].tolist() == [100, 50, 25, 12.5, 6.25, 40]
    slipping = drl.solve(gym.make("drl/MarsRover-v0", misstep=0.1), gamma=0.5)
    assert (slipping[1, 0], slipping[4, 1]) == pytest.approx((46.0626, 18.5245), abs=5e-5)


def test_steps_follow_the_model():
    env = gym.make("drl/MarsRover-v0", misstep=0.2)
    reached = [env.reset(seed=seed) and env.step(0)[0] for seed in range(2000)]
    assert reached.count(4) / 2000 == pytest.approx(0.2, abs=0.03)


def test_the_grid_worlds_rules():
    env = gym.make("drl/GridWorld-v0")
    env.reset()
    up, down, _, right = range(4)
    assert [env.step(action)[:3] for action in (down, up, right)] == [
        (0, -1, False),
        (5, -1, False),
        (5, -10, False),
    ]
    assert drl.solve(env, gamma=1)[0].max() == 93


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("env=gridworld env.kwargs.goal=[1,1]", "goal (1, 1) is on an obstacle"),
        ("env=gridworld env.kwargs.goal=[5,0]", "outside the 5x5 grid"),
        ("env=gridworld env.kwargs.obstacles=[[3,4],[4,3]]", "unreachable"),
        ("env=mars_rover env.kwargs.misstep=1.5", "misstep=1.5 is not valid"),
        ("env=frozenlake env.kwargs.success_rate=2", "probabilities"),
        ("env=cartpole", "no transition model"),
        ("env=mars_rover gamma=2", "gamma=2 is not valid"),
        ("env=mars_rover policy=[0,1]", "a list of 6"),
        ("env=mars_rover policy=up", "Choices: left, right"),
        ("env=gridworld gamma=1 policy=left", "do not settle"),
    ],
)
def test_impossible_problems_are_refused(cli, words, expected):
    assert expected in cli("solve", *words.split(), status=2)


def test_a_huge_table_and_a_stray_observation_are_refused():
    with pytest.raises(ConfigError, match=r"table of 1,000,000,000,000 states needs .* GB"):
        train("q_learning", lambda: AnySpaces(spaces.MultiDiscrete([1000] * 4), spaces.Discrete(2)))
    shift = gym.wrappers.TransformObservation
    with pytest.raises(ConfigError, match=r"-1 is out of range, so it does not fit Discrete"):
        train("q_learning", lambda: shift(gym.make("drl/MarsRover-v0"), lambda s: s - 4, None))


@pytest.mark.parametrize("agent", TABULAR)
def test_every_tabular_agent_returns_93_and_shows_what_it_learnt(agent):
    run = tuned(agent, "gridworld", seed=7)
    assert run.summary["eval_return_mean"] == 93
    assert run.picture.splitlines()[0].endswith("→ G")
    assert events(run.dir).Images("values")[0].encoded_image_string.startswith(b"\x89PNG")
    errors = [error for _, error in curves(run.dir)["exact/start_value_error"]]
    assert errors[-1] < 5


def test_q_learning_finds_the_rovers_table():
    run = train("q_learning", "mars_rover", tuning={"gamma": 0.5, "lr": 1}, total_steps=2000)
    assert table(run).tolist() == drl.solve(gym.make("drl/MarsRover-v0"), 0.5).tolist()
    assert curves(run.dir)["exact/max_q_error"][-1][1] == 0


def test_dyna_q_is_correct_where_moves_are_random():
    tuning = {"gamma": 0.5, "lr": 0.01, "epsilon_end": 1}
    run = train("dyna_q", "mars_rover", kwargs={"misstep": 0.3}, tuning=tuning, total_steps=20_000)
    exact = drl.solve(gym.make("drl/MarsRover-v0", misstep=0.3), 0.5)
    np.testing.assert_allclose(table(run), exact, atol=1.5)  # The last outcome alone is off by 12.


def test_q_learning_takes_the_edge_of_the_cliff_and_sarsa_a_safer_path():
    edge, safe = (
        tuned(agent, "cliffwalking", seed=7).summary["eval_return_mean"]
        for agent in ("q_learning", "sarsa")
    )
    assert edge == -13 and safe in (-15, -17)


def test_shaping_leaves_the_best_policy_unchanged():
    env = gym.make("drl/GridWorld-v0", obstacles=[[3, 3], [3, 4], [2, 2]])
    shaped, exact = GoalDistance(env, 0.9), drl.solve(env, 0.9)
    visited = Model(env).visited_states()

    def shaped_outcome(state, action):
        env.unwrapped.start = state
        shaped.reset()
        return [(1.0, *shaped.step(action)[:3])]

    env.unwrapped.P = {s: {a: shaped_outcome(s, a) for a in range(4)} for s in range(25)}
    potentials = np.array([shaped.potential(state) for state in range(25)])
    # A shift that is the same for each of a state's actions cannot change which is best.
    np.testing.assert_allclose((exact - drl.solve(env, 0.9))[visited].T, [potentials[visited]] * 4)


def test_evaluation_uses_the_unshaped_final_task():
    easy = [{"kwargs": {"start": [4, 3], "goal_reward": 7}, "until_return": 99}]
    options = {"env.curriculum": easy, "env.shaping": "drl.envs.course.shaping:GoalDistance"}
    run = train("q_learning", "gridworld", kwargs={"max_episode_steps": 1}, **options)
    rows = np.loadtxt(run.dir / "episodes.csv", delimiter=",", skiprows=1)
    assert set(rows[:, 1]) == {7, -1} and run.summary["eval_return_mean"] == -1


@pytest.mark.parametrize("agent", ["reinforce", "actor_critic"])
def test_linear_policies_reach_the_point_goal(agent):
    policy = drl.load_policy(tuned(agent, "point_goal", seed=7).dir)
    assert len(policy.network.layers) == 1
    env = gym.make("drl/PointGoal-v0")
    observation = env.reset(seed=0)[0]
    for _ in range(50):
        observation, reward, *_ = env.step(policy(observation))
    assert reward > -1


@pytest.mark.parametrize(
    ("agent", "mended"),
    [
        ("text1_policy_gradient", {"agent.gamma": 0.2}),
        ("text1_actor_critic", {"agent.gamma": 0.2, "agent.lr": 0.01}),
    ],
)
def test_the_point_goal_exercises_fail_as_set_and_work_as_the_course_mends_them(agent, mended):
    runs = (drl.train(agent, "point_goal", overrides=x, progress=False) for x in ({}, mended))
    as_set, as_mended = (run.summary["eval_return_mean"] for run in runs)
    assert as_set < -150 and as_mended > -90
