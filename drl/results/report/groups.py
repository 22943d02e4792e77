"""Which runs count as repeats of one another, and what each group is called."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from drl.errors import ConfigError, unknown
from drl.results.report.runs import RETURNS, RunRecord

# These change nothing that a run learns or scores.
_BOOKKEEPING = (
    *("seed", "progress", "workers", "started_by"),
    *("log_every", "video_every", "checkpoint_every", "keep_checkpoints"),
)


@dataclass
class RunGroup:
    env: str
    agent: str
    label: str
    """Groups with the same label, on different envs, are taken as one method."""
    runs: list[RunRecord]

    def scores(self, name: str) -> np.ndarray:
        return np.array([score for run in self.runs if (score := run.score(name)) is not None])


class Labels:
    """The user's names for envs, agents, keys, tags or whole labels, whatever their case."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = {old.lower(): new for old, new in given.items()}
        self._asked: set[str] = set()

    def __call__(self, name: str, default: str | None = None) -> str:
        self._asked.add(name.lower())
        return self._given.get(name.lower(), default or name)

    def require_all_used(self) -> None:
        for name in sorted(self._given.keys() - self._asked):
            raise unknown("name in labels", name, self._asked)


def group_runs(runs: list[RunRecord], keys: Sequence[str] | None, labels: Labels) -> list[RunGroup]:
    """By env, agent and `keys`, which by default are all settings that differ."""
    known = {key for run in runs for key in run.settings}
    for key in (key for key in keys or () if key not in known | {"agent", "env"}):
        raise unknown("key in group_by", key, known, elsewhere=known)
    families: dict[tuple[str, str], list[RunRecord]] = defaultdict(list)
    for run in _without_copies(runs):
        families[run.env, str(run.settings["agent.name"])].append(run)
    groups = []
    for (env, agent), family in sorted(families.items()):
        chosen = (
            _differing(family) if keys is None else [k for k in keys if k not in ("agent", "env")]
        )
        variants: dict[tuple[tuple[str, str], ...], list[RunRecord]] = defaultdict(list)
        for run in sorted(family, key=lambda run: [_order(run.settings.get(k)) for k in chosen]):
            variants[tuple((k, str(run.settings[k])) for k in chosen if k in run.settings)].append(
                run
            )
        for pairs, members in variants.items():
            differences = " ".join(f"{key}={value}" for key, value in pairs)
            words = [labels(agent), *(f"{labels(key)}={value}" for key, value in pairs)]
            label = labels(f"{agent} {differences}".strip(), " ".join(words))
            groups.append(RunGroup(labels(env), labels(agent), label, members))
    if len({(group.env, group.label) for group in groups}) < len(groups):
        raise ConfigError("labels gives two groups, or two envs, the same name.")
    return groups


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (-np.inf, str(value))


def _differing(runs: list[RunRecord]) -> list[str]:
    keys = {key for run in runs for key in run.settings if key not in _BOOKKEEPING}
    return sorted(key for key in keys if len({str(run.settings.get(key)) for run in runs}) > 1)


def _without_copies(runs: list[RunRecord]) -> list[RunRecord]:
    """A copy or a branch of a run is no further evidence. The one that got furthest stays."""

    def returns(run: RunRecord) -> np.ndarray:
        return run.curves[RETURNS]["values"]

    twins: dict[str, list[RunRecord]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (not run.summary, -len(returns(run)))):
        settings = {k: x for k, x in run.settings.items() if k == "seed" or k not in _BOOKKEEPING}
        others = twins[json.dumps(settings, sort_keys=True, default=str)]
        if not any(all(map(float.__eq__, returns(run)[:5], returns(x)[:5])) for x in others):
            others.append(run)
    kept = {id(run) for each in twins.values() for run in each}
    return [run for run in runs if id(run) in kept]
