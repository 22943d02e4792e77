"""Agents' actions as the env's, and the masks that say which are legal."""

import itertools
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from gymnasium import Space, spaces

from drl.errors import BrokenEnv, ConfigError
from drl.spaces.structure import FINITE, Path, bounded, categories, leaf, leaves, nested

EnvActions = list[Any] | np.ndarray
"""An action for `env.step` in each entry."""
Kind = Literal["Discrete", "MultiDiscrete", "Box", "unbounded Box", "Dict or Tuple"]


class ActionPart(NamedTuple):
    """One leaf of an action space."""

    path: Path
    space: Any
    columns: slice
    """Where it lies among an action's choices or, for a Box, among its numbers."""


class ActionCodec:
    """An agent's action is its choices, then its numbers.

    Choices are counted from 0, and bounded numbers lie in [-1, 1]. A number with an infinite bound
    is not scaled, only clipped to the bound it has.
    """

    holds_no_state = True

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.parts: tuple[ActionPart, ...] = ()
        choices, numbers = np.zeros((2, 0), np.int64), np.zeros((3, 0))
        for path, each in leaves(space):
            if isinstance(each, FINITE):
                start, choices = choices.shape[1], np.hstack([choices, categories(each)])
                self.parts += (ActionPart(path, each, slice(start, choices.shape[1])),)
            elif isinstance(each, spaces.Box):
                limits = [x.ravel() for x in (each.low, each.high, bounded(each))]
                start, numbers = numbers.shape[1], np.hstack([numbers, limits])
                self.parts += (ActionPart(path, each, slice(start, numbers.shape[1])),)
            else:
                raise ConfigError(
                    f"No agent takes actions of {each}. Wrap the env so that it takes Discrete,"
                    " MultiDiscrete, MultiBinary, Box, or a Dict or Tuple of those."
                )
        (self.sizes, self.starts), (self.low, self.high, is_bounded) = choices, numbers
        low, high = np.where(is_bounded, self.low, -1), np.where(is_bounded, self.high, 1)
        self.middle, self.radius = (high + low) / 2, (high - low) / 2
        self.spans = tuple(itertools.pairwise([0, *np.cumsum(self.sizes).tolist()]))
        """For each choice, where its alternatives lie in a mask or among a policy's logits."""
        self.mask_size, self.continuous = int(self.sizes.sum()), bool(len(self.low))
        self.kind = _kind(space, bool(is_bounded.all()))
        self.shape: Any = () if self.kind == "Discrete" else (len(self.sizes) + len(self.low),)
        """Of one of the agent's actions."""
        self.dtype = np.dtype(np.float32 if self.continuous else np.int64)
        self._start = int(self.starts[0]) if self.kind == "Discrete" else None

    def decode(self, actions: np.ndarray) -> EnvActions:
        if self._start is not None:
            return (actions + self._start if self._start else actions).tolist()
        values = self.leaf_values(actions)
        if self.kind != "Dict or Tuple":
            return values[0]
        plain = [
            x.tolist() if isinstance(part.space, spaces.Discrete) else x
            for part, x in zip(self.parts, values, strict=True)
        ]
        return [nested(self.space, list(each)) for each in zip(*plain, strict=True)]

    def decode_batch(self, actions: np.ndarray) -> Any:
        """As a Gymnasium vector env takes them."""
        return nested(self.space, self.leaf_values(actions))

    def leaf_values(self, actions: np.ndarray) -> list[np.ndarray]:
        if self._start is not None:
            return [(actions + self._start).astype(self.space.dtype)]
        actions, count, values = actions.reshape(len(actions), -1), len(self.sizes), []
        if self.continuous:
            numbers = actions[:, count:] * self.radius + self.middle
            numbers = np.minimum(np.maximum(numbers, self.low), self.high)
        for _, space, columns in self.parts:
            if not isinstance(space, spaces.Box):
                found = actions[:, columns] + self.starts[columns]
            else:
                found = numbers[:, columns]
                found = found if space.dtype.kind == "f" else found.round()  # type: ignore[union-attr]
            values.append(found.astype(space.dtype).reshape(-1, *space.shape))
        return values

    def fits(self, other: Self) -> bool:
        """Whether the same action of an agent means the same to both envs."""

        def form(codec: ActionCodec) -> list[Any]:
            arrays = codec.sizes, codec.starts, np.float32(codec.low), np.float32(codec.high)
            leaf_forms = [(part.path, part.space.shape, part.columns) for part in codec.parts]
            return [codec.kind, leaf_forms, *(array.tolist() for array in arrays)]

        return form(self) == form(other)

    def flat_mask(self, mask: Any) -> np.ndarray:
        """A flag for each alternative of each choice. `mask` is that, or is nested as the space."""
        if type(mask) is np.ndarray and mask.dtype == bool and mask.shape == (self.mask_size,):
            return mask
        try:
            if self.kind == "Dict or Tuple" and isinstance(mask, dict | tuple):
                mask = [leaf(mask, p.path) for p in self.parts if isinstance(p.space, FINITE)]
            flags = _joined(mask)
            legal = flags != 0
            if legal.shape == (self.mask_size,) and not np.count_nonzero(flags != legal):
                return legal
        except (LookupError, TypeError, ValueError):
            pass
        raise BrokenEnv(
            f"the action mask {' '.join(repr(mask).split())[:80]} should be {self.mask_size} flags,"
            f" each 0 or 1, to fit {self.space}"
        )

    def leaves_a_choice(self, mask: np.ndarray) -> bool:
        return all(np.count_nonzero(mask[start:stop]) for start, stop in self.spans)

    def are_legal(self, actions: np.ndarray, masks: np.ndarray) -> np.ndarray:
        choices = actions.reshape(len(actions), -1)[:, : len(self.sizes)].astype(np.intp)
        choices += [start for start, _ in self.spans]
        return np.asarray(masks[np.arange(len(masks))[:, None], choices].all(1))


def _kind(space: Space[Any], is_bounded: bool) -> Kind:
    if isinstance(space, spaces.Box):
        return "Box" if is_bounded else "unbounded Box"
    if isinstance(space, FINITE):
        return "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete"
    return "Dict or Tuple"


def _joined(mask: Any) -> np.ndarray:
    if isinstance(mask, list | tuple) and isinstance(mask[0], list | tuple | np.ndarray):
        return np.concatenate([_joined(each) for each in mask])
    return np.asarray(mask).ravel()
