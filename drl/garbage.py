"""Keeping the process's memory cheap and flat."""

import atexit
import contextlib
import ctypes
import gc
import platform
import time
from collections.abc import Iterator

_SECONDS_BETWEEN_CLEANINGS = 15


def collect_rarely() -> None:
    """For a process that only runs drl. Importing torch makes a million lasting objects, and
    scanning them for garbage, then and again at exit, takes half a second."""
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class Collector:
    """Call it often. Now and then it frees what would otherwise pile up over a long run.

    Its clock counts work, so that a run that waits or is paused does not pay more often.
    """

    def __init__(self) -> None:
        self._last, self._has_frozen = time.thread_time(), False

    def close(self) -> None:
        if self._has_frozen:
            gc.unfreeze()

    def __call__(self) -> None:
        if time.thread_time() - self._last < _SECONDS_BETWEEN_CLEANINGS:
            return
        # Closed Box2D envs are cycles, and a steady loop allocates too little to set off a scan.
        gc.collect()
        if not self._has_frozen:  # Most of a scan would go to torch's modules, again and again.
            gc.freeze()
            self._has_frozen = True
        # glibc fails to reuse the large aligned blocks that torch frees.
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
        self._last = time.thread_time()
