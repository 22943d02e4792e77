"""Recurrent agents."""

import numpy as np
import pytest
import torch
from helpers import INTERVALS, assert_same_run, broken_run, live, train
from hypothesis import given, settings
from hypothesis import strategies as st
from test_engine import assert_learns_the_same

import drl
from drl.errors import RunError
from drl.learning.critics import policy_and_value
from drl.learning.recurrent import Recurrent

SMALL = {"memory_size": 8, "sequence_length": 4}


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_cell_is_torchs_and_restarts_where_an_episode_does(cell):
    ours, theirs = Recurrent(cell, 3, 5), getattr(torch.nn, cell.upper())(3, 5)
    weights = ours.from_input.weight, ours.from_state.weight, ours.from_input.bias
    theirs.load_state_dict(dict(zip(theirs.state_dict(), [*weights, 0 * weights[2]], strict=True)))
    inputs, continues = torch.randn(6, 2, 3), torch.ones(6, 2, dtype=torch.bool)
    continues[4, 1] = False
    found = ours(inputs.flatten(0, 1), torch.zeros(12, ours.size), continues)
    expected = theirs(inputs)[0]
    expected[4:, 1] = theirs(inputs[4:, 1])[0]
    torch.testing.assert_close(found[:, :5], expected.flatten(0, 1))


@settings(max_examples=10)
@given(st.integers(1, 3), st.integers(1, 5), st.integers(0, 3), st.sampled_from(["gru", "lstm"]))
def test_replayed_sequences_rebuild_the_memory_that_acting_had(n_step, length, burn_in, cell):
    """With weights that never change. Episodes end either way, and the buffer has wrapped."""
    tuning = {"memory": cell, "n_step": n_step, "sequence_length": length, "burn_in": burn_in}
    tuning |= {"learning_starts": 999, "normalize_observations": False, "buffer_size": 60}
    with live("dqn", "Doors-v0", steps=120, tuning=tuning) as parts:
        agent = parts.agent
    batch = agent.replay.experience(torch.from_numpy(agent.replay.sample(9, agent.rng)), 0.9)
    for steps in (batch.observation, batch.next_observation):
        torch.testing.assert_close(agent.policy(steps), agent.policy(steps.rows))
    if burn_in:  # The stored memory is then refreshed, except where an episode begins.
        memory = agent.policy.observations.memory(batch.observation.rows.numpy())
        before, begins = agent.policy(batch.observation), ~memory.any(1)
        memory[~begins] = 0.5
        torch.testing.assert_close(agent.policy(batch.observation), before)


@pytest.mark.parametrize("shared", [False, True])
def test_a_rollouts_sequences_rebuild_the_memory_of_actor_and_critic(shared):
    tuning = {"memory": "gru", "shared_trunk": shared, **SMALL}
    with live(
        "ppo", "Doors-v0", steps=66, tuning={**tuning, "lr": 1e-30, "critic_lr": None}
    ) as parts:
        agent = parts.agent
    steps = agent.rollout.batch(torch.from_numpy(agent.rollout.starts)).observation
    assert len(steps.rows) == 72 and not steps.continues[1:].all()  # The last sequences overlap.
    (a, a_value), (b, b_value) = (
        policy_and_value(agent.policy, agent.critic, x) for x in (steps, steps.rows)
    )
    torch.testing.assert_close((a.logits * 100, a_value), (b.logits * 100, b_value))


@pytest.mark.parametrize(
    ("agent", "tuning"),
    [
        ("ppo", {"memory": "lstm"}),
        ("actor_critic", {"memory": "gru", "rollout_steps": 48}),
        ("dqn", {"memory": "gru", "prioritized": True, "double": True, "buffer_size": 2000}),
    ],
)
def test_a_cue_is_recalled_by_the_run_and_by_the_loaded_policy(agent, tuning):
    tuning = {**tuning, "memory_size": 16, "sequence_length": 8, "lr": 0.01}
    options = {"total_steps": 7000, "final_eval_episodes": 40, "compile": True}
    run = train(agent, "recall", kwargs={"delay": 2}, tuning=tuning, **options)
    assert run.summary["eval_success_rate"] >= 0.95
    policy, shown, legal = drl.load_policy(run.dir), np.eye(6, 5, dtype="f"), np.ones((4, 4), bool)
    for cue in range(4):
        policy.reset()
        assert [policy(shown[row], legal[0]) for row in (cue, 5, 4)][-1] == cue
    with pytest.raises(RunError, match="reset"):
        policy(shown[:4], legal)
    policy.reset()
    policy(shown[:4], legal)
    policy.reset(ended=[True, False, False, False])
    policy(shown[[3, 5, 5, 5]], legal)
    assert policy(shown[[5, 4, 4, 4]], legal)[1:].tolist() == [1, 2, 3]
    assert policy(shown[[4] * 4], legal)[0] == 3


@pytest.mark.parametrize("agent", ["dqn", "actor_critic"])
def test_memory_resumes_exactly_and_compiles_to_the_same(agent):
    options = {"tuning": {"memory": "gru", **SMALL}, **INTERVALS}
    assert_same_run(train(agent, **options).dir, broken_run(agent, **options))
    assert_learns_the_same(lambda c: train(agent, compile=c, total_steps=75, **options), 1e-4)
