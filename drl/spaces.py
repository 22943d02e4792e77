"""Gymnasium spaces as arrays, so that agents and buffers handle one layout for all of them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces

from drl.config import ImageSettings
from drl.errors import BrokenEnv, ConfigError

_SMALLEST_IMAGE_SIDE = 8
_BOUNDLESS = 1e30  # Bounds from here on are a way to write infinity.

EnvActions = list[int] | np.ndarray
"""An action for `env.step` in each entry."""


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space."""

    path: tuple[str | int, ...]
    space: Space[Any]
    kind: Literal["numbers", "image", "categories"]
    in_bytes: bool
    columns: slice
    """Where it lies among the row's floats or, if `in_bytes`, among its bytes."""
    channels_last: bool
    divisor: float
    """These two are for an image."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape or ()


class ObservationCodec:
    """Packs an observation into one row.

    Values are float32, except that uint8 data stays one byte a value. A row that holds any
    such data is a row of bytes, with the floats at its start.
    """

    holds_no_state = True

    def __init__(self, space: Space[Any], images: ImageSettings | None = None) -> None:
        self.space, self.images = space, images or ImageSettings()
        self.parts: tuple[Part, ...] = ()
        self.float_count = byte_count = 0
        for path, leaf in _leaves(space, ()):
            in_bytes = isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8
            size = math.prod(leaf.shape or ())
            start = byte_count if in_bytes else self.float_count
            kind, columns = _kind(leaf), slice(start, start + size)
            layout = _image_layout(leaf, self.images) if kind == "image" else (False, 1.0)
            self.parts += (Part(path, leaf, kind, in_bytes, columns, *layout),)
            byte_count += size if in_bytes else 0
            self.float_count += 0 if in_bytes else size
        self.dtype = np.dtype(np.uint8 if byte_count else np.float32)
        self.width = 4 * self.float_count + byte_count if byte_count else self.float_count

    def empty(self, count: int) -> np.ndarray:
        return np.empty((count, self.width), self.dtype)

    def writer(self, rows: np.ndarray) -> Callable[[int, Any], None]:
        """`write(index, observation)`, which raises `BrokenEnv` for one outside the space."""
        floats, octets = self.floats(rows), rows[:, 4 * self.float_count :]
        writers = [
            (part, _part_writer(part, (octets if part.in_bytes else floats)[:, part.columns]))
            for part in self.parts
        ]
        if not self.parts[0].path:
            return writers[0][1]

        def write(index: int, observation: Any) -> None:
            for part, write_part in writers:
                try:
                    value = leaf(observation, part)
                except (LookupError, TypeError):
                    raise BrokenEnv(f"the observation has no entry {list(part.path)}") from None
                write_part(index, value)

        return write

    def floats(self, rows: np.ndarray) -> np.ndarray:
        if self.dtype == np.float32:
            return rows
        return rows[:, : 4 * self.float_count].view(np.float32)


def _part_writer(part: Part, columns: np.ndarray) -> Callable[[int, Any], None]:
    """The usual observation is vouched for by its type, shape and dtype, which takes no time."""
    space, shape, ndarray = part.space, part.shape, np.ndarray
    entries, limits = columns.reshape(len(columns), *shape), _limits(part)
    if isinstance(space, spaces.Discrete):
        first, stop = int(space.start), int(space.start) + int(space.n)

        def write_choice(index: int, value: Any) -> None:
            usual = isinstance(value, (int, np.integer)) and first <= value < stop
            entries[index] = value if usual else _checked(value, part, limits)

        return write_choice
    whole_range = limits is None or (
        part.in_bytes and not limits[0].any() and limits[1].min() == 255
    )
    trusted = "" if not whole_range else "B" if part.in_bytes else "fdlB"

    def write(index: int, value: Any) -> None:
        usual = type(value) is ndarray and value.shape == shape and value.dtype.char in trusted
        entries[index] = value if usual else _checked(value, part, limits)

    return write


def _limits(part: Part) -> tuple[np.ndarray, np.ndarray] | None:
    """A float's bounds are not enforced: nothing relies on them, and stock envs pass their own."""
    if part.kind == "categories":
        sizes, starts = (x.reshape(part.shape) for x in categories(part.space))
        return starts, starts + sizes - 1
    assert isinstance(part.space, spaces.Box)
    return (part.space.low, part.space.high) if part.in_bytes else None


def _checked(value: Any, part: Part, limits: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        problem = "is not made of numbers"
    elif array.shape != part.shape:
        problem = f"has shape {array.shape}"
    elif array.dtype.kind == "f" and (part.in_bytes or (limits and (array != array.round()).any())):
        problem = f"holds {array.dtype} values, not integers"
    elif limits and ((array < limits[0]) | (array > limits[1])).any():
        problem = "is out of range"
    else:
        return array
    shown = " ".join(np.array2string(array, threshold=8, edgeitems=2).split())[:80]
    name = "".join(f"[{key!r}]" for key in part.path)
    shown = shown if array.dtype.kind in "biuf" else repr(value)[:80]
    raise BrokenEnv(f"the observation{name} {shown} {problem}, so it does not fit {part.space}")


def _image_layout(space: Any, settings: ImageSettings) -> tuple[bool, float]:
    first, middle, last = (1, *space.shape)[-3:]
    channels = settings.channels
    if channels == "auto" and first != last and middle in (first, last):
        channels = "last" if first == middle else "first"
    channels_last = channels == "last" or (channels != "first" and last < first)
    largest = float(np.abs(np.array([space.low, space.high], float)).max())
    if settings.scale == "dtype" or not _bounded(space).all() or not largest:
        largest = 255.0 if space.dtype == np.uint8 else 1.0
    return channels_last and len(space.shape) > 2, largest


def _bounded(space: spaces.Box) -> np.ndarray:
    """The largest value of a wide dtype is a way to write infinity."""
    wide = space.dtype.kind in "iu" and space.dtype.itemsize >= 4  # type: ignore[union-attr]
    edge = np.iinfo(space.dtype).max if wide else _BOUNDLESS  # type: ignore[type-var]
    finite = np.abs(np.array([space.low, space.high], float)).max(0) < float(edge)
    return finite & space.bounded_below & space.bounded_above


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

    holds_no_state = True

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.shape: tuple[int, ...]
        """Of one of the agent's actions."""
        self.kind: Literal["Discrete", "MultiDiscrete", "Box", "unbounded Box"]
        if isinstance(space, spaces.Box):
            self.low, self.high = space.low.ravel(), space.high.ravel()
            bounded = _bounded(space).ravel()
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
        return {
            "Discrete": {"n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
        }
    if isinstance(space, spaces.MultiDiscrete):
        fields = {"nvec": space.nvec, "start": space.start, "dtype": str(space.dtype)}
        return {"MultiDiscrete": fields}
    if isinstance(space, spaces.MultiBinary):
        return {"MultiBinary": {"n": space.n}}
    assert isinstance(space, spaces.Box)
    low, high = space.low, space.high
    if low.dtype in (np.int8, np.int16) and not space.is_bounded():  # Its arrays hold no infinity.
        low = np.where(space.bounded_below, low, -np.inf)
        high = np.where(space.bounded_above, high, np.inf)
    return {"Box": {"low": low, "high": high, "dtype": str(space.dtype)}}


def rebuild(description: dict[str, Any]) -> Space[Any]:
    ((kind, fields),) = description.items()
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(child)) for key, child in fields])
    if kind == "Tuple":
        return spaces.Tuple(map(rebuild, fields))
    leaves = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    return {leaf.__name__: leaf for leaf in leaves}[kind](**fields)
