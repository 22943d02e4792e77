"""The leaves of a space, and a space as plain data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

Path = tuple[str | int, ...]
FINITE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_BOUNDLESS = 1e30  # Bounds from here on are a way to write infinity.


def leaves(space: Space[Any], path: Path = ()) -> Iterator[tuple[Path, Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from leaves(child, (*path, key))
    else:
        yield path, space


def leaf(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def nested(space: Space[Any], values: list[Any]) -> Any:
    """Uses up one value for each leaf, and arranges them as the space does."""
    if isinstance(space, spaces.Dict):
        return {key: nested(child, values) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple([nested(child, values) for child in space.spaces])
    return values.pop(0)


def bounded(space: spaces.Box) -> np.ndarray:
    """The largest value of a wide dtype is a way to write infinity."""
    wide = space.dtype.kind in "iu" and space.dtype.itemsize >= 4  # type: ignore[union-attr]
    edge = np.iinfo(space.dtype).max if wide else _BOUNDLESS  # type: ignore[type-var]
    finite = np.abs(np.array([space.low, space.high], float)).max(0) < float(edge)
    return finite & space.bounded_below & space.bounded_above


def categories(space: Space[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The number of values and the first value of each entry of a finite space."""
    if isinstance(space, spaces.Discrete):
        sizes, starts = np.array([space.n]), np.array([space.start])
    elif isinstance(space, spaces.MultiDiscrete):
        sizes, starts = space.nvec, space.start
    else:
        sizes, starts = np.full(space.shape or (), 2), np.zeros(space.shape or ())
    return sizes.astype(np.int64).ravel(), starts.astype(np.int64).ravel()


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
    return {each.__name__: each for each in (spaces.Box, *FINITE)}[kind](**fields)
