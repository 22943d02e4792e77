"""Messages from one process to another, through shared memory.

A round trip takes a few microseconds. Through pipes it takes as long as two steps of LunarLander.
"""

import functools
import os
import pickle
import time
from collections.abc import Callable
from multiprocessing.context import BaseContext
from multiprocessing.synchronize import Semaphore
from typing import Any

_HEADER, _PIECE = 8, 2**16
_SECONDS_AWAKE = 0.001
_SECONDS_BETWEEN_CHECKS = 0.05
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


class Mailbox:
    """Holds one piece of a message at a time, after the count of bytes that are still to come.

    `alive` says whether the other process is. If it is not, waiting ends in an `EOFError`.
    """

    def __init__(self, context: BaseContext) -> None:
        self._memory = context.RawArray("B", _HEADER + _PIECE)
        self._empty, self._full = context.Semaphore(1), context.Semaphore(0)

    def put(self, message: Any, alive: Callable[[], bool]) -> None:
        data = pickle.dumps(message)
        for start in range(0, len(data), _PIECE):
            piece = (len(data) - start).to_bytes(_HEADER) + data[start : start + _PIECE]
            if not self._empty.acquire(False):
                _acquire(self._empty, alive)
            self._slot[: len(piece)] = piece
            self._full.release()

    def take(self, alive: Callable[[], bool]) -> Any:
        data, slot = bytearray(), self._slot
        while True:
            _acquire(self._full, alive)
            remaining = int.from_bytes(slot[:_HEADER])
            data += slot[_HEADER : _HEADER + remaining]
            self._empty.release()
            if remaining <= _PIECE:
                return pickle.loads(data)

    @functools.cached_property
    def _slot(self) -> memoryview:
        """Made on first use, since a view cannot be sent to another process."""
        return memoryview(self._memory).cast("B")


def _acquire(semaphore: Semaphore, alive: Callable[[], bool]) -> None:
    # Waking a sleeping process costs as much as several steps of a fast env.
    patience = time.perf_counter() + _SECONDS_AWAKE
    while time.perf_counter() < patience:
        if semaphore.acquire(False):
            return
        _give_way()  # The other process may be waiting for this core.
    while not semaphore.acquire(timeout=_SECONDS_BETWEEN_CHECKS):
        if not alive():
            raise EOFError
