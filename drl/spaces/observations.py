"""An observation as one row of an array."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space, spaces

from drl.config import ImageSettings
from drl.errors import BrokenEnv, ConfigError
from drl.spaces.structure import FINITE, Path, bounded, categories, leaf, leaves

_SMALLEST_IMAGE_SIDE = 8


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space."""

    path: Path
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
    """Packs an observation into one row, with all else that the choice of an action depends on.

    A row holds float32 values, the agent's memory from before this observation, uint8 data at one
    byte a value, and the mask of legal actions. If it has any uint8 data, it is a row of bytes.
    """

    holds_no_state = True

    def __init__(
        self,
        space: Space[Any],
        images: ImageSettings | None = None,
        mask_size: int = 0,
        memory_size: int = 0,
    ) -> None:
        self.space, self.images = space, images or ImageSettings()
        self.mask_size, self.memory_size = mask_size, memory_size
        self.parts: tuple[Part, ...] = ()
        floats = octets = 0
        for path, each in leaves(space):
            in_bytes = isinstance(each, spaces.Box) and each.dtype == np.uint8
            size = math.prod(each.shape or ())
            start = octets if in_bytes else floats
            kind, columns = _kind(each), slice(start, start + size)
            layout = _image_layout(each, self.images) if kind == "image" else (False, 1.0)
            self.parts += (Part(path, each, kind, in_bytes, columns, *layout),)
            octets += size if in_bytes else 0
            floats += 0 if in_bytes else size
        self.float_count = floats + memory_size
        self._in_bytes = bool(octets)
        self.dtype = np.dtype(np.uint8 if octets else np.float32)
        self.width = (4 * self.float_count + octets if octets else self.float_count) + mask_size
        self.memory_columns = slice(floats, self.float_count)
        """Among the row's floats."""
        pictures = [part for part in self.parts if part.kind == "image" and part.in_bytes]
        stacks = [p for p in pictures if self.images.stacked is True and len(p.shape) > 2]
        self.stack = max(stacks, key=lambda part: math.prod(part.shape), default=None)
        """The part whose frames a replay stores once."""

    def extended(self, mask_size: int, memory_size: int) -> Self:
        return type(self)(self.space, self.images, mask_size, memory_size)

    def empty(self, count: int) -> np.ndarray:
        return np.zeros((count, self.width), self.dtype)

    def floats(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, : 4 * self.float_count].view(np.float32) if self._in_bytes else rows

    def values(self, rows: np.ndarray, part: Part) -> np.ndarray:
        """A view of [row, entry], as are those of `memory` and `mask`."""
        source = rows[:, 4 * self.float_count :] if part.in_bytes else self.floats(rows)
        return source[:, part.columns]

    def memory(self, rows: np.ndarray) -> np.ndarray:
        return self.floats(rows)[:, self.memory_columns]

    def mask(self, rows: Any) -> Any:
        """Of arrays or tensors: 0 for each illegal choice. None if there are no masks."""
        return rows[:, -self.mask_size :] if self.mask_size else None

    def writer(self, rows: np.ndarray) -> Callable[[int, Any], None]:
        """`write(index, observation)`, which raises `BrokenEnv` for one outside the space."""
        writers = [(part, _part_writer(part, self.values(rows, part))) for part in self.parts]
        if not self.parts[0].path:
            return writers[0][1]

        def write(index: int, observation: Any) -> None:
            for part, write_part in writers:
                write_part(index, _entry(observation, part))

        return write

    def write_batch(self, rows: np.ndarray, observations: Any) -> None:
        """`observations` are batched as a Gymnasium vector env batches them."""
        for part in self.parts:
            values = _checked(_entry(observations, part), part, _limits(part), (len(rows),))
            self.values(rows, part)[:] = values.reshape(len(rows), -1)

    def reads_like(self, other: Self) -> bool:
        """Bounds and dtypes may differ, as long as each value is read the same way."""

        def form(part: Part) -> tuple[Any, ...]:
            finite = part.kind == "categories" and np.array(categories(part.space)).tolist()
            return part.path, part.shape, part.in_bytes, part.kind, finite

        return [*map(form, self.parts)] == [*map(form, other.parts)]


def _entry(observation: Any, part: Part) -> Any:
    try:
        return leaf(observation, part.path)
    except (LookupError, TypeError):
        raise BrokenEnv(f"the observation has no entry {list(part.path)}") from None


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

    if not (space.dtype == np.float32 and len(shape) == 1 and entries.flags.aligned):
        return write
    views = [entry.data for entry in entries]

    def write_vector(index: int, value: Any) -> None:
        try:
            views[index][:] = value  # Which refuses any other shape or dtype.
        except (TypeError, ValueError, BufferError):
            write(index, value)

    return write_vector


def _limits(part: Part) -> tuple[np.ndarray, np.ndarray] | None:
    """A float's bounds are not enforced: nothing relies on them, and stock envs pass their own."""
    if part.kind == "categories":
        sizes, starts = (x.reshape(part.shape) for x in categories(part.space))
        return starts, starts + sizes - 1
    assert isinstance(part.space, spaces.Box)
    return (part.space.low, part.space.high) if part.in_bytes else None


def _checked(
    value: Any,
    part: Part,
    limits: tuple[np.ndarray, np.ndarray] | None,
    batch: tuple[int, ...] = (),
) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        problem = "is not made of numbers"
    elif array.shape != batch + part.shape:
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
    if settings.scale == "dtype" or not bounded(space).all() or not largest:
        largest = 255.0 if space.dtype == np.uint8 else 1.0
    return channels_last and len(space.shape) > 2, largest


def _kind(space: Space[Any]) -> Literal["numbers", "image", "categories"]:
    if isinstance(space, FINITE):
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
