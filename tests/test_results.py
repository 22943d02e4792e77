"""Evaluating, playing, exporting and reporting, and training from Python."""

import functools
import json
import logging
import os
import signal
import sys
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import onnxruntime
import psutil
import pytest
import torch
from gymnasium import spaces
from helpers import events, train
from PIL import Image
from tensorboard.plugins.hparams import metadata
from toy_envs import UNIT, AnySpaces

import drl
from drl.errors import ConfigError
from drl.results.statistics import interval_of_mean
from drl.spaces.structure import leaf


def test_statistics_by_hand():
    samples = np.random.default_rng(0).standard_normal(400)
    low, high = interval_of_mean(samples)
    assert (high - low) / 2 == pytest.approx(1.96 * samples.std() / 20, rel=0.07)
    assert interval_of_mean(samples[:1]) is None


def test_evaluate(cli, cartpole_run):
    result = json.loads(cli("evaluate", f"run={cartpole_run}", "episodes=9", "--json"))
    assert len(result["returns"]) == 9 and result["mean"] == np.mean(result["returns"])
    assert result["interval"][0] < result["mean"] < result["interval"][1]
    assert result["solved"] is False and result["solved_return"] == 475
    alone, shared = (drl.evaluate(cartpole_run, episodes=40, workers=n) for n in (1, 3))
    assert alone == shared
    changed = cli("evaluate", f"run={cartpole_run}", "env.kwargs.max_episode_steps=3")
    assert "mean 3.00" in changed and "Not solved" in changed
    with pytest.raises(ConfigError, match="this env has"):
        drl.evaluate(cartpole_run, env=lambda: gym.make("Acrobot-v1"))


def test_play_records_without_a_display(cli, cartpole_run, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    limit = "env.kwargs.max_episode_steps=5"
    cli("play", f"run={cartpole_run}", limit, "out=clips/a.gif")
    cli("play", f"run={cartpole_run}", limit, "out=a.MP4", "episodes=2")
    with Image.open("clips/a.gif") as gif:
        assert gif.size == (600, 400) and gif.n_frames > 1
    assert imageio_ffmpeg.count_frames_and_secs("a.MP4")[0] == 12
    assert ".gif or .mp4" in cli("play", f"run={cartpole_run}", "out=a.avi", status=2)
    if sys.platform == "linux":
        assert "no display" in cli("play", f"run={cartpole_run}", status=2)


def test_fifty_recordings_keep_memory_flat(cartpole_run):
    sizes = []
    for _ in range(50):
        drl.play(cartpole_run, out="a.gif", env_kwargs={"max_episode_steps": 2})
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[-1] - sizes[9] < 20e6  # One leaked surface each time would be 38 MB.


def test_clips_and_settings_reach_tensorboard():
    found = events(train("dqn", video_every=300).dir)
    assert [(clip.step, clip.encoded_image_string[:3]) for clip in found.Images("eval/clip")] == [
        (300, b"GIF"),
        (600, b"GIF"),
    ]
    content = found.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    assert (
        metadata.parse_session_start_info_plugin_data(content)
        .hparams["agent.batch_size"]
        .number_value
        == 16
    )


NESTED = spaces.Dict(
    a=spaces.Box(0, 255, (8, 8, 3), np.uint8), b=spaces.Tuple([UNIT, spaces.Discrete(3, start=2)])
)


@pytest.mark.parametrize(
    ("agent", "observations", "actions", "kind"),
    [
        ("dqn", spaces.Box(-9, 30, (3,), np.float64), spaces.Discrete(3, start=-1), "onnx"),
        ("ppo", NESTED, spaces.MultiDiscrete([2, 3], start=[4, -1]), "onnx"),
        ("sac", spaces.Box(-9, 30, (2, 2)), spaces.Box(2, 10, (2,)), "onnx"),
        ("options", spaces.Discrete(9, start=-3), spaces.Discrete(3, start=1), "onnx"),
        ("reinforce", NESTED, spaces.Box(-1, 3, (2, 1), np.float64), "pt2"),
    ],
)
def test_an_export_acts_as_the_policy_does(cli, agent, observations, actions, kind):
    tuning = {"lr": 1e-6} if agent in ("ppo", "dqn") else {}  # So that actions stay varied.
    run = train(
        agent, functools.partial(AnySpaces, observations, actions), tuning=tuning, total_steps=300
    ).dir
    cli("export", f"run={run}", f"format={kind}")
    policy = drl.load_policy(run)
    observations.seed(1)
    raw = [observations.sample() for _ in range(1000)]
    inputs = [
        np.array([leaf(o, part.path) for o in raw]) for part in policy.network.observations.parts
    ]
    if kind == "onnx":
        session = onnxruntime.InferenceSession(run / "policy.onnx")
        (exported,) = session.run(
            None, {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=True)}
        )
    else:
        exported = (
            torch.export.load(run / "policy.pt2")
            .module()(*map(torch.from_numpy, inputs))
            .detach()
            .numpy()
        )
    np.testing.assert_allclose(exported, [policy(o) for o in raw], atol=1e-5)
    assert exported.dtype == actions.dtype and len(np.unique(exported, axis=0)) > 1


def test_a_missing_extra_names_its_install_command(cli, cartpole_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert 'pip install ".[export]"' in cli("export", f"run={cartpole_run}", status=1)


def test_training_from_python_leaves_the_process_as_it_was():
    def surroundings():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        torch_state = torch.get_num_threads(), torch.get_rng_state().tolist()
        return (
            Path.cwd(),
            handlers,
            list(logging.root.handlers),
            logging.root.level,
            list(sys.path),
            dict(os.environ),
            torch_state,
        )

    before = surroundings()
    first, second = (train("ppo", threads=2) for _ in range(2))
    drl.load_policy(first.dir)
    assert surroundings() == before and first.dir != second.dir
    assert (first.dir / "episodes.csv").read_text() == (second.dir / "episodes.csv").read_text()


def test_a_callback_or_a_target_return_ends_the_run():
    assert train("dqn", callback=lambda report: report.steps >= 300).summary["steps"] == 300
    run = drl.train("q_learning", "gridworld", stop_return=93, eval_every=1000, progress=False)
    assert run.summary["steps"] < 20_000 and run.summary["eval_return_mean"] == 93
    assert drl.train(resume=run.dir).summary["steps"] == run.summary["steps"]
    assert drl.train(resume=run.dir, total_steps=21_000).summary["steps"] == 21_000
