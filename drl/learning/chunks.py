"""Any number of rows as pieces of one size.

One recording then serves every count, and the pieces' activations stay small enough for the cache.
"""

from collections.abc import Callable, Iterator

import numpy as np

from drl.spaces import ObservationCodec

_MOST_VALUES = 2**20


def chunk_size(observations: ObservationCodec, most_rows: int) -> int:
    return min(most_rows, 1 + _MOST_VALUES // observations.width)


def in_chunks(size: int, *arrays: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Slices of exactly `size` rows. The last is filled up with real ones, from the start."""
    count = len(arrays[0])
    for start in range(0, count, size):
        if (stop := start + size) <= count:
            yield [array[start:stop] for array in arrays]
        else:
            yield [array.take(np.arange(start, stop), 0, mode="wrap") for array in arrays]


def map_chunks(function: Callable[..., np.ndarray], size: int, *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, for a function that treats each row by itself."""
    results = [function(*chunk) for chunk in in_chunks(size, *arrays)]
    return (results[0] if len(results) == 1 else np.concatenate(results))[: len(arrays[0])]
