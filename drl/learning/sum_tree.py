"""Draw from a changing discrete distribution in O(log n), a whole batch at a time."""

import numpy as np

from drl.learning.stateful import Stateful

# A wide tree has few levels, and it is the number of NumPy calls that costs time.
_BRANCHES = 16
_ONES = np.ones(_BRANCHES)
_RUNNING_SUMS = np.triu(np.ones((_BRANCHES, _BRANCHES + 1)), k=1)


class SumTree(Stateful):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.levels: list[np.ndarray] = []
        """From the leaves up. Each row holds the children of one node of the next level."""
        while size > 1 or not self.levels:
            size = -(-size // _BRANCHES)
            self.levels.append(np.zeros((size, _BRANCHES)))

    def values(self, indices: np.ndarray) -> np.ndarray:
        return self.levels[0].take(indices)

    def set(self, indices: np.ndarray, values: np.ndarray) -> None:
        # Sums are recomputed, never adjusted, so rounding errors cannot pile up.
        for level in self.levels:
            level.put(indices, values)
            indices = indices // _BRANCHES
            values = level.take(indices, axis=0).dot(_ONES)

    def fill(self, start: int, count: int, value: float) -> None:
        stop, values = start + count, np.array(value)
        for level in self.levels:
            level.reshape(-1)[start:stop] = values
            start, stop = start // _BRANCHES, (stop - 1) // _BRANCHES + 1
            values = level[start:stop].dot(_ONES)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The indices at which the running sum passes these fractions of the total."""
        rows = np.arange(len(fractions))
        nodes = np.zeros_like(rows)
        remaining = fractions * self.levels[-1].sum()
        for level in reversed(self.levels):
            edges = level.take(nodes, axis=0).dot(_RUNNING_SUMS)
            # Rounding must not carry the search past the last child that has any weight.
            remaining = np.minimum(remaining, edges[:, -1] * (1 - 1e-12))
            child = (edges > remaining[:, None]).argmax(1) - 1
            remaining = remaining - edges[rows, child]
            nodes = nodes * _BRANCHES + child
        return nodes
