"""For processes that do nothing but run drl."""

import atexit
import gc


def collect_rarely() -> None:
    """Importing torch makes a million lasting objects. Scanning them for garbage, then and again
    at exit, takes half a second."""
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)
