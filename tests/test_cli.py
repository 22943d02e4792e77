"""The command line, configs, and what a run leaves behind."""

import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, arguments, curves, events, settings

from drl.cli.commands import COMMANDS
from drl.compose import CONFIGS, compose, config_loader
from drl.settings import flatten
from drl.terminal.progress import Progress
from drl.training.assembly import resolve


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("agent=dqm", "Unknown agent 'dqm'. Did you mean 'dqn'? Choices: actor_critic, ddpg"),
        ("env=cartpol_e", "env=gym env.id="),
        ("env=gym", "env.id is required"),
        ("env=gym env.id=Nothing-v0", "Nothing"),
        ("env=gym env.id=no_module:Env-v0", "No module 'no_module'"),
        ("env=cartpole env.kwargs.size=3", "'size'"),
        ("env.kwargs.gravity=5", "gravity"),
        ("totalsteps=5", "Did you mean 'total_steps'?"),
        ("+agent.gama=0.5", "Did you mean 'agent.gamma'?"),
        ("env.idd=3", "Unknown key 'env.idd'"),
        ("agent.gamma=1.5", "agent.gamma=1.5 is not valid: it should be less than or equal to 1"),
        ("agent.lr=nan", "agent.lr=nan is not valid"),
        ("agent.hidden=[64,0]", "agent.hidden.1=0"),
        ("agent.action_input=true", "agent.action_input=true needs agent.dueling=false"),
        ("agent.buffer_size=4", "at least 96"),
        ("total_steps=1.5", "total_steps=1.5 is not valid"),
        ("total_steps=true", "total_steps should be a number"),
        ("total_steps=1,000", "Add -m for a sweep"),
        ("device=tpu", "'auto', 'cpu' or 'cuda'"),
        ("compile=maybe", "compile=maybe is not valid: it should be 'auto', or be a valid boolean"),
        ("num_envs=1e6", "less than or equal to 4096"),
        ("agent.buffer_size=1e12", "needs 78,000.0 GB, but the limit is"),
        ("agent.batch_size=1e12", "agent.batch_size=1000000000000"),
        ("agent.hidden=[1e6,1e6]", "GB"),
        ("agent=ppo agent.rollout_steps=1e12", "GB"),
        ("agent=q_learning env=cartpole", "Agents that can: dqn, reinforce, actor_critic, ppo"),
        ("agent=dqn env=pendulum", "Agents that can: reinforce, actor_critic, ppo, sac"),
        ("agent=options env=taxi", "agent.subgoals"),
        ("env.wrappers=[os:system]", "does not name a subclass of Wrapper"),
        ("resume=auto", "needs run_dir"),
        ("hydra.run.dir=x", "run_dir="),
        ("lunarlander", "key=value"),
    ],
)
def test_bad_settings_get_one_line_and_leave_nothing(cli, words, expected):
    (line,) = cli("train", *words.split(), status=2).splitlines()
    assert expected in line
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "command", ["train resume", "evaluate run", "play run", "export run", "report runs"]
)
def test_a_wrong_path_gets_one_line(cli, command):
    name, key = command.split()
    Path("empty").mkdir()
    assert cli(name, f"{key}=missing", status=1) == "Error: missing does not exist.\n"
    (line,) = cli(name, f"{key}=empty", status=1).splitlines()
    assert "is not a run" in line or "holds no runs" in line


def shown(cli, *words):
    return yaml.safe_load(cli("train", "--cfg", "job", *words))


def test_usual_spellings_mean_the_same(cli):
    plain = shown(
        cli,
        "agent=ppo",
        "env=cartpole",
        "total_steps=1000000",
        "agent.lr=0.001",
        "device=cpu",
        "compile=false",
    )
    for number in ("1e6", "1_000_000", "1.0E+6", "'1e6'"):
        words = f"Agent=PPO ENV=CartPole total_steps={number} ++agent.LR=1e-3 device=CPU compile=No"
        assert shown(cli, *words.split()) == plain


def test_the_command_line_beats_the_tuned_file_which_beats_the_defaults(cli):
    path = Path("my configs ü/tuned/sarsa/taxi.yaml")
    path.parent.mkdir(parents=True)
    text = "# @package _global_\nTotal_Steps: 2e3\nagent:\n  lr: 5e-1  # Größe\n  gamma: 0.5\n"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    words = "--config-dir", "my configs ü", "agent=sarsa", "env=taxi"
    config = shown(cli, *words, "agent.gamma=0.7")
    assert (config["total_steps"], config["agent"]["lr"], config["agent"]["gamma"]) == (
        2000,
        0.5,
        0.7,
    )
    assert shown(cli, *words, "total_steps=5")["total_steps"] == 5
    assert shown(cli, *words, "tuned=null")["agent"]["lr"] == 0.1
    for content, expected in [
        (b"# @package _global_\nagent:\n  rate: 1", "Unknown key 'agent.rate'"),
        (b"# @package _global_\nagent:\n\tlr: 1", "line 3"),
        (text.encode("utf-16"), "UTF-8"),
    ]:
        path.write_bytes(content)
        assert expected in cli("train", *words, status=2)
    path.write_text("seed: 4")
    assert shown(cli, *words)["seed"] == 4
    path.rename(path.with_name("taxy.yaml"))
    assert "would never be used" in cli("train", *words, status=2)


def test_every_shipped_config_is_valid_and_every_tuned_file_is_used():
    for agent in config_loader().get_group_options("agent"):
        assert resolve(compose({"agent": agent})).agent["name"] == agent
    for path in CONFIGS.glob("tuned/*/*.yaml"):
        choice = {"agent": path.parent.name, "env": path.stem}
        tuned, stated = resolve(compose(choice)), yaml.safe_load(path.read_bytes())
        stated.pop("defaults", None)
        for key, value in flatten(stated).items():
            assert flatten(tuned.model_dump())[key] == value, (path, key)


def test_a_run_leaves_what_the_manual_promises(cli):
    output = cli("train", *arguments(settings("dqn", "cartpole", eval_every=200, progress=True)))
    (run,) = Path("runs").iterdir()
    assert f"evaluate run={run}" in output and "tensorboard --logdir runs" in output
    names = {path.name for path in run.iterdir()}
    assert names >= {"config.yaml", "episodes.csv", "checkpoints", "policy.pt", "summary.json"}
    assert (run / "episodes.csv").read_text().startswith("step,return,length\n")
    summary = json.loads((run / "summary.json").read_text())
    assert summary["steps"] == 600 and summary["device"] == "cpu"
    assert summary.keys() >= {"wall_seconds", "steps_per_second", "eval_return_std", "versions"}
    tags = events(run).Tags()
    assert {"train/episode_return", "train/episode_length", "train/epsilon", "train/q_value"} < set(
        tags["scalars"]
    )
    assert {"eval/mean_return", "loss/q", "time/steps_per_second"} < set(tags["scalars"])
    assert "config" in tags["tensors"]
    assert curves(run)["eval/final_return"] == [(600, summary["eval_return_mean"])]


def test_total_episodes_is_a_second_limit(cli):
    cli("train", *arguments(settings("sarsa", total_episodes=7, num_envs=1, run_dir="run")))
    assert len(Path("run/episodes.csv").read_text().splitlines()) == 1 + 7


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(capsys):

    Progress(0, 100, shown=True).show(50, 1.5, final=True)
    assert capsys.readouterr().err.startswith("step 50/100  return 1.5")
    reader, writer = pty.openpty()
    with os.fdopen(writer, "w") as terminal, pytest.MonkeyPatch.context() as patch:
        termios.tcsetwinsize(writer, (24, 100))
        patch.setattr(sys, "stderr", terminal)
        progress = Progress(0, 100, shown=True)
        progress.show(50, 1.5)
        progress.close()
    drawn = b""
    while b"return 1.5" not in drawn:
        drawn += os.read(reader, 9999)
    os.close(reader)
    assert b"50%|" in drawn


def test_help_covers_every_command_and_neither_it_nor_solve_waits_for_torch(cli):
    script = f"""
import sys
from drl.cli.main import main
assert not any(main([name, "--help"]) for name in {list(COMMANDS)})
assert not main(["solve", "env=frozenlake"]) and "torch" not in sys.modules
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT)
    assert all(f"drl {name} " in output and f"  {name} " in cli("--help") for name in COMMANDS)
    assert "agent.clip=0.2" in cli("train", "agent=ppo", "--help")


def test_bare_words_in_an_envs_arguments_mean_what_they_do_in_yaml(cli):
    words = (
        "env.kwargs.a=no",
        "env.kwargs.b=OFF",
        "env.kwargs.c='no'",
        "env.kwargs.d={e:[yes,None]}",
    )
    kwargs = shown(cli, *words, "env.name=no")["env"]["kwargs"]
    assert kwargs == {"a": False, "b": False, "c": "no", "d": {"e": [True, None]}}


def test_an_id_alone_means_env_gym(cli):
    assert shown(cli, "env.id=CartPole-v1") == shown(cli, "env=gym", "env.id=CartPole-v1")


def test_stop_return_stops_an_agent_that_does_not_evaluate_by_default(cli):
    cli("train", "agent=q_learning", "env=gridworld", "stop_return=93", "run_dir=run")
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["steps"] < 20_000 and summary["eval_return_mean"] == 93


def test_a_config_with_another_extension_is_named(cli):
    Path("mine/env").mkdir(parents=True)
    Path("mine/env/cartpole.yml").write_text("id: Acrobot-v1")
    assert "extension should be .yaml" in cli("train", "config_dir=mine", "env=cartpole", status=2)


def test_a_repeated_command_resolves_interpolations_and_notices_an_edited_file(cli, monkeypatch):
    monkeypatch.setenv("TASK", "7")
    Path("mine/env").mkdir(parents=True)
    Path("mine/env/walk.yaml").write_text("id: toy_envs:Walk-v0")
    words = ["agent=sarsa", "total_steps=80", "resume=auto", "seed=${oc.env:TASK}"]
    words += ["agent.lr_decay_steps=${total_steps}"]
    plain = [*words, "env=gridworld", "run_dir=r/${oc.env:TASK}_${env.name}"]
    own = [*words, "config_dir=mine", "env=walk", "run_dir=own"]
    for command in (plain, plain, own, own):
        cli("train", *command)
    config = yaml.safe_load(Path("r/7_gridworld/config.yaml").read_text())
    assert (config["seed"], config["agent"]["lr_decay_steps"]) == (7, 80)
    Path("mine/env/walk.yaml").write_text("id: toy_envs:Walk-v0\nkwargs: {after: 3}")
    assert "env.kwargs.after cannot change" in cli("train", *own, status=2)
