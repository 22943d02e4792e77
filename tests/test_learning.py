"""Learning the right thing: tiny problems with known answers, and faults that hide."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import CONTINUOUS, NEURAL, TABULAR, curves, last_state, live, train
from toy_envs import UNIT, AnySpaces

import drl
from drl.envs.seeds import derive_seed
from drl.errors import ConfigError
from drl.evaluation import play_episodes
from drl.evaluation.task import Task
from drl.learning.chooser import Chooser
from drl.run.checkpoints import list_checkpoints

STATE = torch.zeros(1, 1)


@pytest.mark.parametrize("agent", NEURAL + TABULAR)
def test_a_time_limit_is_not_the_end_of_value(agent):
    """One state, reward 1, gamma 0.9, cut at 5 steps: the value is 10, not 4.1 or less."""
    fast = {"lr": 0.05, "lr_decay_steps": 4000, "max_grad_norm": None}
    tuning = {
        "dqn": {**fast, "tau": 0.2, "train_every": 12},
        "sac": {**fast, "tau": 0.5, "alpha": 1e-9, "target_entropy": -1e3, "train_every": 16},
        "td3": {**fast, "tau": 0.5, "train_every": 8},
        "reinforce": {**fast, "critic_lr": 0.05, "return_scale": 3},
        "actor_critic": {**fast, "normalize_rewards": False},
        "ppo": {**fast, "critic_lr": None, "target_kl": None},
    }.get(agent, {})
    with live(agent, "Constant-v0", 4000, tuning={"gamma": 0.9, **tuning}) as parts:
        learner = parts.agent
        if agent in TABULAR:
            value = learner.policy.array()
        elif agent == "dqn":
            value = learner.replay.unscaled(learner.policy(STATE))
        elif agent in CONTINUOUS:
            value = learner.replay.unscaled(learner.critics(STATE, learner.policy.greedy(STATE)))
        else:
            value = learner.critic(STATE) / learner.policy.reward_scale
    assert value.max().item() == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("agent", NEURAL)
def test_nothing_stored_mixes_episodes_though_the_env_reuses_its_array(agent):
    never = {"reinforce": {"batch_episodes": 999}, "dqn": {}, "sac": {"n_step": 3}, "td3": {}}
    with live(agent, "Counter-v0", 147, tuning=never.get(agent, {"rollout_steps": 150})) as parts:
        learner = parts.agent
        if agent in ("dqn", *CONTINUOUS):
            batch = learner.replay.experience(torch.arange(len(learner.replay)), 1.0)
            before, after = batch.observation.numpy(), batch.next_observation.numpy()
            rewards = learner.replay.unscaled(batch.reward).numpy()
        else:
            steps = (
                learner.episodes.take_finished() if agent == "reinforce" else learner.rollout.arrays
            )
            before, after = (x.reshape(-1, 2)[:120] for x in (steps[0], steps[3]))
            rewards = steps.reward.ravel()[:120]
    spans = after[:, 1] - before[:, 1]
    assert (before[:, 0] == after[:, 0]).all() and spans.min() == 1
    assert rewards == pytest.approx(spans * before[:, 0] / 1e5)
    assert len(np.unique(before, axis=0)) == len(before)


@pytest.mark.parametrize(
    ("agent", "cue", "answer"),
    [
        *((agent, "discrete", "discrete") for agent in TABULAR + NEURAL[:4]),
        *((agent, "large", "box") for agent in NEURAL[1:]),
        *((agent, "discrete", kind) for agent in NEURAL[1:4] for kind in ("multi", "binary")),
        ("dqn", "large", "discrete"),
        ("dqn", "pixels", "discrete"),
        ("ppo", "pixels", "discrete"),
        ("ppo", "nested", "multi"),
    ],
)
def test_a_cue_is_learnt_in_any_space(agent, cue, answer):
    tuning = {"lr": 0.003 if cue in ("pixels", "nested") else 0.02, "lr_decay_steps": 2000}
    tuning |= {"reinforce": {"batch_episodes": 12}, "options": {"gamma": 0.5}}.get(agent, {})
    tuning |= {"lr": 0.01, "train_every": 2, "return_scale": 1} if agent in CONTINUOUS else {}
    tuning |= (
        {"entropy_weight": 0.3, "lr": 0.01} if cue == "nested" else {}
    )  # Or it settles on one answer.
    kwargs = {"cue": cue, "answer": answer}
    run = train(
        agent, "Match-v0", tuning=tuning, kwargs=kwargs, total_steps=2000, final_eval_episodes=0
    )
    assert drl.evaluate(run.dir, episodes=40).mean >= (0.85 if answer == "box" else 1)


PICTURE = spaces.Box(0, 255, (8, 8, 1), np.uint8)
OBSERVATIONS = [
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(0, 255, (5,), np.uint8),
    spaces.Dict(a=spaces.Tuple([PICTURE, spaces.MultiBinary(2)]), b=UNIT),
    spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiBinary(2)]),
]
ACTIONS = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(2),
    spaces.Box(-1, 3, (2, 2), np.float64),
    spaces.Box(-np.inf, np.inf, (1,)),
]


@pytest.mark.parametrize("agent", NEURAL + TABULAR)
def test_each_pair_of_spaces_trains_or_is_refused_naming_agents_that_fit(agent, tmp_path):
    taken = {"dqn": [0], "sac": [3], "td3": [3]}.get(agent, [0] if agent in TABULAR else range(5))
    for i, observations in enumerate(OBSERVATIONS):
        for j, actions in enumerate(ACTIONS):
            factory, run_dir = (
                functools.partial(AnySpaces, observations, actions),
                tmp_path / f"{i}{j}",
            )
            if j in taken and (agent in NEURAL or i == 3):
                train(agent, factory, total_steps=72, run_dir=run_dir)
                assert actions.contains(drl.load_policy(run_dir)(observations.sample()))
            else:
                with pytest.raises(ConfigError, match=r"Agents that can: .*actor_critic, ppo"):
                    train(agent, factory, run_dir=run_dir)
                assert not run_dir.exists()


@pytest.mark.parametrize("agent", NEURAL[1:])
def test_lopsided_bounds_are_kept_and_reached_from_the_start(agent):
    seen, box = [], spaces.Box(np.float32([2, -30]), np.float32([3, 1]))
    with live(
        agent,
        lambda: AnySpaces(UNIT, box, seen),
        300,
        tuning={"learning_starts": 300} if agent in CONTINUOUS else {},
    ):
        shares = (np.array(seen) - box.low) / (box.high - box.low)
    assert (shares.min(0) < 0.03).all() and (shares.max(0) > 0.97).all()


@pytest.mark.parametrize(
    ("agent", "tuning"),
    [
        ("ppo", {"rollout_steps": 65, "batch_size": 64}),
        ("ppo", {"rollout_steps": 1}),
        ("actor_critic", {"rollout_steps": 1}),
        ("reinforce", {"batch_episodes": 1}),
        ("dqn", {"batch_size": 1, "learning_starts": 0}),
    ],
)
def test_single_samples_and_one_step_episodes_stay_finite(agent, tuning):
    run = train(agent, "Match-v0", tuning=tuning, num_envs=1, total_steps=131)
    losses = [points for tag, points in curves(run.dir).items() if tag.startswith("loss/")]
    assert losses and np.isfinite(np.concatenate(losses)).all()


@pytest.mark.parametrize("agent", [*NEURAL, "q_learning"])
def test_intervals_count_steps_whatever_the_number_of_envs(agent):
    def schedule(num_envs):
        tuning = {"rollout_steps": 70} if agent in ("ppo", "actor_critic") else {}
        tuning |= {"batch_episodes": 14} if agent == "reinforce" else {}
        tuning |= (
            {"lag": False} if agent in ("dqn", *CONTINUOUS) else {}
        )  # It defers the last updates.
        intervals = {"eval_every": 140, "checkpoint_every": 210, "keep_checkpoints": 9}
        run = train(
            agent, "Constant-v0", tuning=tuning, num_envs=num_envs, total_steps=420, **intervals
        )
        # Adam's bias corrections are a function of the number of updates.
        updates = [
            v.tolist() for k, v in last_state(run.dir)["agent"].items() if "corrections" in k
        ]
        evaluated = [step for step, _ in curves(run.dir)["eval/mean_return"]]
        return updates, evaluated, [path.name for path in list_checkpoints(run.dir)]

    assert schedule(1) == schedule(7)


def test_parallel_and_serial_evaluation_agree():
    with live("dqn", "cartpole") as parts:
        choose = Chooser(parts.agent.policy, parts.engine)
        play = functools.partial(play_episodes, choose, Task(parts.maker), range(20))
        assert play(width=1) == play(width=7)
        assert len({result.score for result in play(width=16)}) > 1


def test_an_endless_env_is_capped_in_evaluation():
    run = train("q_learning", "Endless-v0", **{"env.eval_max_steps": 37})
    assert run.summary["eval_return_mean"] == 37


@pytest.mark.parametrize("agent", [*NEURAL, "sarsa"])
def test_evaluating_and_recording_do_not_disturb_training(agent):
    plain, watched = train(agent), train(agent, eval_every=70, video_every=300)
    assert (plain.dir / "episodes.csv").read_text() == (watched.dir / "episodes.csv").read_text()


@pytest.mark.parametrize("agent", [*NEURAL, "q_learning"])
def test_logged_returns_are_the_envs_own(agent):
    run = train(agent, "Constant-v0", total_steps=150, **{"env.wrappers": ["toy_envs:TimesTen"]})
    rows = np.loadtxt(run.dir / "episodes.csv", delimiter=",", skiprows=1)
    assert set(rows[:, 1]) == {5} and run.summary["eval_return_mean"] == 5


def test_the_saved_policy_is_the_best_and_alone_reproduces_its_score(tmp_path):
    run = train("ppo", "cartpole", eval_every=150, total_steps=1500, tuning={"lr": 0.05})
    scores = dict(curves(run.dir)["eval/mean_return"])
    assert scores[run.summary["policy_step"]] == max(scores.values()) > min(scores.values())
    policy = drl.load_policy((run.dir / "policy.pt").rename(tmp_path / "alone.pt"))
    env, total = gym.make("CartPole-v1"), 0.0
    for episode in range(2):
        observation, ended = env.reset(seed=derive_seed(0, "final", episode))[0], False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, ended = total + reward, terminated or truncated
    assert total / 2 == run.summary["eval_return_mean"]
    with pytest.raises(ValueError, match="shape"):
        policy(0.0)


def test_quantiles_are_those_of_the_return():
    def lottery():
        env, rng = gym.make("toy_envs:Constant-v0"), np.random.default_rng(0)
        return gym.wrappers.TransformReward(env, lambda _: rng.uniform(0, 8))

    tuning = {"quantiles": 4, "gamma": 0, "n_step": 1, "buffer_size": 6000, "batch_size": 64}
    tuning |= {"lr": 0.03, "lr_decay_steps": 6000, "advantage_learning": 0}
    with live("dqn", lottery, 6000, tuning=tuning, compile=True) as parts:
        found = parts.agent.replay.unscaled(parts.agent.policy.quantiles(STATE))
    assert found[0].mean(1).tolist() == pytest.approx([1, 3, 5, 7], abs=0.3)
