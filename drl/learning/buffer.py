"""Storage for transitions, used for replay and for on-policy rollouts alike."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from drl.learning.capacity import require_memory
from drl.learning.stateful import Stateful
from drl.learning.transition import Transition
from drl.spaces import ActionCodec, ObservationCodec

_PIECE_BYTES = 2**26


class Batch(NamedTuple):
    """A `Transition` of tensors, with any leading shape."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    next_observation: Tensor
    terminated: Tensor
    truncated: Tensor


def ring_spans(start: int, stop: int, size: int) -> Iterator[slice]:
    """Where a ring holds what is left of the entries that were numbered from `start` to `stop`."""
    start = max(start, stop - size)
    while start < stop:
        count = min(stop - start, size - start % size)
        yield slice(start % size, start % size + count)
        start += count


class Buffer(Stateful):
    """A ring of time steps, on the default device.

    Transition `time * num_envs + env` is followed in its env by the one `num_envs` later.
    """

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        num_envs: int,
        size: int,
        setting: str,
    ) -> None:
        """`size` counts transitions; `setting` is the key to blame if they do not fit."""
        super().__init__()
        self.num_envs = num_envs
        self.length = math.ceil(size / num_envs)
        self.capacity = self.length * num_envs
        self.added = 0
        """Time steps added since the start or the last `clear`."""
        row, flag = ((observations.width,), observations.dtype), ((), np.dtype(bool))
        layout = [row, (actions.shape, actions.dtype), ((), np.dtype(np.float32)), row, flag, flag]
        device = torch.get_default_device()
        size_of_one = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout)
        require_memory(self.capacity * size_of_one, setting, device)
        # NumPy's zeros take memory only as they are written.
        self.arrays = Transition(
            *(np.zeros((self.length, num_envs, *shape), dtype) for shape, dtype in layout)
        )
        """Each field as [time, env, ...]."""
        self._host = [torch.from_numpy(array).flatten(0, 1) for array in self.arrays]
        self._fields = [tensor.to(device) for tensor in self._host]
        self.tensors = Batch(*self._fields)
        """Each field as [transition, ...]. On a GPU, current as of the last `upload`."""
        self._uploaded = 0 if device.type != "cpu" else None

    def __len__(self) -> int:
        return (self.added - self.oldest) * self.num_envs

    @property
    def oldest(self) -> int:
        """The earliest time step that is still there."""
        return self.added - self.length if self.added > self.length else 0

    def observations_at(self, times: np.ndarray) -> np.ndarray:
        return self.arrays.observation[times]

    def add(self, transition: Transition) -> None:
        t = self.added % self.length
        before, action, reward, after, ended, cut = self.arrays
        before[t], action[t], reward[t], after[t], ended[t], cut[t] = transition
        self.added += 1

    def cut_episodes(self, envs: list[int]) -> None:
        if self.added:
            self.arrays.truncated[(self.added - 1) % self.length, envs] = True
            if self._uploaded:
                self._uploaded = min(self._uploaded, self.added - 1)

    def clear(self) -> None:
        self.added = 0
        if self._uploaded is not None:
            self._uploaded = 0

    def upload(self) -> None:
        """Bring `tensors` up to date, in one copy per field rather than one per step."""
        if self._uploaded is None:
            return
        for span in ring_spans(self._uploaded, self.added, self.length):
            rows = slice(span.start * self.num_envs, span.stop * self.num_envs)
            for tensor, host in zip(self._fields, self._host, strict=True):
                tensor[rows].copy_(host[rows], non_blocking=True)
        self._uploaded = self.added

    def get_extra_state(self) -> dict[str, Any]:
        filled = [array[: self.added] for array in self.arrays]
        pieces = [np.array_split(array, 1 + array.nbytes // _PIECE_BYTES) for array in filled]
        return {"added": self.added, "fields": pieces}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Uses up the pieces one by one, so that a large buffer is never in memory twice."""
        self.clear()
        self.added = state["added"]
        for array, pieces in zip(self.arrays, state["fields"], strict=True):
            start = 0
            while pieces:
                array[start : start + len(pieces[0])] = pieces[0]
                start += len(pieces.pop(0))
