"""Let compiled updates run on a second core while the caller does something else."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from torch.overrides import TorchFunctionMode, _pop_mode, _push_mode

from drl.engine.program import Frame
from drl.engine.threads import Helper, Plan

_MOST_QUEUED = 64
_SPINS = 20_000


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Overlap(TorchFunctionMode):
    """Updates that `work` asks for are queued, then run during the `with` block that follows.

    If `work` uses torch in any other way, the queue is run first. So the result is that of running
    `work` by itself, whatever it does and however the threads are scheduled.
    """

    def __init__(self) -> None:
        super().__init__()
        self.queueing = False
        self.queue: list[tuple[Frame, list[np.ndarray]]] = []
        self._plans: dict[tuple[Frame, ...], Plan] = {}
        self._helper: Helper | None = None
        self._started = False
        self._has_spare_core = usable_cores() > 1

    def begin(self, work: Callable[[], None], worthwhile: bool) -> "Running":
        if not (worthwhile and self._has_spare_core):
            work()
            return Running(self)
        self.queueing = True
        try:
            with self:
                work()
        finally:
            self.queueing = False
        if self.queue:
            self._helper = self._helper or Helper(_SPINS)
            self._helper.start(self._plan())
            self._started = True
        return Running(self)

    def shielded(self, update: Callable[..., Any], *values: Any) -> Any:
        """Call `update` without this mode, which its guard would otherwise set off."""
        if not self.queueing:
            return update(values)
        _pop_mode()
        try:
            return update(values)
        finally:
            _push_mode(self)

    def add(self, frame: Frame, outputs: list[np.ndarray]) -> None:
        """`outputs` are filled once it has run."""
        self.queue.append((frame, outputs))
        if len(self.queue) == _MOST_QUEUED:
            self.finish()

    def finish(self) -> None:
        if not self.queue:
            return
        started, self._started = self._started, False
        try:
            self._helper.finish() if self._helper and started else self._plan()()
            for frame, outputs in self.queue:
                for output, value in zip(outputs, frame.outputs, strict=True):
                    output[...] = value
        finally:
            self.queue.clear()

    def _plan(self) -> Plan:
        frames = tuple(frame for frame, _ in self.queue)
        if frames not in self._plans:
            if len(self._plans) == _MOST_QUEUED:
                self._plans.clear()
            self._plans[frames] = Plan(
                p.step for f in frames for p in f.stretches if isinstance(p, Plan)
            )
        return self._plans[frames]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.finish()
        return func(*args, **(kwargs or {}))


class Running:
    def __init__(self, overlap: Overlap) -> None:
        self._overlap = overlap

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._overlap.finish()
