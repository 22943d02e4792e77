"""Gathers what happens between two points of the TensorBoard curves."""

import math
import time
from collections import deque
from statistics import fmean
from typing import Any

from torch import Tensor
from torch.nn.utils import get_total_norm

from drl.agents.base import Metrics
from drl.envs.batch import Episode
from drl.envs.metrics import Record, means
from drl.errors import RunError

_MOST_UNCHECKED = 256


class Curves:
    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._metrics: dict[str, Tensor | float] = {}
        self._unchecked: list[tuple[Metrics, int]] = []
        self._count, self._score, self._length = 0, 0.0, 0
        self._records: list[Record] = []
        self._recent: deque[float] = deque(maxlen=20)

    @property
    def recent_return(self) -> float | None:
        return fmean(self._recent) if self._recent else None

    def add_episodes(self, episodes: list[Episode]) -> None:
        for _, score, length, record in episodes:
            self._count, self._score = self._count + 1, self._score + score
            self._length += length
            self._recent.append(score)
            self._records.append(record)

    def add_metrics(self, metrics: Metrics, step: int) -> None:
        if not self._on_gpu:
            return self._metrics.update(_finite(metrics, step))
        # Reading a GPU's tensor would wait for its update, so those are checked many at a time.
        self._metrics.update(metrics)
        self._unchecked.append((metrics, step))
        if len(self._unchecked) == _MOST_UNCHECKED:
            self._check()

    def _check(self) -> None:
        unchecked, self._unchecked = self._unchecked, []
        values = [value for metrics, _ in unchecked for value in metrics.values()]
        tensors = [x for x in values if isinstance(x, Tensor) and x.is_floating_point()]
        if tensors and not get_total_norm(tensors, 1).isfinite():
            for metrics, step in unchecked:
                _finite(metrics, step)

    def take_point(self, step: int, metric_keys: list[str]) -> dict[str, float]:
        """The agent's latest metrics, and the mean of the episodes since the last point."""
        self._check()
        point = _finite(self._metrics, step)
        if self._count:
            point["train/episode_return"] = self._score / self._count
            point["train/episode_length"] = self._length / self._count
        for name, mean in means(self._records, metric_keys).items():
            if point.setdefault(f"train/{name}", mean) != mean:
                raise RunError(f"env.metrics names {name}, but the agent logs train/{name} itself.")
        self._records = []
        self._metrics, self._count, self._score, self._length = {}, 0, 0.0, 0
        return point

    def state_dict(self, step: int) -> dict[str, Any]:
        self._check()
        return {
            "metrics": _finite(self._metrics, step),
            "episodes": (self._count, self._score, self._length),
            "records": self._records,
            "recent": list(self._recent),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._metrics, self._records = state["metrics"], state["records"]
        self._count, self._score, self._length = state["episodes"]
        self._recent.extend(state["recent"])


class Clock:
    """A run's time, which stands still between a stop and a resume."""

    def __init__(self, step: int = 0, seconds: float = 0.0) -> None:
        self._began = time.monotonic() - seconds
        self._last_point = step, seconds

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def take_point(self, step: int) -> dict[str, float]:
        seconds, (last_step, last_seconds) = self.seconds(), self._last_point
        self._last_point = step, seconds
        speed = (step - last_step) / max(seconds - last_seconds, 1e-9)
        return {"time/steps_per_second": speed, "time/seconds": seconds}


def _finite(metrics: Metrics, step: int) -> dict[str, float]:
    values = {}
    for name, metric in metrics.items():
        values[name] = value = metric.item() if hasattr(metric, "item") else float(metric)
        if not math.isfinite(value):
            raise RunError(f"{name} is {value} at step {step}. Try a smaller agent.lr.")
    return values
