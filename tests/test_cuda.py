import os

import numpy as np
import pytest
import torch
from helpers import (
    INTERVALS,
    NEURAL,
    assert_identical,
    assert_same_run,
    broken_run,
    last_state,
    launch,
    live,
    train,
)
from test_frames import stacked_noise

import drl
from drl.engine import Engine
from drl.errors import RunError

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
    pytest.mark.filterwarnings("error:The AccumulateGrad node's stream"),
]


@pytest.mark.parametrize(
    ("agent", "tuning"),
    [*((a, {}) for a in NEURAL), ("dqn", {"prioritized": True, "quantiles": 4})],
)
def test_captured_updates_match_eager_ones_and_resume_exactly(agent, tuning):
    options = {"device": "auto", "tuning": tuning, "eval_every": 100}
    captured, eager = (train(agent, compile=c, total_steps=300, **options) for c in ("auto", False))
    assert (captured.summary["device"], captured.summary["compiled"]) == ("cuda", True)
    for name in ("policy.layers.0.weight", "policy.layers.2.bias"):
        weights = [last_state(run.dir)["agent"][name] for run in (captured, eager)]
        torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    drl.train(resume=captured.dir, total_steps=600)
    unbroken = train(agent, compile="auto", **options)
    assert_identical(last_state(captured.dir)["agent"], last_state(unbroken.dir)["agent"])


def test_a_model_and_damping_are_captured_and_resume_exactly():
    tuning = {"dynamics": True, "damp_sparse": True, "recency": 1}
    options = {"device": "cuda", "compile": True, "tuning": tuning, "final_eval_episodes": 1}
    options |= {"checkpoint_every": 130}
    run = train("sac", "pendulum", **options)
    assert_same_run(run.dir, broken_run("sac", "pendulum", crashes=(200, 500), **options))


@pytest.mark.parametrize(
    ("agent", "cue", "answer"),
    [
        ("dqn", "large", "discrete"),
        ("dqn", "pixels", "discrete"),
        ("ppo", "nested", "multi"),
        ("sac", "large", "box"),
    ],
)
def test_it_learns_on_the_gpu(agent, cue, answer):
    tuning = {"lr": 0.02 if cue == "large" else 0.003, "lr_decay_steps": 3000}
    tuning |= {"entropy_weight": 0.3} if cue == "nested" else {}
    tuning |= {"lr": 0.01, "train_every": 2, "return_scale": 1} if agent == "sac" else {}
    options = {"device": "cuda", "compile": True, "total_steps": 3000, "final_eval_episodes": 40}
    run = train(agent, "Match-v0", tuning=tuning, kwargs={"cue": cue, "answer": answer}, **options)
    assert run.summary["eval_return_mean"] >= 0.85
    assert drl.evaluate(run.dir, episodes=40).mean >= 0.85


def test_a_gpu_run_resumes_and_evaluates_with_cuda_hidden():
    run = train("dqn", "cartpole", device="cuda", compile=True, eval_every=200)
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    with launch(f"resume={run.dir}", "total_steps=900", "compile=false", env=hidden) as process:
        output = process.communicate()[0]
    assert process.returncode == 0 and "fresh episodes" in output, output
    assert drl.load_policy(run.dir)(np.zeros(4)) in (0, 1)


def test_a_nan_loss_is_caught_before_it_is_saved():
    with pytest.raises(RunError, match=r"loss/q is (inf|nan) at step 1\d\d"):
        train(
            "dqn",
            kwargs={"fault": "huge", "after": 50},
            checkpoint_every=120,
            device="cuda",
            compile=True,
            run_dir="run",
        )
    assert last_state("run")["envs"]["steps"] == 120


@pytest.mark.parametrize(
    "name",
    [
        "CopiesOnACounter",
        "FadingEntropy",
        "OnePhaseChange",
        "ReassignsATensor",
        "UsesAdamW",
    ],
)
def test_an_edited_agent_means_the_same_and_resumes_exactly_on_the_gpu(name):
    agent = "ppo" if name == "FadingEntropy" else "dqn"
    options = {"device": "cuda", "tuning": {"target": f"toy_agents:{name}"}, "total_steps": 300}
    options |= {"average_steps": 64, **INTERVALS}
    runs = [train(agent, compile=compile, **options).dir for compile in ("auto", False)]
    weights = [last_state(run)["agent"]["policy.layers.0.weight"] for run in runs]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    assert_same_run(runs[0], broken_run(agent, crashes=(120, 270), compile="auto", **options))


def test_a_capture_that_fails_leaves_a_plain_function_that_says_so():
    said = []

    def uploads(x):  # A copy from the host cannot be captured.
        return {"y": x + torch.ones(1).cuda() + torch.rand(1, device="cuda") * 0}

    update = Engine("cuda", notify=said.append).update(uploads, 0.0)
    assert [update(x)["y"].item() for x in (1.0, 2.0)] == [2, 3]
    assert len(said) == 1 and "uncompiled" in said[0]
    assert train("dqn", device="cuda", compile=True).summary["compiled"]


def test_what_happens_on_the_cpu_is_not_frozen_into_a_graph():
    rate, engine = torch.zeros(()), Engine("cuda", notify=lambda _: None)
    scaled = engine.update(lambda x: {"y": x * rate}, 0.0)
    for value in (1, 2):
        rate.fill_(value)
        assert scaled(1.0)["y"] == value
    noisy = engine.update(lambda x: {"y": x * torch.rand(())}, 0.0)
    assert noisy(1.0)["y"] != noisy(1.0)["y"]


def test_results_outlast_the_next_call():
    update = Engine("cuda").update(lambda x: {"y": 2 * x}, 0.0)
    assert [result["y"].item() for result in [update(1.0), update(2.0)]] == [2, 4]


@pytest.mark.parametrize("agent", ["dqn", "ppo"])
def test_masks_and_memory_are_captured_and_resume_exactly(agent):
    options = {"device": "cuda", "compile": True, "tuning": {"memory": "gru"}, **INTERVALS}
    run = train(agent, "Doors-v0", **options)
    assert_same_run(run.dir, broken_run(agent, "Doors-v0", **options))


def test_tables_stay_on_the_cpu():
    assert train("q_learning", device="auto").summary["device"] == "cpu"


def test_stacked_frames_reach_the_gpu_as_a_plain_buffers_rows_do():
    rows = []
    for stacked in (True, False):
        rest = {"device": "cuda", "env.images.stacked": stacked, "tuning": {"learning_starts": 999}}
        with live("dqn", stacked_noise, 400, **rest) as parts:
            replay = parts.agent.replay
            indices = torch.from_numpy(replay.sample(99, np.random.default_rng(0))).cuda()
            rows.append(replay.experience(indices, 0.5).next_observation)
    assert torch.equal(*rows)
