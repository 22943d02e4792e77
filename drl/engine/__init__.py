"""The one mechanism that makes agents fast. It takes plain functions of tensors.

A function is recorded, built, and replayed for as long as the Python state that it read stays the
same. One that cannot be replayed runs as it is, so the engine never changes what code means.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils._pytree import tree_map_only

from drl.engine import runners
from drl.engine.function import Backend, Function
from drl.engine.overlap import Overlap
from drl.engine.program import Program
from drl.engine.threads import Helper
from drl.engine.trace import Trace
from drl.errors import ConfigError

Outputs = dict[str, Tensor]
_SPINS_BETWEEN_KERNELS = 3_000_000


class Engine:
    holds_no_state = True  # A checkpoint asks it directly, not through an agent that keeps it.

    def __init__(
        self,
        device: str = "cpu",
        compile: bool | Literal["auto"] = "auto",
        notify: Callable[[str], None] = print,
        threads: int = 1,
    ) -> None:
        self.device, self.compile, self.notify = torch.device(device), compile, notify
        self._threads, self._overlap = threads, Overlap()
        self._updates: list[Function] = []
        self._inferences: list[_Inference] = []
        self._said: set[str] = set()

    @property
    def compiled(self) -> bool:
        """Whether the updates take the fast path."""
        return bool(self._updates) and not any(update.plain for update in self._updates)

    def update(
        self, function: Callable[..., Outputs], *examples: ArrayLike
    ) -> Callable[..., Outputs]:
        """Speed up a learning step: forward, backward, optimiser and all.

        The result takes arrays and numbers shaped like `examples`, and `function` receives them
        as tensors.
        """
        self._updates.append(update := self._function(function, examples, infers=False))
        return functools.partial(self._overlap.shielded, update.call)

    def inference(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Speed up a forward pass, which then maps NumPy arrays to NumPy arrays."""
        make = functools.partial(self._function, torch.no_grad()(function), infers=True)
        self._inferences.append(_Inference(make, self._overlap))
        return self._inferences[-1].call

    def meanwhile(self, work: Callable[[], None]) -> AbstractContextManager[None]:
        """Do `work`, whose updates may still be running until the `with` block ends.

        The block must leave alone all that they use.
        """
        return self._overlap.begin(work, self.device.type == "cpu" and self.compiled)

    def state_dict(self) -> dict[str, Any]:
        return {
            "updates": [update.state_dict() for update in self._updates],
            "inferences": [[f.state_dict() for f in i.by_shape.values()] for i in self._inferences],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for update, saved in zip(self._updates, state["updates"], strict=False):
            update.load_state_dict(saved)
        for inference, variants in zip(self._inferences, state["inferences"], strict=False):
            for saved in variants:
                examples = [np.zeros(shape, dtype) for shape, dtype in saved["examples"]]
                inference.variant(examples).load_state_dict(saved)

    def close(self) -> None:
        """Let go of the functions, and so of their agent, without waiting for a collection."""
        for function in self._updates + [f for i in self._inferences for f in i.by_shape.values()]:
            function.close()
        for inference in self._inferences:
            vars(inference).clear()
        vars(self).pop("_helpers", None)
        self._overlap, self._inferences = Overlap(), []

    @functools.cached_property
    def _helpers(self) -> list[Helper]:
        return [Helper(_SPINS_BETWEEN_KERNELS) for _ in range(self._threads - 1)]

    def _function(
        self, function: Callable[..., Any], examples: Sequence[ArrayLike], infers: bool
    ) -> Function:
        def build(trace: Trace) -> runners.Runner:
            if self.device.type == "cuda":
                keep = runners.as_arrays if infers else _cloned
                return runners.cuda_graph(function, made.examples, keep)
            program = Program(trace, self._helpers)
            if infers:
                return runners.native_inference(program, trace.output)
            return runners.native_update(program, trace.output, self._overlap)

        def report(obstacle: str) -> None:
            what = "Acting" if infers else "The update"
            if self.compile is True and not infers:
                raise ConfigError(f"compile=true, but the update cannot be: {obstacle}.")
            if obstacle not in self._said:
                self.notify(f"{what} runs uncompiled, which is slower: {obstacle}.")
            self._said.add(obstacle)

        finish = runners.as_arrays if infers else lambda output: output
        backend = Backend(self.device, build, finish, report, self._overlap.finish)
        made = Function(function, examples, backend, plain=not self.compile)
        return made


def _cloned(output: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), output)


class _Inference:
    """One function for each shape of batch."""

    def __init__(self, make: Callable[[Sequence[np.ndarray]], Function], overlap: Overlap) -> None:
        self.by_shape: dict[tuple[int, ...], Function] = {}
        self._make, self._overlap = make, overlap
        self._lock = threading.RLock()  # A build has one set of arguments and temporaries.

    def variant(self, arrays: Sequence[np.ndarray]) -> Function:
        return self.by_shape.setdefault(arrays[0].shape, self._make(arrays))

    def call(self, *arrays: np.ndarray) -> Any:
        if self._overlap.queueing:
            self._overlap.finish()
        with self._lock:
            return (self.by_shape.get(arrays[0].shape) or self.variant(arrays)).call(arrays)
