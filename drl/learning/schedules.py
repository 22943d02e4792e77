"""Values that change over a run. They depend on counters alone, so a resume continues them."""


def linear(start: float, end: float, duration: float, elapsed: float) -> float:
    """From `start` to `end` over `duration`, then constant. A duration of 0 stays at `start`."""
    return start + (end - start) * min(elapsed / duration, 1.0) if duration else start


def exponential(start: float, floor: float, factor: float, elapsed: float) -> float:
    return float(max(min(start, floor), start * factor**elapsed))
