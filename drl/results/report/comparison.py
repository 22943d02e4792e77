"""Methods compared over several envs (Agarwal et al., 2021). Each env counts equally.

A statistic takes each env's scores with rows of weights. The first row weighs runs evenly, and each
other is one resample of the runs within each env: the stratified bootstrap.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from drl.errors import ConfigError, unknown
from drl.results.report.groups import RunGroup
from drl.results.statistics import RESAMPLES

ENOUGH_RUNS = 10
"""From here on, the paper found that 95% intervals cover about as often as they claim."""
_THRESHOLDS, _MOST_COMPARED = 201, 12


class Estimate(NamedTuple):
    value: np.ndarray
    interval: np.ndarray | None
    """Low and high; None where some env has only one run."""


class Sample:
    """One method's scores, an array for each env."""

    def __init__(self, scores: Sequence[np.ndarray], seed: int = 0) -> None:
        rng, self.scores = np.random.default_rng(seed), scores
        self.weights = []
        for count in map(len, scores):
            drawn = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)
            self.weights.append(np.vstack([np.ones(count), drawn]) / count)

    def estimate(self, statistics: np.ndarray, *others: Self) -> Estimate:
        repeated = all(len(x) > 1 for sample in (self, *others) for x in sample.scores)
        interval = np.percentile(statistics[1:], [2.5, 97.5], axis=0) if repeated else None
        return Estimate(statistics[0], interval)

    def mean(self) -> Estimate:
        """A score may be a whole curve."""
        return self.estimate(
            np.hstack(self.weights) @ np.concatenate(self.scores) / len(self.scores)
        )

    def interquartile_mean(self) -> Estimate:
        """Without the lowest and the highest quarter of the runs, rounded down."""
        scores = np.concatenate(self.scores)
        order, trim = scores.argsort(), len(scores) // 4 / len(scores)
        shares = np.hstack(self.weights)[:, order].cumsum(1) / len(self.scores)
        kept = np.diff(shares.clip(trim, 1 - trim), axis=1, prepend=trim)
        return self.estimate(kept @ scores[order] / (1 - 2 * trim))

    def profile(self, thresholds: np.ndarray) -> Estimate:
        """The share of runs that score above each threshold."""
        above = np.concatenate(self.scores)[:, None] > thresholds
        return self.estimate(np.hstack(self.weights) @ above / len(self.scores))

    def chance_of_beating(self, other: Self) -> Estimate:
        """That a run of this one scores above one of the other, on a random env. A tie is half."""
        envs = zip(self.scores, self.weights, other.scores, other.weights, strict=True)
        chances = [
            (ours @ (np.sign(x[:, None] - y) + 1) * theirs).sum(1) / 2
            for x, ours, y, theirs in envs
        ]
        return self.estimate(np.mean(chances, 0), other)


@dataclass
class Comparison:
    ranges: dict[str, tuple[float, float]]
    """By env, the scores that count as 0 and as 1."""
    means: dict[str, Estimate]
    thresholds: np.ndarray
    profiles: dict[str, Estimate]
    chances: dict[tuple[str, str], Estimate]
    notes: list[str]


def compare(
    groups: Sequence[RunGroup], score: str, reference: Mapping[str, tuple[float, float]]
) -> Comparison | None:
    """Of the methods that have scores on several envs, over the envs that they all have."""
    found: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for group in groups:
        if len(scores := group.scores(score)):
            found[group.label][group.env] = scores
    methods = {label: by_env for label, by_env in found.items() if len(by_env) > 1}
    every = list(dict.fromkeys(group.env for group in groups))
    envs = [env for env in every if methods and all(env in by_env for by_env in methods.values())]
    given = _by_shown_name(groups, reference)
    if len(envs) < 2:
        return None
    pooled = {env: np.concatenate([by_env[env] for by_env in methods.values()]) for env in envs}
    ranges = {env: given.get(env, (x.min().item(), x.max().item())) for env, x in pooled.items()}
    samples = {
        label: Sample([_normalized(by_env[env], *ranges[env]) for env in envs], seed)
        for seed, (label, by_env) in enumerate(methods.items())
    }
    means = {label: sample.interquartile_mean() for label, sample in samples.items()}
    ranked = sorted(samples, key=lambda label: -means[label].value)
    everything = np.concatenate([x for sample in samples.values() for x in sample.scores])
    low, high = min(0, everything.min()), max(1, everything.max())
    thresholds = np.linspace(low - 0.02 * (high - low), high + 0.02 * (high - low), _THRESHOLDS)
    pairs = itertools.combinations(ranked[:_MOST_COMPARED], 2)
    notes = []
    if own := [env for env in envs if env not in given]:
        notes.append(
            f"On {', '.join(own)}, 0 and 1 are the worst and the best run here, so adding a run"
            " can change every figure. reference= fixes them."
        )
    if left := [
        *(env for env in every if env not in envs),
        *(x for x in found if x not in methods),
    ]:
        notes.append(f"Left out, since not every method has every env: {', '.join(left)}.")
    if len(ranked) > _MOST_COMPARED:
        notes.append(f"Only the best {_MOST_COMPARED} methods are compared in pairs.")
    return Comparison(
        ranges,
        {label: means[label] for label in ranked},
        thresholds,
        {label: samples[label].profile(thresholds) for label in ranked},
        {(a, b): samples[a].chance_of_beating(samples[b]) for a, b in pairs},
        notes,
    )


def _normalized(scores: np.ndarray, low: float, high: float) -> np.ndarray:
    """Where every run has the same score, all are as good as the best."""
    return (scores - low) / (high - low) if high != low else np.ones(len(scores))


def _by_shown_name(
    groups: Sequence[RunGroup], reference: Mapping[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    names = {name.lower(): g.env for g in groups for name in (g.runs[0].env, g.env)}
    for name, (low, high) in reference.items():
        if name.lower() not in names:
            raise unknown("env in reference", name, names)
        if low == high:
            raise ConfigError(
                f"reference needs two different scores for {name}, not {low:g} twice."
            )
    return {names[name.lower()]: pair for name, pair in reference.items()}
