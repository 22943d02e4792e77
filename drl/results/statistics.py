"""How far a mean of noisy scores can be trusted."""

import numpy as np

RESAMPLES = 2000


def interval_of_mean(samples: np.ndarray) -> np.ndarray | None:
    """The 95% percentile bootstrap's, as [low, high]; None for a single sample, which has none."""
    if len(samples) < 2:
        return None
    rng, per_batch = np.random.default_rng(0), max(1, min(RESAMPLES, 2**21 // samples.size))
    means = [
        samples[rng.integers(len(samples), size=(len(samples), per_batch))].mean(0)
        for _ in range(0, RESAMPLES, per_batch)
    ]
    return np.percentile(np.concatenate(means), [2.5, 97.5])
