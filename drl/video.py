"""Episodes as moving pictures."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from drl.envs.make import Env, EnvMaker
from drl.errors import ConfigError

_LONGEST_CLIP = 1000  # Steps.
_FASTEST_GIF = 25  # Frames per second; browsers slow down what is much faster.


def rendering_task(maker: EnvMaker, mode: str) -> Env:
    with maker.task() as plain:
        modes = plain.unwrapped.metadata.get("render_modes", [])
    if mode not in modes and "rgb_array" not in modes:
        raise ConfigError(f"The env cannot be shown: its render_modes are {list(modes)}.")
    return maker.finite_task(render_mode=mode)


def frames(env: Env, policy: Callable[[Any], Any], seeds: Sequence[int]) -> Iterator[Any]:
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        ended = False
        while not ended:
            yield env.render() if env.render_mode != "human" else None
            observation, _, terminated, truncated, _ = env.step(policy(observation))
            ended = terminated or truncated
        yield env.render() if env.render_mode != "human" else None


def clip(maker: EnvMaker, policy: Callable[[Any], Any], seeds: Sequence[int]) -> bytes:
    """A GIF that is short enough for TensorBoard."""
    with rendering_task(maker, "rgb_array") as env:
        shown = itertools.islice(frames(env, policy, seeds), _LONGEST_CLIP)
        gif = encode_image(shown, "gif", frame_rate(env))
    return gif


def frame_rate(env: Env) -> int:
    return int(env.metadata.get("render_fps") or 30)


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
