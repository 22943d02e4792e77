"""When a function is replayed, when it is recorded again, and when it runs plainly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils._pytree import tree_map_only

from drl.engine.guards import Guard
from drl.engine.recheck import quick_test
from drl.engine.runners import Runner, as_tensors
from drl.engine.trace import Trace
from drl.garbage import collection_paused

# Recording again costs about as much as some hundreds of plain calls.
_FREE_CHANGES, _CALLS_PER_CHANGE = 2, 2000


@dataclass
class Backend:
    device: torch.device
    build: Callable[[Trace], Runner]
    finish: Callable[[Any], Any]
    """Applied to the output of a plain call."""
    report: Callable[[str], None]
    """Told why the function runs plainly from now on."""
    settle: Callable[[], None]
    """Waits for the calls that are still queued."""


class Function:
    """Compiled and plain calls round differently, so which one a call gets depends only on what
    a checkpoint holds, never on where the process began."""

    def __init__(
        self,
        function: Callable[..., Any],
        examples: Sequence[ArrayLike],
        backend: Backend,
        plain: bool,
    ) -> None:
        self.function, self._backend, self.plain = function, backend, plain
        self.examples = [
            np.array(x, np.float32 if isinstance(x, float) else None) for x in examples
        ]
        self.obstacle: str | None = None
        self._calls = self._changes = 0
        self._guard: Guard | None = None
        self._unchanged: Callable[[], bool] = bool
        self._replay: Runner | None = None
        self._stale: dict[str, Any] | None = None
        """From a checkpoint: what the guard said then, if it no longer held."""

    def call(self, values: Sequence[ArrayLike]) -> Any:
        self._calls += 1
        if self._replay and self._unchanged():
            return self._replay(values)
        return self._call_slowly(values)

    def close(self) -> None:
        del self.function, self._backend, self._guard, self._unchanged, self._replay

    def _call_slowly(self, values: Sequence[ArrayLike]) -> Any:
        self._backend.settle()
        arguments = as_tensors(values, self.examples, self._backend.device)
        if self.plain:
            return self._backend.finish(self.function(*arguments))
        stale = self._stale or self._staleness()
        # The recording is a real call. It is undone only if it changed nothing but tensors.
        trace, guard = self._record(arguments)
        obstacle = trace.obstacle or guard.obstacle
        if stale and (stale["replaced"] or stale["values"] != guard.plain_values()):
            self._changes += 1
            if self._changes > _FREE_CHANGES + self._calls // _CALLS_PER_CHANGE:
                obstacle = obstacle or (
                    f"it reads {stale['label']}, which keeps changing; pass that as an argument,"
                    " with an example of it after the function in engine.update(function, ...)"
                )
        if obstacle:
            self._give_up(obstacle)
            return self._backend.finish(trace.output)
        trace.undo()
        trace.output = tree_map_only(torch.Tensor, torch.Tensor.detach, trace.output)
        try:
            # Collections would slow a build, and freeing one CUDA graph aborts another's capture.
            with collection_paused():
                self._unchanged = quick_test(guard.checks.values())
                self._replay = self._backend.build(trace)
            output = self._replay(values)
            self._backend.settle()
            return output
        except Exception as error:
            trace.undo()
            self._give_up(f"its build failed ({' '.join(str(error).split())[:200]})")
        return self._call_slowly(values)

    def _record(self, arguments: list[torch.Tensor]) -> tuple[Trace, Guard]:
        self._replay = self._stale = None
        self._guard = guard = Guard(self.function)
        with guard.watching():
            trace = Trace(self.function, arguments)
        differentiates = any(call.grad_enabled for call in trace.calls)
        guard.pin(trace.captured.values(), self._backend.device.type, differentiates)
        return trace, guard

    def _staleness(self) -> dict[str, Any] | None:
        if self.plain or not (self._guard and (broken := self._guard.broken())):
            return None
        replaced = not all(check.is_of_plain_value for check in broken)
        return {
            "label": broken[0].label,
            "replaced": replaced,
            "values": self._guard.plain_values(),
        }

    def _give_up(self, obstacle: str) -> None:
        self.plain, self.obstacle, self._replay, self._guard = True, obstacle, None, None
        self._backend.report(obstacle)

    def state_dict(self) -> dict[str, Any]:
        return {
            "examples": [(list(x.shape), str(x.dtype)) for x in self.examples],
            "calls": self._calls,
            "changes": self._changes,
            "obstacle": self.obstacle,
            "stale": self._stale or self._staleness(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call once all that the function reads has been restored."""
        self._calls, self._changes = state["calls"], state["changes"]
        if state["obstacle"] and not self.plain:
            self._give_up(state["obstacle"])
        elif self._calls and not (self.plain or state["stale"]):
            # It is known to change only tensors, so a call can be made just to set the guard.
            self._record(as_tensors(self.examples, self.examples, self._backend.device))[0].undo()
        self._stale = state["stale"]
