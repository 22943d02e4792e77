"""Watch a run's saved policy, in a window or as a file."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from drl.envs.make import AnyEnv, EnvFactory
from drl.errors import ConfigError
from drl.evaluation import episode_seeds, frames, video
from drl.extras import require_extra
from drl.imports import project_on_path
from drl.results.saved import saved_policy, saved_task
from drl.results.settings import PlaySettings
from drl.run.files import write_output


def play(run: str | Path, env: AnyEnv | EnvFactory | None = None, **settings: Any) -> Path | None:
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
        mode = "rgb_array" if kind else "human"
        rate, shown = (
            video.frame_rate(task, mode),
            frames(policy.chooser(config.sample), task, seeds, mode),
        )
        if config.out is None:
            for _ in shown:
                pass
            return None
        data = video.encode_image(shown, "gif", rate) if kind == ".gif" else _mp4(shown, rate)
    return write_output(config.out, data)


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
