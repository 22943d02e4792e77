"""Gathers what happens between two points of the TensorBoard curves."""

import math
import time
from collections import deque
from statistics import fmean
from typing import Any

from torch import Tensor

from drl.agents.base import Metrics
from drl.envs.batch import Episode
from drl.envs.metrics import Record, means
from drl.errors import RunError


class Curves:
    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._metrics: dict[str, Tensor | float] = {}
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
        # Reading a GPU's tensor would wait for its update, so those are read only when needed.
        self._metrics.update(metrics if self._on_gpu else _finite(metrics, step))

    def take_point(self, step: int, metric_keys: list[str]) -> dict[str, float]:
        """The agent's latest metrics, and the mean of the episodes since the last point."""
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
