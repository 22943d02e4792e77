"""Watch a run's saved policy, in a window or as a file."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from drl import video
from drl.envs.make import EnvFactory
from drl.errors import ConfigError
from drl.evaluation import episode_seeds
from drl.extras import require_extra
from drl.imports import project_on_path
from drl.policy import Policy
from drl.results.saved import saved_policy, saved_task
from drl.results.settings import PlaySettings
from drl.run.files import write_output


def play(run: str | Path, env: EnvFactory | None = None, **settings: Any) -> Path | None:
    """`settings` are those of `drl play --help`. Returns the file written, if any."""
    config = PlaySettings.parse({"run": run, **settings})
    kind = config.out.suffix.lower() if config.out else None
    if kind not in (None, ".gif", ".mp4"):
        raise ConfigError(f"out={config.out} should end in .gif or .mp4.")
    if kind == ".mp4":
        require_extra("video", "imageio_ffmpeg")
    with project_on_path():
        policy = saved_policy(config)
        task, _ = saved_task(config, policy, env)
        # Without a display SDL draws into nothing and reports no error.
        screen = {"DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"} & set(os.environ)
        if kind is None and sys.platform == "linux" and not screen:
            raise ConfigError("There is no display. Record instead: add out=play.gif")
        seeds = episode_seeds(config.seed, "play", config.episodes)
        with video.rendering_player(task, "rgb_array" if kind else "human") as player:
            # The task's wrappers standardise for themselves.
            frames = video.frames(task, player, Policy(policy.network, policy.greedy), seeds)
            if config.out is None:
                for _ in frames:
                    pass
                return None
            rate = video.frame_rate(player.env)
            data = video.encode_image(frames, "gif", rate) if kind == ".gif" else _mp4(frames, rate)
    return write_output(config.out, data) if config.out else None


def _mp4(frames: Iterator[np.ndarray], rate: int) -> bytes:
    import imageio_ffmpeg

    first = next(frames)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "play.mp4")
        size = first.shape[1::-1]
        writer = imageio_ffmpeg.write_frames(str(path), size, fps=rate, macro_block_size=2)
        with contextlib.closing(writer):
            writer.send(None)
            writer.send(np.ascontiguousarray(first))
            for frame in frames:
                writer.send(np.ascontiguousarray(frame))
        return path.read_bytes()
