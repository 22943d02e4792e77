"""Keeping the process's memory cheap and flat."""

import atexit
import ctypes
import gc
import platform


def collect_rarely() -> None:
    """For a process that only runs drl. Importing torch makes a million lasting objects, and
    scanning them for garbage, then and again at exit, takes half a second."""
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)


def release_freed_memory() -> None:
    """glibc fails to reuse the large aligned blocks that torch frees, and keeps them: megabytes
    for each of PPO's rollouts."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
