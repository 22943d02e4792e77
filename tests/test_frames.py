"""The replay that stores each frame once, and its checkpoints."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import INTERVALS, assert_identical, assert_same_run, broken_run, live, train
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import UNIT, AnySpaces

import drl
from drl.config import ImageSettings
from drl.errors import ConfigError
from drl.learning import frames
from drl.learning.prioritized import PrioritizedReplay
from drl.learning.replay import Replay
from drl.learning.transition import Transition
from drl.run.checkpoints import list_checkpoints
from drl.spaces import ActionCodec, ObservationCodec

STACK, ACTIONS = spaces.Box(0, 255, (3, 8, 8), np.uint8), ActionCodec(spaces.Discrete(2))
WITH_MORE = spaces.Dict(a=spaces.Box(0, 255, (3,), np.uint8), b=STACK, c=UNIT)


def codec(space, stacked):
    return ObservationCodec(space, ImageSettings(stacked=stacked), mask_size=2 * (space != STACK))


def transitions(space, ends, padding, rng):
    """`ends` is [time, env]. Frames come from a few, so that some repeat by chance."""
    packer, pool = codec(space, False), rng.integers(256, size=(6, 8, 8), dtype=np.uint8)

    def first():
        frame = rng.choice(pool)
        return np.stack([frame if padding == "reset" else 0 * frame] * 2 + [frame])

    def rows(stacks):
        packed = rng.integers(64, size=(len(stacks), packer.width), dtype=np.uint8)
        (part,) = (part for part in packer.parts if part.kind == "image")
        packer.values(packed, part)[:] = np.reshape(stacks, (len(stacks), -1))
        return packed

    now = [first() for _ in ends[0]]
    for row in np.array(ends):
        after = [np.stack([*stack[1:], rng.choice(pool)]) for stack in now]
        actions, rewards = rng.integers(2, size=len(row)), rng.random(len(row))
        yield Transition(rows(now), actions, rewards, rows(after), row == "end", row == "cut")
        now = [stack if end == "on" else first() for stack, end in zip(after, row, strict=True)]


def everything(replay):
    indices = np.unique(replay.sample(2000, np.random.default_rng(0)))
    return indices, replay.experience(torch.from_numpy(indices), 0.5)


@given(
    st.lists(
        st.tuples(*[st.sampled_from(["on", "on", "end", "cut"])] * 2), min_size=3, max_size=90
    ),
    st.sampled_from([STACK, WITH_MORE]),
    st.sampled_from(["reset", "zero"]),
    st.integers(1, 3),
    st.integers(3, 12),
)
def test_it_samples_what_a_plain_buffer_does_also_after_a_restore(ends, space, padding, n, length):
    def make(stacked):
        return Replay(codec(space, stacked), ACTIONS, 2, 2 * length, n)

    plain, compact = make(False), make(True)
    for time, transition in enumerate(transitions(space, ends, padding, np.random.default_rng(0))):
        plain.add(transition)
        compact.add(transition)
        if time == len(ends) // 2:
            state, compact = compact.state_dict(), make(True)
            compact.load_state_dict(state)
    assert isinstance(compact.buffer, frames.FrameBuffer)
    assert_identical(everything(compact), everything(plain))


@pytest.mark.parametrize("options", [{}, {"alpha": 0.5}])
def test_out_of_spare_frames_it_says_so_and_never_gives_a_wrong_one(options, monkeypatch, capsys):
    monkeypatch.setattr(frames, "_SPARE_BYTES", 0)
    kind = PrioritizedReplay if options else Replay
    plain, compact = (kind(codec(STACK, x), ACTIONS, 1, 100, 2, **options) for x in (False, True))
    for transition in transitions(STACK, [["cut"]] * 250, "zero", np.random.default_rng(0)):
        plain.add(transition)
        compact.add(transition)
    indices, found = everything(compact)
    assert 30 < len(indices) == len(compact) < 60
    assert_identical(found, plain.experience(torch.from_numpy(indices), 0.5))
    assert capsys.readouterr().err.count("The replay holds about") == 1


def test_a_million_atari_transitions_take_under_8_gb(monkeypatch):
    monkeypatch.setattr(frames, "require_memory", lambda *_: None)  # None of it is touched.
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    buffer = Replay(
        ObservationCodec(space, ImageSettings(stacked=True)), ACTIONS, 16, 10**6, 3
    ).buffer
    assert buffer.frames.nbytes + sum(array.nbytes for array in buffer.arrays) < 7.6e9
    with pytest.raises(ConfigError, match=r"env\.images\.stacked=true"):
        Replay(ObservationCodec(space), ACTIONS, 16, 10**9, 3)


def stacked_noise():
    noise = AnySpaces(spaces.Box(0, 255, (12, 12), np.uint8), spaces.Discrete(2))
    return gym.wrappers.FrameStackObservation(noise, 4)


@pytest.mark.parametrize("tuning", [{}, {"memory": "gru", "sequence_length": 4}])
def test_a_run_learns_exactly_what_it_would_from_whole_stacks(tuning):
    weights = []
    for stacked in ("auto", False):
        rest = {"env.images.stacked": stacked, "compile": True}
        tuning |= {"normalize_images": True}
        with live("dqn", stacked_noise, 400, tuning=tuning, **rest) as parts:
            assert isinstance(parts.agent.replay.buffer, frames.FrameBuffer) == bool(stacked)
            weights.append(dict(parts.agent.policy.state_dict()))
    assert_identical(*weights)


def test_it_resumes_exactly_and_its_checkpoints_share_their_frames():
    whole = train("dqn", stacked_noise, **INTERVALS).dir
    assert_same_run(whole, broken_run("dqn", stacked_noise, **INTERVALS))
    pieces = [path for path in (whole / "checkpoints" / "pieces").iterdir() if not path.suffix]
    held = 150 * 1.25 * 144  # Every fourth step begins an episode. Noise does not compress.
    assert len(list_checkpoints(whole)) == 3
    assert held < sum(path.stat().st_size for path in pieces) < 1.8 * held


def test_a_damaged_piece_falls_back_and_a_branch_takes_its_own_copies(capsys):
    whole = train("dqn", stacked_noise, checkpoint_every=60, total_steps=900).dir
    run = train("dqn", stacked_noise, checkpoint_every=60, run_dir="run").dir
    *_, older, newest = (set(x.read_text().split()) for x in sorted(run.rglob("*.list")))
    Path(run, "checkpoints", "pieces", min(newest - older)).write_bytes(b"cut short")
    drl.train(env=stacked_noise, resume=run, total_steps=720)
    assert "step_000000000600.pt is damaged" in capsys.readouterr().err
    drl.train(env=stacked_noise, resume=run, run_dir="copy")
    run.rename("gone")
    assert_same_run(whole, drl.train(env=stacked_noise, resume="copy", total_steps=900).dir)
