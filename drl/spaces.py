"""Gymnasium spaces as arrays, so that agents and buffers handle one layout for all of them."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces

from drl.errors import ConfigError

_SMALLEST_IMAGE_SIDE = 8

EnvActions = list[int] | np.ndarray
"""An action for `env.step` in each entry."""


@dataclass
class Part:
    """One leaf of an observation space."""

    path: tuple[str | int, ...]
    space: Space[Any]
    kind: Literal["numbers", "image", "categories"]
    in_bytes: bool
    columns: slice
    """Where it lies among the row's floats or, if `in_bytes`, among its bytes."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape or ()


class ObservationCodec:
    """Packs an observation into one row.

    Values are float32, except that uint8 data stays one byte a value. A row that holds any
    such data is a row of bytes, with the floats at its start.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.parts: list[Part] = []
        self.float_count = byte_count = 0
        for path, leaf in _leaves(space, ()):
            in_bytes = isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8
            size = math.prod(leaf.shape or ())
            start = byte_count if in_bytes else self.float_count
            self.parts.append(Part(path, leaf, _kind(leaf), in_bytes, slice(start, start + size)))
            byte_count += size if in_bytes else 0
            self.float_count += 0 if in_bytes else size
        self.dtype = np.dtype(np.uint8 if byte_count else np.float32)
        self.width = 4 * self.float_count + byte_count if byte_count else self.float_count
        self._shape = space.shape
        self._is_row = not self.parts[0].path and len(self.parts[0].shape) <= 1

    def empty(self, count: int) -> np.ndarray:
        return np.empty((count, self.width), self.dtype)

    def writer(self, rows: np.ndarray) -> Callable[[int, Any], None]:
        """`write` for many observations, without a Python call for each in the usual spaces."""
        if self._is_row:
            return (rows if self._shape else rows[:, 0]).__setitem__
        return functools.partial(self.write, rows)

    def write(self, rows: np.ndarray, index: int, observation: Any) -> None:
        if self._is_row:
            rows[index] = observation
            return
        floats, octets = self.floats(rows)[index], rows[index, 4 * self.float_count :]
        for part in self.parts:
            (octets if part.in_bytes else floats)[part.columns] = np.ravel(leaf(observation, part))

    def floats(self, rows: np.ndarray) -> np.ndarray:
        if self.dtype == np.float32:
            return rows
        return rows[:, : 4 * self.float_count].view(np.float32)

    def check_shapes(self, observation: Any) -> None:
        """`write` broadcasts, which would hide a wrong shape."""
        if self._is_row and getattr(observation, "shape", None) == self._shape:
            return
        for part in self.parts:
            try:
                shape = np.shape(leaf(observation, part))
            except (LookupError, TypeError):
                raise ValueError(f"the observation has no entry {list(part.path)}") from None
            if shape != part.shape:
                raise ValueError(f"an observation of shape {shape} does not fit {part.space}")


def leaf(observation: Any, part: Part) -> Any:
    for key in part.path:
        observation = observation[key]
    return observation


def categories(space: Space[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The number of values and the first value of each entry of a finite space."""
    if isinstance(space, spaces.Discrete):
        sizes, starts = np.array([space.n]), np.array([space.start])
    elif isinstance(space, spaces.MultiDiscrete):
        sizes, starts = space.nvec, space.start
    else:
        sizes, starts = np.full(space.shape or (), 2), np.zeros(space.shape or ())
    return sizes.astype(np.int64).ravel(), starts.astype(np.int64).ravel()


def _leaves(
    space: Space[Any], path: tuple[str | int, ...]
) -> Iterator[tuple[tuple[str | int, ...], Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from _leaves(child, (*path, key))
    else:
        yield path, space


def _kind(space: Space[Any]) -> Literal["numbers", "image", "categories"]:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        sizes, starts = categories(space)
        if max(np.abs(starts).max(), (starts + sizes).max()) > 2**24:
            raise ConfigError(f"Observations of {space} pass the limit of 16,777,216 values.")
        return "categories"
    if not isinstance(space, spaces.Box):
        raise ConfigError(
            f"No agent takes observations of {space}. Wrap the env so that it gives Box, Discrete,"
            " MultiDiscrete, MultiBinary, or a Dict or Tuple of those."
        )
    sides = sorted(space.shape)[-2:]
    pictorial = len(space.shape) in (3, 4) or (len(space.shape) == 2 and space.dtype == np.uint8)
    return "image" if pictorial and sides[0] >= _SMALLEST_IMAGE_SIDE else "numbers"


class ActionCodec:
    """Turns agents' actions into the env's.

    Agents count choices from 0, and give bounded continuous entries in [-1, 1]. An entry with an
    infinite bound is not scaled, only clipped to the bound it has.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.shape: tuple[int, ...]
        """Of one of the agent's actions."""
        self.kind: Literal["Discrete", "MultiDiscrete", "Box", "unbounded Box"]
        if isinstance(space, spaces.Box):
            self.low, self.high = space.low.ravel(), space.high.ravel()
            bounded = np.isfinite(self.low) & np.isfinite(self.high)
            low = np.where(bounded, self.low.astype(float), -1)
            high = np.where(bounded, self.high.astype(float), 1)
            self.middle, self.radius = (high + low) / 2, (high - low) / 2
            self.kind = "Box" if bounded.all() else "unbounded Box"
            self.shape = self.low.shape
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            self.sizes, self.starts = categories(space)
            single = isinstance(space, spaces.Discrete)
            self.kind = "Discrete" if single else "MultiDiscrete"
            self.shape = () if single else self.sizes.shape
            self._start = int(self.starts[0])
        else:
            raise ConfigError(
                f"No agent takes actions of {space}. Wrap the env so that it takes Discrete,"
                " MultiDiscrete, MultiBinary or Box."
            )
        self.continuous = isinstance(space, spaces.Box)
        self.dtype = np.dtype(np.float32 if self.continuous else np.int64)

    def decode(self, actions: np.ndarray) -> EnvActions:
        if self.kind == "Discrete":
            return (actions + self._start if self._start else actions).tolist()
        if self.continuous:
            values = np.minimum(
                np.maximum(actions * self.radius + self.middle, self.low), self.high
            )
            if self.low.dtype.kind != "f":
                values = values.round()
        else:
            values = actions + self.starts
        return values.astype(self.space.dtype).reshape(-1, *(self.space.shape or ()))


def describe(space: Space[Any]) -> dict[str, Any]:
    """Plain data from which `rebuild` makes the space again."""
    if isinstance(space, spaces.Dict):
        return {"Dict": [[key, describe(child)] for key, child in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"Tuple": [describe(child) for child in space]}
    if isinstance(space, spaces.Discrete):
        return {"Discrete": {"n": int(space.n), "start": int(space.start)}}
    if isinstance(space, spaces.MultiDiscrete):
        fields = {"nvec": space.nvec, "start": space.start, "dtype": str(space.dtype)}
        return {"MultiDiscrete": fields}
    if isinstance(space, spaces.MultiBinary):
        return {"MultiBinary": {"n": space.n}}
    assert isinstance(space, spaces.Box)
    return {"Box": {"low": space.low, "high": space.high, "dtype": str(space.dtype)}}


def rebuild(description: dict[str, Any]) -> Space[Any]:
    ((kind, fields),) = description.items()
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(child)) for key, child in fields])
    if kind == "Tuple":
        return spaces.Tuple(map(rebuild, fields))
    leaves = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    return {leaf.__name__: leaf for leaf in leaves}[kind](**fields)
