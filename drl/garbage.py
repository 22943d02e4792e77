"""Keeping the process's memory cheap and flat."""

import atexit
import ctypes
import gc
import platform
import time


def collect_rarely() -> None:
    """For a process that only runs drl. Importing torch makes a million lasting objects, and
    scanning them for garbage, then and again at exit, takes half a second."""
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)


class Housekeeper:
    """Call it often. Now and then it frees what would otherwise pile up over a long run.

    Its clock counts work, so that a run that waits or is paused does not pay more often.
    """

    def __init__(self) -> None:
        self._trimmed = self._collected = time.thread_time()

    def __call__(self) -> None:
        now = time.thread_time()
        # Closed Box2D envs are cycles, and a steady loop allocates too little to set off a scan.
        if now - self._collected > 15:
            self._collected = now
            gc.collect()
        # glibc fails to reuse the large aligned blocks that torch frees: megabytes each rollout.
        if now - self._trimmed > 1:
            self._trimmed = now
            if platform.libc_ver()[0] == "glibc":
                ctypes.CDLL(None).malloc_trim(0)
