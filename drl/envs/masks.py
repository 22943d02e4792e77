"""The action mask that an env gives, in `info["action_mask"]` or from `action_masks()`."""

from typing import Any

import numpy as np

from drl.errors import BrokenEnv
from drl.spaces import ActionCodec

KEY, METHOD = "action_mask", "action_masks"


def checked_mask(actions: ActionCodec, mask: Any, ended: bool) -> np.ndarray | bool:
    """Where an episode has ended, an env need not say what is legal, and then all is."""
    if mask is not None:
        try:
            flags = actions.flat_mask(mask)
        except BrokenEnv as error:
            raise BrokenEnv(f"{error}. env.masks=false would ignore it") from None
        if actions.leaves_a_choice(flags):
            return flags
    if ended:
        return True
    if mask is None:
        raise BrokenEnv(f"its info has no {KEY}, though it had one at the first reset")
    raise BrokenEnv("its action mask allows no action, though the episode goes on")


def require_none_overlooked(info: Any) -> None:
    if info.get(KEY) is not None:
        raise BrokenEnv(
            f"step() gives an {KEY}, but reset() does not, so the first action could be illegal."
            " Give it in both, or set env.masks=false"
        )


def is_only_advice(env: Any) -> bool:
    """Taxi's marks the moves that change nothing. They are legal, and part of what is to learn."""
    return type(env.unwrapped).__module__ == "gymnasium.envs.toy_text.taxi"
