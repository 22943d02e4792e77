"""Ordinary Python in an agent means what it says, compiled or not, and survives a resume."""

import collections
import functools
import gc
import itertools
import random
import time
import types
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_agents
from gymnasium import spaces
from helpers import INTERVALS, assert_same_run, broken_run, last_state, live, train
from torch import nn

import drl
from drl.agents.dqn import DQN
from drl.engine import Engine
from drl.errors import ConfigError
from drl.evaluation import episode_seeds
from drl.learning.distributions import Categorical
from drl.learning.losses import pick
from drl.learning.optimizer import Optimizer, TargetNetwork
from drl.spaces import ActionCodec

WEIGHT = 0.0


class Slots:
    __slots__ = ("value",)


class Holder:
    shared = 0.0

    def __init__(self):
        self.number, self.tensor, self.array = 0.0, torch.zeros(()), np.zeros(2)
        self.items, self.table, self.flags = [types.SimpleNamespace(x=0.0)], {"a": 0.0}, set()
        self.layer, self.dropout, self.slots = nn.Linear(1, 1), nn.Dropout(1.0), Slots()
        self.rng, self.ticks, self.slots.value = np.random.default_rng(0), itertools.count(), 0.0
        self.function, self.log = torch.sin, collections.deque()

    @property
    def doubled(self):
        return 2 * self.number

    def first(self):
        return self.items[0]


def put(name):
    return lambda h, i: setattr(h, name, float(i))


def counting(h, x):
    h.number += 1
    return x * h.number


def remembering(h, x):
    before, h.tensor = h.tensor, x
    return before + x


def creating(h, x):
    h.calls = getattr(h, "calls", 0) + 1
    return x * h.calls


def accumulating(h, x):
    total = torch.tensor(0.0)
    total += x
    return total


# What the function does, what changes between its calls, and the cause that is named, if any.
CASES = {
    "attribute": (lambda h, x: x * h.number, put("number"), ".number"),
    "branch": (lambda h, x: x if h.number % 2 else -x, put("number"), ".number"),
    "property": (lambda h, x: x * h.doubled, put("number"), ".number"),
    "getattr": (lambda h, x: x * getattr(h, "number", 0), put("number"), ".number"),
    "set later": (
        lambda h, x: x * getattr(h, "late", 9),
        lambda h, i: i and put("late")(h, i),
        "h",
    ),
    "class attribute": (lambda h, x: x * Slots.rate, lambda h, i: put("rate")(Slots, i), ".rate"),
    "shadowed class attribute": (lambda h, x: x * h.shared, put("shared"), ".shared"),
    "global": (lambda h, x: x * WEIGHT, lambda h, i: globals().update(WEIGHT=i), "WEIGHT"),
    "item": (lambda h, x: x * h.table["a"], lambda h, i: h.table.update(a=i), ".table['a']"),
    "length": (lambda h, x: x * len(h.flags), lambda h, i: h.flags.add(i), ".flags"),
    "returned": (lambda h, x: x * h.first().x, lambda h, i: put("x")(h.items[0], i), "[0].x"),
    "slot": (lambda h, x: x * h.slots.value, lambda h, i: put("value")(h.slots, i), ".value"),
    "array": (lambda h, x: x * float(h.array[1]), lambda h, i: h.array.fill(i), ".array"),
    "tensor": (
        lambda h, x: x * h.tensor,
        lambda h, i: setattr(h, "tensor", torch.tensor(float(i))),
        ".tensor",
    ),
    "data": (
        lambda h, x: h.layer(x[None])[0],
        lambda h, i: setattr(h.layer.bias, "data", torch.tensor([float(i)])),
        ".bias.data",
    ),
    "mode": (lambda h, x: h.dropout(x) + 1, lambda h, i: h.dropout.train(i % 2 == 0), ".training"),
    "function": (
        lambda h, x: h.function(x),
        lambda h, i: setattr(h, "function", [torch.neg, torch.abs][i % 2]),
        ".function",
    ),
    "counter": (counting, None, "changes h.number"),
    "memory": (remembering, None, "changes h.tensor"),
    "new attribute": (creating, None, "changes h's attributes"),
    "append": (lambda h, x: h.log.append(1) or x * len(h.log), None, "changes h.log"),
    "generator": (lambda h, x: x * h.rng.random(), None, "changes h.rng"),
    "numpy": (lambda h, x: x * np.random.rand(), None, "np.random"),
    "random": (lambda h, x: x * random.random(), None, "random"),
    "iterator": (lambda h, x: x * next(h.ticks), None, "h.ticks"),
    "clock": (lambda h, x: x * (time.time() > 0), None, "time()"),
    "in place": (lambda h, x: x * h.tensor, lambda h, i: h.tensor.fill_(i), None),
    "rarely": (lambda h, x: x * h.number, lambda h, i: put("number")(h, i > 3), None),
    "unread": (lambda h, x: x * h.tensor + 1, put("number"), None),
    "literal": (accumulating, None, None),
    "torch's generator": (lambda h, x: x * torch.rand(()), None, None),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("acting", [False, True])
def test_python_state_gives_what_plain_code_gives_and_is_named_if_it_costs_speed(case, acting):
    function, change, cause = CASES[case]

    def results(compile):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        h, engine = Holder(), Engine(compile=compile, notify=said.append)
        if acting:
            call = engine.inference(lambda x: {"y": function(h, x[0])})
        else:
            call = engine.update(lambda x: {"y": function(h, x[0])}, np.zeros(1, "f"))
        for i in range(8):
            change and change(h, i)
            yield call(np.float32([i + 1]))["y"].item()

    said = []
    assert list(results("auto")) == pytest.approx(list(results(False)))
    assert len(said) == bool(cause) and all(cause in line and "\n" not in line for line in said)


def edited(name, **options):
    agent = "ppo" if name == "FadingEntropy" else "dqn"
    return agent, {"tuning": {"target": f"toy_agents:{name}"}, **INTERVALS, **options}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("CopiesOnACounter", "self.updates"),
        ("CopiesBetweenUpdates", None),
        ("FadingEntropy", "self.steps"),
        ("OnePhaseChange", None),
        ("ReassignsATensor", "self.shift"),
        ("Draws", "self.rng"),
        ("UsesAdamW", "torch.optim"),
        ("Remembers", None),
    ],
)
def test_an_edited_agent_learns_as_it_does_uncompiled_and_resumes_exactly(name, cause, capsys):
    agent, options = edited(name, compile="auto", total_steps=300)
    run = train(agent, **options)
    said = capsys.readouterr().err
    assert run.summary["compiled"] == (cause is None) == (not said)
    assert not cause or ("uncompiled" in said and said.count("\n") == 1)
    assert cause in (None, "self.rng") or cause in said
    plain = train(agent, **{**options, "compile": False})
    weights = [last_state(each.dir)["agent"]["policy.layers.0.weight"] for each in (run, plain)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    assert_same_run(run.dir, broken_run(agent, crashes=(80, 120, 160, 270), **options))


def test_insisting_on_compiling_names_what_prevents_it():
    agent, options = edited("CopiesOnACounter", compile=True)
    with pytest.raises(ConfigError, match=r"compile=true.*self\.updates.*as an argument"):
        train(agent, **options)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Counts", r"Counts\.ticks holds a count, which cannot be saved"),
        ("SwapsLayers", r"network of self\.target was changed"),
        ("SwapsAnActivation", "would load as another function"),
    ],
)
def test_an_agent_that_could_not_work_is_refused_before_anything_is_written(name, message):
    agent, options = edited(name)
    with pytest.raises(ConfigError, match=message):
        train(agent, **options)
    assert not list(Path().iterdir())


def test_state_that_a_resume_could_not_rebuild_is_refused_at_the_first_save(monkeypatch):
    def update(self):
        self.late = torch.optim.SGD(self.policy.parameters())
        return {}

    monkeypatch.setattr(DQN, "update", update)
    with pytest.raises(ConfigError, match=r"late changed, and a torch\.optim"):
        train("dqn")


@pytest.mark.parametrize("compile", [False, True])
def test_dropout_and_batch_norm_are_evaluated_as_the_saved_policy_runs(compile, monkeypatch):
    agent, options = edited("WithDropout", compile=compile, final_eval_episodes=9)
    run = train(agent, "cartpole", **options)
    monkeypatch.setattr(
        "drl.results.evaluate.episode_seeds", lambda *_: episode_seeds(0, "final", 9)
    )
    result = drl.evaluate(run.dir, network="toy_agents:Regularized", episodes=9)
    assert result.mean == run.summary["eval_return_mean"]
    assert drl.load_policy(run.dir, toy_agents.Regularized).network.layers[1][0].running_mean.any()


def test_a_target_follows_buffers_and_never_trains():
    online = nn.BatchNorm1d(1, momentum=1)
    target = TargetNetwork(online).train()
    online(torch.tensor([[3.0], [5.0]]))
    target.follow(0.25)
    target(torch.tensor([[50.0], [70.0]]))
    assert (target.network.running_mean, target.network.num_batches_tracked) == (1, 1)


@pytest.mark.parametrize("compile", [False, True])
def test_two_optimizers_both_move_a_shared_trunk(compile):
    trunk = nn.Linear(1, 1)
    first, second = (Optimizer(nn.Sequential(trunk, nn.Linear(1, 1)), "sgd") for _ in range(2))

    def learn(lr):
        first.minimize(trunk.bias.sum(), lr)
        second.minimize(10 * trunk.bias.sum(), lr)
        return {}

    before = trunk.bias.item()
    Engine(compile=compile).update(learn, 0.0)(1.0)
    assert trunk.bias.item() == pytest.approx(before - 11)


def test_impossible_choices_leave_values_entropy_and_gradients_finite():
    logits = torch.tensor([[0.0, -torch.inf, 0.0]], requires_grad=True)
    assert pick(logits, torch.tensor([2])) == 0
    policy = Categorical(logits, ActionCodec(spaces.Discrete(3)))
    log_chance, entropy = policy.log_prob(torch.tensor([0])), policy.entropy()
    assert (log_chance.item(), entropy.item()) == pytest.approx((-np.log(2), np.log(2)))
    assert torch.autograd.grad(log_chance + entropy, logits)[0].tolist() == [[0.5, 0, -0.5]]


@pytest.mark.parametrize(
    "change", [{"activation": "tanh"}, {"value_scale": 1}, {"observation_spread": 3}]
)
def test_weights_are_not_taken_into_a_network_that_would_read_them_otherwise(change, cartpole_run):
    with pytest.raises(ConfigError, match="does not fit"):
        train("dqn", "cartpole", init_from=cartpole_run, tuning=change)


def test_the_saved_policy_is_the_average_of_the_latest_weights():
    options = {"num_envs": 1, "total_steps": 80, "tuning": {"learning_starts": 0}}
    samples = []
    for steps in range(20, 81, 20):
        with live("dqn", steps=steps, **options) as parts:
            samples.append(parts.agent.policy.layers[0].weight.detach())
    run = train("dqn", average_steps=16 * 20, **options)
    saved = drl.load_policy(run.dir).network.layers[0].weight
    shares = torch.tensor([1, 4, 10, 20]) / 35  # From rates of 1, 4/5, 4/6 and 4/7.
    torch.testing.assert_close(saved, torch.stack(samples, -1) @ shares)
    assert torch.equal(last_state(run.dir)["agent"]["policy.layers.0.weight"], samples[-1])


@pytest.mark.parametrize("agent", ["dqn", "ppo", "sac"])
def test_a_finished_run_is_freed_without_waiting_for_a_collection(agent, monkeypatch):
    memory, zeros = [], np.zeros

    @functools.wraps(zeros)
    def watched(shape, *args, **kwargs):
        array = zeros(shape, *args, **kwargs)
        memory.extend([weakref.ref(array)] * (array.ndim == 3))  # A buffer's observations.
        return array

    train(agent, compile=True, total_steps=99)
    monkeypatch.setattr("drl.learning.buffer.np.zeros", watched)
    gc.disable()
    try:
        train(agent, compile=True, total_steps=99, eval_every=50)
        assert memory and not any(reference() is not None for reference in memory)
    finally:
        gc.enable()


def test_cycles_are_freed_during_a_run_and_older_ones_after_it(monkeypatch):
    monkeypatch.setattr("drl.garbage._SECONDS_BETWEEN_CLEANINGS", 0)
    made, alive = weakref.WeakSet(), []

    def cycle():
        made.add(module := nn.Module())
        vars(module)["itself"] = module
        return module

    def litter(_):
        alive.append(len(made))
        cycle()

    older = cycle()
    gc.disable()
    try:
        train("dqn", callback=litter, total_steps=80, log_every=20)
    finally:
        gc.enable()
    assert len(alive) >= 4 and set(alive) == {1}
    del older
    gc.collect()
    assert not made
