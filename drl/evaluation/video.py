"""Episodes as moving pictures."""

import contextlib
import io
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from drl.errors import ConfigError
from drl.evaluation import frames
from drl.evaluation.task import Task
from drl.learning.chooser import Chooser

_LONGEST_CLIP = 1000  # Steps.
_FASTEST_GIF = 25  # Frames per second; browsers slow down what is much faster.


def frame_rate(task: Task, mode: str) -> int:
    """Refuses an env that cannot be shown in this render mode."""
    with task.instance() as plain:
        modes = plain.unwrapped.metadata.get("render_modes", [])
    if mode not in modes and "rgb_array" not in modes:
        raise ConfigError(f"The env cannot be shown: its render_modes are {list(modes)}.")
    with task.instance(render_mode=mode) as env:
        return int(env.metadata.get("render_fps") or 30)


def clip(choose: Chooser, task: Task, seeds: Sequence[int]) -> bytes:
    """A GIF that is short enough for TensorBoard."""
    rate, shown = frame_rate(task, "rgb_array"), frames(choose, task, seeds, "rgb_array")
    with contextlib.closing(shown):  # type: ignore[type-var]
        return encode_image(itertools.islice(shown, _LONGEST_CLIP), "gif", rate)


def encode_image(images: Iterable[np.ndarray], kind: str, rate: int = 1) -> bytes:
    """A "png" of one image, or a "gif" of many."""
    from PIL import Image  # Kept out of the start-up of runs that draw nothing.

    stride = -(-rate // _FASTEST_GIF)
    pictures = map(Image.fromarray, itertools.islice(images, 0, None, stride))
    animation = {
        "save_all": True,
        "append_images": pictures,
        "duration": 1000 * stride / rate,
        "loop": 0,
    }
    file = io.BytesIO()
    next(pictures).save(file, kind, **(animation if kind == "gif" else {}))
    return file.getvalue()
