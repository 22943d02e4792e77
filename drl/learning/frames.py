"""A buffer for stacks of frames, which keeps each frame once and not eight times."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from drl.learning.buffer import Buffer, ring_spans
from drl.learning.capacity import require_memory
from drl.learning.transition import Transition
from drl.pieces import Piece
from drl.spaces import ActionCodec, ObservationCodec
from drl.terminal.progress import notify

_SPARE_BYTES, _PIECE_BYTES = 2**27, 2**24


class _ShortRow(NamedTuple):
    """The place of each frame as an int32, then the bytes of the row that are not frames."""

    width: int
    dtype: np.dtype[Any] = np.dtype(np.uint8)


class _WholeRows:
    """Indexed as a plain buffer's tensor of rows is."""

    def __init__(self, short: Tensor, frames: Tensor, depth: int, start: int) -> None:
        self._short, self._frames, self._depth, self._start = short, frames, depth, start

    def __getitem__(self, indices: Tensor) -> Tensor:
        rows, edge = self._short[indices], 4 * self._depth
        places = rows[:, :edge].clone(memory_format=torch.contiguous_format).view(torch.int32)
        stacks, others = self._frames[places].flatten(1), rows[:, edge:]
        if not others.shape[1]:
            return stacks
        parts = others[:, : self._start], stacks, others[:, self._start :]
        return torch.cat([part for part in parts if part.shape[1]], 1)


class FrameBuffer(Buffer):
    """Frames are numbered as they come and lie in a ring. What is shared is found by comparing.

    A step adds one frame for each env, and so does an episode's start, for which the ring has some
    to spare. If those run out, the oldest transitions go sooner.
    """

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        num_envs: int,
        size: int,
        setting: str,
    ) -> None:
        assert observations.stack
        depth, columns = observations.stack.shape[0], observations.stack.columns
        start = 4 * observations.float_count + columns.start
        stack_bytes = columns.stop - columns.start
        stack_columns, frame_bytes = slice(start, start + stack_bytes), stack_bytes // depth
        short: Any = _ShortRow(observations.width - stack_bytes + 4 * depth)
        spare = max(size // 16, min(2 * size, _SPARE_BYTES // frame_bytes)) + 6 * depth * num_envs
        piece = max(1, min(_PIECE_BYTES // frame_bytes, size // 16))
        count, device = math.ceil((size + spare) / piece) * piece, torch.get_default_device()
        require_memory(count * frame_bytes + 2 * size * short.width, setting, device)
        super().__init__(short, actions, num_envs, size, setting)
        self._depth, self._columns, self._piece_length = depth, stack_columns, piece
        self.frames = np.zeros((count, frame_bytes), np.uint8)
        self._frames_on_device = torch.from_numpy(self.frames).to(device)
        self._written = self._frames_uploaded = self._dropped = 0
        self._latest = np.zeros((num_envs, depth), np.int64)
        """The numbers of the frames in each env's latest successor."""
        self._earliest = np.zeros(self.length, np.int64)
        """For each time step, the lowest number that it needs."""
        self._pieces: dict[int, Piece] = {}
        whole: dict[str, Any] = {
            name: _WholeRows(getattr(self.tensors, name), self._frames_on_device, depth, start)
            for name in ("observation", "next_observation")
        }
        self.tensors = self.tensors._replace(**whole)

    @property
    def oldest(self) -> int:
        return max(self._dropped, self.added - self.length)

    def add(self, transition: Transition) -> None:
        rows = transition.observation, transition.next_observation
        now, after = (x[:, self._columns].reshape(self.num_envs, self._depth, -1) for x in rows)
        numbers = self._latest.copy()
        for env in range(self.num_envs):
            known = self.frames[numbers[env] % len(self.frames)]
            if not (self.added and _same(now[env], known)):
                numbers[env] = self._store_stack(now[env])
            if _same(now[env, 1:], after[env, :-1]):
                self._latest[env] = *numbers[env, 1:], self._store(after[env, -1])
            else:
                self._latest[env] = self._store_stack(after[env])
        self._earliest[self.added % self.length] = numbers.min()
        first, second = map(self._shortened, rows, (numbers, self._latest))
        super().add(transition._replace(observation=first, next_observation=second))
        self._drop_overwritten()

    def _store(self, frame: np.ndarray) -> int:
        self.frames[self._written % len(self.frames)] = frame
        self._written += 1
        return self._written - 1

    def _store_stack(self, stack: np.ndarray) -> list[int]:
        """An episode's first stack repeats one frame, or one of padding."""
        numbers = [self._store(stack[0])]
        for before, frame in itertools.pairwise(stack):
            numbers.append(numbers[-1] if _same(before, frame) else self._store(frame))
        return numbers

    def _shortened(self, rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        places = (numbers % len(self.frames)).astype(np.int32).view(np.uint8)
        return np.hstack([places, rows[:, : self._columns.start], rows[:, self._columns.stop :]])

    def _drop_overwritten(self) -> None:
        while self._earliest[self.oldest % self.length] < self._written - len(self.frames):
            if not self._dropped:
                notify(
                    f"The replay holds about {len(self):,} transitions, not {self.capacity:,}:"
                    " episodes are very short, or each stack has more than one new frame."
                    " env.images.stacked=false stores them whole."
                )
            self._dropped = self.oldest + 1

    def observations_at(self, times: np.ndarray) -> np.ndarray:
        self.upload()
        indices = (times[:, None] * self.num_envs + np.arange(self.num_envs)).ravel()
        return self.tensors.observation[torch.from_numpy(indices)].numpy(force=True)

    def upload(self) -> None:
        super().upload()
        if self._uploaded is not None:
            for span in ring_spans(self._frames_uploaded, self._written, len(self.frames)):
                self._frames_on_device[span].copy_(torch.from_numpy(self.frames[span]))
            self._frames_uploaded = self._written

    def _stretches(self) -> Iterator[tuple[int, np.ndarray, int]]:
        """Of the ring in pieces: each one's first number, its frames, and how many are stale."""
        needed, length = int(self._earliest[self.oldest % self.length]), self._piece_length
        for first in range(needed - needed % length, self._written, length):
            start, filled = first % len(self.frames), min(length, self._written - first)
            yield first, self.frames[start : start + filled], max(0, needed - first)

    def get_extra_state(self) -> dict[str, Any]:
        pieces = {first: self._pieces.get(first) or Piece(x) for first, x, _ in self._stretches()}
        self._keep_whole(pieces)
        counts = {"written": self._written, "dropped": self._dropped}
        numbers = {"latest": self._latest, "earliest": self._earliest}
        return super().get_extra_state() | counts | numbers | {"pieces": list(pieces.values())}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self._written, self._dropped, self._frames_uploaded = state["written"], state["dropped"], 0
        self._latest[:], self._earliest[:] = state["latest"], state["earliest"]
        pieces = {}
        for (first, frames, stale), piece in zip(self._stretches(), state["pieces"], strict=True):
            frames[stale:] = piece.read().reshape(frames.shape)[stale:]
            pieces[first] = Piece(frames, piece.path)
        self._keep_whole(pieces)

    def _keep_whole(self, pieces: dict[int, Piece]) -> None:
        """These never change, so later checkpoints need not write them again."""
        last = self._written - self._piece_length
        self._pieces = {first: piece for first, piece in pieces.items() if first <= last}


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return a.tobytes() == b.tobytes()  # Several times as fast as `np.array_equal`.
