"""Values that change over a run. They depend on counters alone, so a resume continues them."""


def linear(start: float, end: float, duration: float, elapsed: float) -> float:
    """From `start` to `end` over `duration`, then constant. A duration of 0 stays at `start`."""
    if not duration:
        return start
    return start + (end - start) * (elapsed / duration if elapsed < duration else 1.0)


def exponential(start: float, floor: float, factor: float, elapsed: float) -> float:
    return float(max(min(start, floor), start * factor**elapsed))
