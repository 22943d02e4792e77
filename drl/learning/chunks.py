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
    """Slices of exactly `size` rows, the last one padded with zeros."""
    for start in range(0, len(arrays[0]), size):
        yield [padded(array[start : start + size], size) for array in arrays]


def map_chunks(function: Callable[..., np.ndarray], size: int, *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, for a function that treats each row by itself."""
    results = [function(*chunk) for chunk in in_chunks(size, *arrays)]
    return np.concatenate(results)[: len(arrays[0])]


def padded(array: np.ndarray, length: int) -> np.ndarray:
    if len(array) == length:
        return array
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])
