"""Summaries of a few noisy scores (Agarwal et al., 2021)."""

from collections.abc import Callable

import numpy as np

_RESAMPLES = 2000


def mean(samples: np.ndarray) -> np.ndarray:
    return np.asarray(samples.mean(0))


def interquartile_mean(samples: np.ndarray) -> np.ndarray:
    """Along the first axis, without the lowest and the highest quarter (rounded down)."""
    trim = len(samples) // 4
    return mean(np.sort(samples, 0)[trim : len(samples) - trim])


def bootstrap_interval(
    samples: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray | None:
    """The 95% percentile interval, as [low, high]; None for a single sample, which has none."""
    if len(samples) < 2:
        return None
    rng, per_batch = np.random.default_rng(0), max(1, min(_RESAMPLES, 2**21 // samples.size))
    estimates = [
        statistic(samples[rng.integers(len(samples), size=(len(samples), per_batch))])
        for _ in range(0, _RESAMPLES, per_batch)
    ]
    return np.percentile(np.concatenate(estimates), [2.5, 97.5], axis=0)
