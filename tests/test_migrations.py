"""What a migration must preserve. `test_project.py` opens and continues the stored runs."""

import shutil
from pathlib import Path

import torch
from gymnasium import spaces
from helpers import ROOT, live, settings
from torch import nn
from toy_envs import UNIT, AnySpaces

import drl
from drl.learning.critics import Critic
from drl.run import folder
from drl.run.files import FORMAT_VERSION
from drl.run.migrations import migrated


def test_format_1_twin_critics_keep_their_values_and_each_weight_its_moments():
    picture = spaces.Box(0, 255, (12, 12, 3), "uint8")
    space = spaces.Dict(picture=picture, number=UNIT)
    with live("sac", lambda: AnySpaces(space, UNIT), tuning={"hidden": [5, 4]}) as parts:
        agent, observations = parts.agent, torch.from_numpy(parts.envs.observations)
    state = {k: v for k, v in agent.state_dict().items() if not k.startswith(("critics", "targ"))}
    old = {}
    for name in ("critics", "targets.network"):
        old[name] = nn.ModuleList(Critic(agent.policy, 1) for _ in "ab")
        state |= old[name].state_dict(prefix=f"{name}.twins.")
    # Moments that are functions of their weights show where each one ends up.
    flat = nn.utils.parameters_to_vector(old["critics"].parameters()).detach()
    state |= {"critic_optimizer.mean": flat, "critic_optimizer.mean_square": flat.square()}

    agent.load_state_dict(migrated({"agent": state}, 1)["agent"])

    actions = torch.rand(len(observations), 1)
    for name, twins in old.items():
        expected = torch.stack([twin(observations, actions) for twin in twins])
        torch.testing.assert_close(agent.get_submodule(name)(observations, actions), expected)
    optimizer = agent.critic_optimizer
    weights = nn.utils.parameters_to_vector(optimizer.trained)
    assert torch.equal(optimizer.mean, weights)
    assert torch.equal(optimizer.mean_square, weights.square())


def test_a_format_2_run_keeps_how_it_read_images_and_when_it_learnt():
    run = shutil.copytree(ROOT / "tests/stored/format2/board", Path("run"))
    assert drl.load_policy(run).network.observations.parts[0].divisor == 255
    drl.train(resume=run, total_steps=120)
    config = folder.read_config(run)
    assert (config["agent"]["lag"], config["env"]["images"]["scale"]) == (False, "dtype")
    assert drl.load_policy(run).network.observations.parts[0].divisor == 255


def test_a_format_2_run_goes_on_as_that_version_took_it():
    run = shutil.copytree(ROOT / "tests/stored/format2/wrapped", Path("run"))
    drl.train(resume=run, total_steps=180)
    expected = ROOT / "tests/stored/wrapped_until_180.csv"
    assert (run / "episodes.csv").read_text() == expected.read_text()


def test_a_sweep_of_an_earlier_version_is_carried_on_in_its_folder():
    shared = settings("dqn", total_steps=60, run_dir="sweep")
    (first,) = drl.sweep({"seed": [0]}, shared | {"agent.lag": False, "agent.return_scale": None})
    (refused,) = drl.sweep({"seed": [0]}, shared)  # This version's defaults are known, and differ.
    assert "cannot change" in str(refused)
    config = first.dir / "config.yaml"
    text = config.read_text().replace(f"format_version: {FORMAT_VERSION}", "format_version: 4")
    config.write_text(text.partition("started_by")[0])
    assert drl.sweep({"seed": [0]}, shared) == [first]
    (longer,) = drl.sweep({"seed": [0]}, shared | {"total_steps": 90})
    assert longer.summary["steps"] == 90 and not folder.read_config(longer.dir)["agent"]["lag"]


def test_a_run_from_before_masks_goes_on_without_them():
    run = shutil.copytree(ROOT / "tests/stored/format3/masked", Path("run"))
    drl.train(resume=run, total_steps=128)
    assert folder.read_config(run)["env"]["masks"] is False
    assert drl.load_policy(run)(4) in range(2)
