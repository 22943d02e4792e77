"""The compiled update. Builds take seconds each, so tests share them where they can."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch
from helpers import NEURAL, last_state, live, train, wait_until

import drl
from drl.engine import Engine, native
from drl.engine.source import write_program
from drl.engine.trace import record
from drl.errors import ConfigError
from drl.learning.optimizer import Optimizer


def regression(engine, penalty=torch.square, max_grad_norm=1.0):
    torch.manual_seed(0)
    # The middle layer is wide enough for the product kernels.
    sizes = [(3, 256), (256, 256), (256, 1)]
    network = torch.nn.Sequential(
        *(m for s in sizes for m in (torch.nn.Linear(*s), torch.nn.Tanh()))
    )
    reference, optimizer = copy.deepcopy(network), Optimizer(network, max_grad_norm=max_grad_norm)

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
    adam = torch.optim.Adam(reference.parameters(), lr=1e-3)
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


def test_products_of_every_form_get_a_tuned_build_and_agree_with_torch(monkeypatch):
    torch.manual_seed(0)
    flat = torch.randn(9000)
    matrix, stack = flat[5:1029].view(32, 32), flat[1029:4101].view(3, 32, 32)

    def products(x):
        shared = stack @ x.expand(3, -1, -1)
        return {
            "weights on the left": matrix @ x,
            "weights on the right": x @ matrix,
            "transposed": x.t() @ matrix.t(),
            "a width that needs padding": x @ flat[7:743].view(32, 23),
            "itself": x @ x,
            "stacks": torch.baddbmm(stack[:, :, :1], stack.mT, stack),
            "thin stacks": stack[:, :1] @ stack + (stack @ stack[:, :, :1]).mT,
            "absorbed": shared.relu() @ stack,
            "and also kept": shared.sum(1),
        }

    libraries, find = [], native._cached_library
    monkeypatch.setattr(
        native, "_cached_library", lambda *a: libraries.append(find(*a)) or libraries[0]
    )
    x = torch.randn(32, 32)
    compiled = Engine(compile=True).update(products, x.numpy())(x.numpy())
    torch.testing.assert_close(compiled, products(x), atol=1e-3, rtol=1e-5)
    if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        assert not libraries[0].with_name("plain.log").exists()


def test_if_the_tuned_build_breaks_the_plain_one_is_used(tmp_path, monkeypatch):
    broken = native._BUILDER.read_text().replace("cpp_bmm_template", "moved_in_a_later_torch")
    (tmp_path / "build.py").write_text(broken)
    monkeypatch.setattr(native, "_BUILDER", tmp_path / "build.py")
    x = np.ones((32, 32), np.float32)
    assert Engine(compile=True).update(lambda x: {"y": (x @ x).sum()}, x)(x)["y"] == 32**3
    assert list(native.cache_folder().glob("*/plain.log"))


def test_an_edited_loss_never_gets_a_stale_build():
    def first_loss(compile, **edit):
        return regression(Engine(compile=compile), **edit)[0](batches()[0], 1e-3)["loss"].item()

    # The first edit needs a new build. The second changes only a number, which is passed as data.
    edits = [torch.square, lambda error: error.abs() * 2.0, lambda error: error.abs() * 3.0]
    compiled = [first_loss(True, penalty=edit) for edit in edits]
    assert compiled == pytest.approx([first_loss(False, penalty=edit) for edit in edits], rel=1e-5)
    assert len(set(compiled)) == 3


@pytest.mark.parametrize("agent", NEURAL)
def test_every_agent_learns_the_same_compiled_and_eager(agent):
    runs = [train(agent, compile=compile, total_steps=150) for compile in (True, False)]
    assert [run.summary["compiled"] for run in runs] == [True, False]
    compiled, eager = (last_state(run.dir)["agent"] for run in runs)
    with live(agent) as untrained:
        for name, initial in untrained.agent.named_parameters():
            torch.testing.assert_close(compiled[name], eager[name], atol=1e-4, rtol=0)
            assert not torch.equal(compiled[name], initial)


def test_a_sweep_over_rates_reuses_one_build(capsys):
    train("dqn", compile=True, total_steps=3)
    capsys.readouterr()
    train(
        "dqn",
        compile=True,
        total_steps=3,
        tuning={"lr": 0.5, "gamma": 0.7, "tau": 0.3, "huber_delta": 9},
    )
    assert "Compiling" not in capsys.readouterr().err


def test_without_a_compiler_it_says_so_once_and_runs_eagerly(monkeypatch, capsys):
    train("dqn", compile=True, total_steps=3)  # A warm cache must make no difference.
    capsys.readouterr()
    monkeypatch.setenv("CXX", "no-such-compiler")
    run = train("dqn", compile="auto", total_steps=99)
    (line,) = capsys.readouterr().err.splitlines()
    assert "no C++ compiler" in line and not run.summary["compiled"]
    with pytest.raises(ConfigError, match="no C"):
        train("dqn", compile=True)
    monkeypatch.delenv("CXX")
    assert not drl.train(resume=run.dir, total_steps=120).summary["compiled"]


@pytest.mark.parametrize(
    "peek", [lambda x: x * float(x.sum() > 0), lambda x: x * x.tolist()[0], lambda x: x[x > 0]]
)
def test_code_that_looks_at_values_runs_eagerly(peek):
    said = []
    update = Engine(notify=said.append).update(lambda x: {"y": peek(x).sum()}, np.zeros(1))
    assert update(np.ones(1))["y"] == 1
    assert "uncompiled" in said[0]


def test_recording_leaves_state_as_it_was():
    norm = torch.nn.BatchNorm1d(2)
    before, rng = copy.deepcopy(norm.state_dict()), torch.get_rng_state()
    trace = record(lambda x: norm(x + torch.rand(4, 2)), [torch.ones(4, 2)])
    torch.testing.assert_close(norm.state_dict(), before, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), rng)
    assert "aten.rand" in write_program(trace).text


def test_inference_follows_the_live_weights_with_or_without_a_translation():
    for activation in (torch.nn.ReLU(), torch.nn.GELU()):
        network = torch.nn.Sequential(torch.nn.Linear(3, 2), activation)
        infer, inputs = Engine().inference(network), batches()[0]
        infer(inputs)
        network[0].bias.data += 1
        np.testing.assert_allclose(
            infer(inputs), network(torch.from_numpy(inputs)).detach(), atol=1e-6
        )


DOUBLE = """
import numpy as np
from drl.engine import Engine
print(Engine(compile=True).update(lambda x: {"y": x + x}, np.ones(1))(np.ones(1))["y"].item())
"""


def test_the_cache_survives_a_kill_a_race_and_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("DRL_CACHE_DIR", str(tmp_path / "cache with späces"))
    command = [sys.executable, "-c", DOUBLE]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as victim:
        wait_until(
            lambda: (
                list(native.cache_folder().glob("*/*.log"))
                and psutil.Process(victim.pid).children()
            )
        )
        children = psutil.Process(victim.pid).children(recursive=True)
        victim.kill()
    wait_until(lambda: not any(c.is_running() and c.status() != "zombie" for c in children), 10)
    (folder,) = native.cache_folder().iterdir()
    (folder / "00000000.so").write_bytes(os.urandom(99))
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda _: subprocess.check_output(command, text=True), range(2)))
    assert [output.split()[-1] for output in outputs] == ["2.0", "2.0"]
    assert sum("Compiling" in output for output in outputs) == 1
