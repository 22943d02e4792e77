"""Episodes as moving pictures."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from drl.envs.make import Env
from drl.envs.player import Player
from drl.errors import ConfigError
from drl.evaluation import Task

_LONGEST_CLIP = 1000  # Steps.
_FASTEST_GIF = 25  # Frames per second; browsers slow down what is much faster.


def rendering_player(task: Task, mode: str, seed: int = 0) -> contextlib.closing[Player]:
    with contextlib.closing(task.player(seed)) as plain:
        modes = plain.env.unwrapped.metadata.get("render_modes", [])
    if mode not in modes and "rgb_array" not in modes:
        raise ConfigError(f"The env cannot be shown: its render_modes are {list(modes)}.")
    return contextlib.closing(task.player(seed, render_mode=mode))


def frames(
    task: Task, player: Player, policy: Callable[[Any], Any], seeds: Sequence[int]
) -> Iterator[Any]:
    def render() -> Any:
        return player.env.render() if player.env.render_mode != "human" else None

    for seed in seeds:
        observation = task.begin(player, seed)
        for _ in itertools.count() if player.is_limited else range(task.patience):
            yield render()
            observation, _, terminated, truncated, _ = player.step(policy(observation))
            if terminated or truncated:
                last = render()
                if (observation := player.end_or_go_on(seed)[0]) is None:
                    yield last
                    break


def clip(task: Task, policy: Callable[[Any], Any], seeds: Sequence[int]) -> bytes:
    """A GIF that is short enough for TensorBoard."""
    with rendering_player(task, "rgb_array") as player:
        shown = itertools.islice(frames(task, player, policy, seeds), _LONGEST_CLIP)
        return encode_image(shown, "gif", frame_rate(player.env))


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
