"""The engine as agents use it. `test_operators.py` holds its kernels to ATen."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import CONTINUOUS, NEURAL, assert_same_run, last_state, live, train

import drl
from drl.engine import Engine, kernel, overlap
from drl.engine.trace import Trace
from drl.learning.optimizer import Optimizer


def regression(engine, penalty=torch.square, max_grad_norm=1.0):
    torch.manual_seed(0)
    sizes = [(3, 256), (256, 256), (256, 1)]
    network = torch.nn.Sequential(
        *(m for s in sizes for m in (torch.nn.Linear(*s), torch.nn.Tanh()))
    )
    reference = copy.deepcopy(network)
    optimizer = Optimizer(network, max_grad_norm=max_grad_norm, weight_decay=0.5)

    def learn(inputs, lr):
        loss = penalty(network(inputs) - inputs.sum(1, keepdim=True)).mean()
        optimizer.minimize(loss, lr)
        return {"loss": loss}

    return engine.update(learn, np.zeros((64, 3), np.float32), 0.0), network, reference


def batches():
    return np.random.default_rng(0).standard_normal((20, 64, 3), np.float32)


@pytest.mark.parametrize("compile", [True, False])
def test_compiled_and_eager_steps_agree_with_torch_adam(compile):
    engine = Engine(compile=compile)
    update, network, reference = regression(engine)
    adam = torch.optim.AdamW(reference.parameters(), lr=1e-3, weight_decay=0.5)
    ours, theirs = [], []  # Kept to the end: a later update must not overwrite an earlier loss.
    for batch in batches():
        inputs = torch.from_numpy(batch)
        loss = (reference(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        adam.step()
        ours.append(update(batch, 1e-3)["loss"])
        theirs.append(loss.item())
    assert [loss.item() for loss in ours] == pytest.approx(theirs, rel=1e-4)
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=2e-5, rtol=0)
    assert engine.compiled == compile


def test_an_edited_loss_never_gets_a_stale_build():
    def first_loss(compile, **edit):
        return regression(Engine(compile=compile), **edit)[0](batches()[0], 1e-3)["loss"].item()

    edits = [torch.square, lambda error: error.abs() * 2.0, lambda error: error.abs() * 3.0]
    compiled = [first_loss(True, penalty=edit) for edit in edits]
    assert compiled == pytest.approx([first_loss(False, penalty=edit) for edit in edits], rel=1e-5)
    assert len(set(compiled)) == 3


SHIPPED = {
    "dqn": ("lunarlander", 2064),
    "reinforce": ("lunarlander", 1600),
    "actor_critic": ("lunarlander", 192),
    "ppo": ("lunarlander", 4096),
    "sac": ("pendulum", 4008),
    "td3": ("pendulum", 4008),
}


def assert_learns_the_same(run, tolerance):
    runs = [run(compile) for compile in (True, False)]
    assert [each.summary["compiled"] for each in runs] == [True, False]
    compiled, eager = (last_state(each.dir)["agent"] for each in runs)
    moments = [key for key in eager if "optimizer" in key and key.endswith(".mean")]
    assert moments and all(eager[key].abs().max() > 1e-6 for key in moments)
    tensors = [
        {k: v for k, v in state.items() if torch.is_tensor(v)} for state in (compiled, eager)
    ]
    torch.testing.assert_close(*tensors, atol=tolerance, rtol=1e-3)


@pytest.mark.parametrize("agent", NEURAL)
def test_every_agent_learns_the_same_compiled_and_plain_at_its_shipped_sizes(agent):
    env, steps = SHIPPED[agent]
    options = {"total_steps": steps, "final_eval_episodes": 0, "device": "cpu", "progress": False}
    options["overrides"] = {"agent.epochs": 1} if agent == "ppo" else {}
    assert_learns_the_same(lambda compile: drl.train(agent, env, compile=compile, **options), 1e-4)


@pytest.mark.parametrize("agent", NEURAL)
def test_every_agent_learns_the_same_compiled_and_plain_from_images(agent):
    kwargs = {"cue": "nested", "answer": "box" if agent in CONTINUOUS else "discrete"}
    tuning = {"batch_episodes": 24} if agent == "reinforce" else {}
    options = {"kwargs": kwargs, "total_steps": 72, "tuning": tuning}
    assert_learns_the_same(
        lambda compile: train(agent, "Match-v0", compile=compile, **options), 2e-4
    )


def test_other_rates_need_no_new_kernels(monkeypatch):
    train("dqn", compile=True, total_steps=99)
    monkeypatch.delattr(kernel, "object_code")
    tuning = {"lr": 0.5, "gamma": 0.7, "tau": 0.3, "huber_delta": 9}
    assert train("dqn", compile=True, total_steps=99, tuning=tuning).summary["compiled"]


def test_a_build_that_fails_leaves_a_plain_run_that_says_so(monkeypatch, capsys):
    def fail(_):
        raise OSError("no memory can be made executable")

    monkeypatch.setattr("drl.engine.program.addresses", fail)
    run = train("dqn", compile="auto", total_steps=150)
    assert "uncompiled" in (said := capsys.readouterr().err) and "made executable" in said
    assert not run.summary["compiled"]
    assert_same_run(run.dir, train("dqn", total_steps=150).dir)


@pytest.mark.parametrize(
    "peek", [lambda x: x * float(x.sum() > 0), lambda x: x * x.tolist()[0], lambda x: x[x > 0]]
)
def test_code_that_looks_at_values_runs_plainly(peek):
    said = []
    update = Engine(notify=said.append).update(lambda x: {"y": peek(x).sum()}, np.zeros(1))
    assert [update(np.full(1, x))["y"] for x in (1.0, 0.0)] == [1, 0]
    assert "uncompiled" in said[0]


@pytest.mark.parametrize("name", ["first", "middle", "last"])
def test_a_number_is_recorded_again_only_if_it_differs(name):
    numbers, engine = {"first": 1.0, "middle": 1.0, "last": 1.0}, Engine()
    update = engine.update(lambda x: {"y": x * numbers[name]}, 0.0)
    for value in [1.5] * 9 + [2.5] * 9:
        numbers[name] = value + 0.0  # A new object each time.
        assert update(2.0)["y"] == 2 * value
    assert engine.compiled and engine.state_dict()["updates"][0]["changes"] == 1
    del numbers[name]
    with pytest.raises(KeyError):
        update(2.0)


def test_undoing_a_recording_leaves_state_as_it_was():
    norm = torch.nn.BatchNorm1d(2)
    before, rng = copy.deepcopy(norm.state_dict()), torch.get_rng_state()
    Trace(lambda x: norm(x + torch.rand(4, 2)), [torch.ones(4, 2)]).undo()
    torch.testing.assert_close(norm.state_dict(), before, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), rng)


def test_results_keep_their_nesting_and_a_bad_index_raises():
    table = torch.tensor([10.0, 20.0])

    def look_up(index):
        found = table[index]
        return found, {"'}": [found + 1, None], 3: "text", "none": {}}, (found * 2,)

    infer = Engine(notify=pytest.fail).inference(look_up)
    first, second = infer(np.array([0])), infer(np.array([1]))
    assert first == (10, {"'}": [11, None], 3: "text", "none": {}}, (20,))
    assert second == (20, {"'}": [21, None], 3: "text", "none": {}}, (40,))
    with pytest.raises(IndexError, match="out of range"):
        infer(np.array([2]))


def test_lasting_tensors_that_share_memory_are_written_before_they_are_read():
    memory = np.zeros(4, np.float32)
    whole, half = torch.from_numpy(memory), torch.from_numpy(memory[2:])

    def learn(x):
        before = x[:2] + 1  # A loop that the last line could join, were it independent.
        whole.add_(before.sum())
        return {"before": before, "after": half * 2}

    update = Engine(compile=True).update(learn, np.zeros(4, np.float32))
    assert [update(np.ones(4))["after"].tolist() for _ in range(2)] == [[8, 8], [16, 16]]


def test_inference_follows_the_live_weights_and_serves_several_threads():
    network = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.GELU())
    infer = Engine().inference(network)
    infer(batches()[0])
    network[0].bias.data += 1
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(infer, list(batches()) * 20))
    expected = network(torch.from_numpy(batches())).detach().repeat(20, 1, 1)
    np.testing.assert_allclose(results, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("agent", "tuning"),
    [
        ("dqn", {"gradient_steps": 70, "train_every": 99}),
        ("dqn", {"prioritized": True}),
        ("sac", {}),
    ],
)
def test_learning_while_the_envs_step_gives_one_result_on_any_number_of_cores(
    agent, tuning, monkeypatch
):
    runs = []
    for cores, threads in ((1, 1), (2, 1), (2, 2)):
        monkeypatch.setattr(overlap, "usable_cores", lambda cores=cores: cores)
        wide = {"hidden": [128, 128], "batch_size": 64, **tuning}
        runs.append(train(agent, compile=True, tuning=wide, total_steps=300, threads=threads).dir)
    assert_same_run(runs[0], runs[1])
    weights = [last_state(run)["agent"]["policy.layers.0.weight"] for run in runs]
    assert torch.equal(weights[0], weights[2])


def test_the_lag_is_one_round_of_steps():
    for lag, counted in ((False, 90), (True, 85)):
        with live("dqn", steps=90, num_envs=5, tuning={"lag": lag, "train_every": 4}) as parts:
            assert parts.agent.updates == (counted - 50) // 4


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a second core")
def test_queued_updates_run_before_anything_can_see_that_they_have_not():
    engine, total, seen = Engine(), torch.zeros(()), []
    add = engine.update(lambda x: {"total": total.add_(x) * 1}, 0.0)
    read = engine.inference(lambda x: total + x)

    def work():
        add(1.0), add(2.0)
        seen.append(add(3.0)["total"].item())
        add(4.0)
        total.mul_(2)
        add(5.0)
        seen.append(read(np.zeros(1, "f")).item())
        seen.append(add(6.0)["total"])

    for _ in range(2):
        total.zero_()
        with engine.meanwhile(work):
            pass
        assert seen[-3:] == [6, 25, 31]
