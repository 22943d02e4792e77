"""Action masks. `Doors` fails on any illegal action, so each run here also shows there is none."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import INTERVALS, TABULAR, assert_same_run, broken_run, live, train
from test_losses import TEXTBOOK, set_table
from toy_envs import UNIT, Doors

import drl
from drl.agents.dqn import DQN
from drl.errors import BrokenEnv, ConfigError, RunError
from drl.learning.replay import Experience
from drl.spaces import ActionCodec


@pytest.mark.parametrize("agent", ["dqn", "reinforce", "actor_critic", "ppo", *TABULAR])
def test_every_agent_learns_the_best_legal_action_and_resumes_exactly(agent):
    tuning = {"gamma": 0.1} | ({} if agent in TABULAR else {"lr": 0.03})
    options = {"tuning": tuning, **INTERVALS, "total_steps": 900}
    run = train(agent, "Doors-v0", **options)
    assert_same_run(run.dir, broken_run(agent, "Doors-v0", crashes=(260,), **options))
    policy = drl.load_policy(run.dir)
    assert [policy(0, mask=mask) for mask in ([1, 0, 0, 1], [1, 0, 0, 0])] == [4, 1]
    with pytest.raises(RunError, match="needs one"):
        policy(0)


def test_dqn_bootstraps_from_legal_actions_only():
    for double in (False, True):
        tuning = {"hidden": [], "dueling": False, "loss": "squared"}
        tuning |= TEXTBOOK["dqn"] | {"double": double}
        with live("dqn", "Doors-v0", tuning=tuning) as parts:
            for network in (parts.agent.policy, parts.agent.target.network):
                set_table(network, [[1.0, 2, 6, 50]] * 5)
        rows = torch.tensor([[0.0, 1, 1, 1, 0]])
        batch = Experience(rows, torch.tensor([0]), torch.tensor([1.0]), torch.tensor([0.5]), rows)
        assert parts.agent.loss(batch, torch.ones(1))["loss"] == (1 - (1 + 0.5 * 6)) ** 2


@pytest.mark.parametrize(
    ("name", "future"), [("q_learning", 4), ("expected_sarsa", 3.5), ("dyna_q", 4)]
)
def test_tables_bootstrap_from_legal_actions_only(name, future):
    with live(name, "Doors-v0", tuning={"lr": 1, "gamma": 0.5, "epsilon_start": 0.5}) as parts:
        agent, q = parts.agent, parts.agent.policy.values.numpy()
    q[1], agent._masks[:] = [2, 4, 99, 99], [[1, 1, 0, 0]]
    agent.learn(0, 0, 0, 1.0, 1, False, False)
    assert q[0, 0] == 1 + 0.5 * future


EVERYTHING = spaces.Dict(a=spaces.MultiDiscrete([3, 2]), b=UNIT, c=spaces.Discrete(3, start=-1))


@pytest.mark.parametrize("kind", ["onnx", "pt2"])
def test_masks_memory_nested_spaces_and_workers_work_together(kind):
    def make(**kwargs):
        return Doors(EVERYTHING, "method", pixels=True, **kwargs)

    tuning = {"memory": "lstm", "memory_size": 4, "sequence_length": 3, "torso": "layer_norm"}
    options = {"tuning": tuning, "total_steps": 200, "video_every": 150, **INTERVALS}
    run = train("ppo", make, compile=kind == "pt2", **options)
    assert drl.export(run.dir, format=kind).exists()
    if kind == "onnx":
        assert_same_run(run.dir, broken_run("ppo", make, crashes=(100,), workers=2, **options))
        assert drl.evaluate(run.dir, make, episodes=9, sample=True).episodes == 9
        assert drl.play(run.dir, make, out="play.gif").stat().st_size


def test_a_mask_may_be_flat_or_nested_as_gymnasium_nests_it():
    codec, flat = ActionCodec(EVERYTHING), [1, 0, 0, 0, 1, 0, 1, 1]
    nested = {"a": (np.int8([1, 0, 0]), np.int8([0, 1])), "b": None, "c": np.int8([0, 1, 1])}
    assert codec.flat_mask(nested).tolist() == codec.flat_mask(np.float32(flat)).tolist() == flat
    for wrong in (flat[1:], [0, -np.inf] * 4, "all", [0, 1, 2, 3, 4, 5, 6, 7], []):
        with pytest.raises(BrokenEnv, match="should be 8 flags"):
            codec.flat_mask(wrong)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda info, time: {} if time == 0 else info, r"reset\(\) does not"),
        (lambda info, time: {} if time == 2 else info, "has no action_mask"),
        (lambda info, time: {"action_mask": [0] * 4} if time == 2 else info, "allows no action"),
    ],
)
def test_masks_that_come_and_go_are_named(change, message):
    class Fickle(Doors):
        def show(self, ended=False):
            observation, info = super().show(ended)
            self.legal[:] = True
            return observation, change(info, self.time)

    with pytest.raises(RunError, match=message):
        train("ppo", Fickle)


def test_an_illegal_choice_never_reaches_the_env():
    class Careless(DQN):
        def act(self, observations):
            return np.zeros(len(observations), int)

    with pytest.raises(RunError, match="chose an illegal action"):
        train("dqn", "Doors-v0", tuning={"target": Careless})


def test_taxis_mask_is_obeyed_only_on_request_and_insisting_needs_a_mask():
    assert drl.load_policy(train("q_learning", lambda: gym.make("Taxi-v4")).dir)(7) in range(6)
    policy = drl.load_policy(train("q_learning", "taxi", **{"env.masks": True}).dir)
    assert policy(7, mask=np.int8([0, 0, 1, 0, 0, 0])) == 2
    with pytest.raises(ConfigError, match="has neither"):
        train("dqn", **{"env.masks": True})
