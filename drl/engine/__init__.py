"""The one mechanism that makes agents fast. It takes plain functions of tensors.

A function is recorded once and then replayed, so whatever changes between calls must be an
argument, or a tensor that is changed in place. A Python number is fixed when recorded.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils._pytree import tree_map_only

from drl.engine import cuda_graph, native, numpy_runner
from drl.engine.trace import Untraceable, record
from drl.errors import ConfigError

Outputs = dict[str, Tensor]


class Engine:
    def __init__(
        self,
        device: str = "cpu",
        compile: bool | Literal["auto"] = "auto",
        notify: Callable[[str], None] = print,
        eager_updates: bool = False,
    ) -> None:
        """`eager_updates` acts as `compile="auto"` does on a machine without a compiler."""
        self._compiles_updates = bool(compile) and not eager_updates
        self.device = torch.device(device)
        self.compile = compile
        self.notify = notify
        self.compiled = False
        """Whether any update runs compiled."""
        self._explained = False

    def update(
        self, function: Callable[..., Outputs], *examples: ArrayLike
    ) -> Callable[..., Outputs]:
        """Speed up a learning step: forward, backward, optimiser and all.

        The result takes arrays and numbers shaped like `examples`, and `function` receives them
        as tensors. On a GPU, the next call overwrites the tensors returned.
        """
        arguments = _Arguments(examples, self.device)
        run = self._compiled(function, arguments.tensors) if self._compiles_updates else None
        self.compiled |= run is not None

        def update(*values: ArrayLike) -> Outputs:
            arguments.fill(values)
            return run() if run else function(*arguments.tensors)

        return update

    def inference(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Speed up a forward pass, which then maps NumPy arrays to NumPy arrays."""
        by_batch_size: dict[int, Callable[..., Any]] = {}

        def infer(*arrays: np.ndarray) -> Any:
            size = len(arrays[0])
            if size not in by_batch_size:
                by_batch_size[size] = self._forward(torch.no_grad()(function), arrays)
            return by_batch_size[size](*arrays)

        return infer

    def _compiled(
        self, function: Callable[..., Outputs], arguments: list[Tensor]
    ) -> Callable[[], Outputs] | None:
        try:
            if self.device.type == "cuda":
                return cuda_graph.capture(function, arguments)
            trace = record(function, arguments)
            run = native.compile_trace(trace, self.notify)
        except (Untraceable, native.CannotCompile) as reason:
            if self.compile is True:
                raise ConfigError(f"compile=true, but the update cannot be: {reason}.") from None
            if not self._explained:
                self.notify(f"The update runs uncompiled, which is slower: {reason}.")
            self._explained = True
            return None
        names = list(trace.output)
        return lambda: dict(zip(names, run(), strict=False))

    def _forward(
        self, function: Callable[..., Any], examples: Sequence[np.ndarray]
    ) -> Callable[..., Any]:
        arguments = _Arguments(examples, self.device)
        run = None
        try:
            if self.compile and self.device.type == "cpu":
                return numpy_runner.translate(record(function, arguments.tensors), len(examples))
            if self.compile:
                run = cuda_graph.capture(function, arguments.tensors)
        except Untraceable:
            pass  # Convolutions, for one, where torch's overhead matters little.

        def forward(*arrays: np.ndarray) -> Any:
            arguments.fill(arrays)
            output = run() if run else function(*arguments.tensors)
            return (
                _to_array(output)
                if isinstance(output, Tensor)
                else tree_map_only(Tensor, _to_array, output)
            )

        return forward


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", copy=True).numpy()


class _Arguments:
    """Tensors at fixed addresses, which is where replayed code looks for its arguments."""

    def __init__(self, examples: Sequence[ArrayLike], device: torch.device) -> None:
        arrays = [np.array(x, np.float32 if isinstance(x, float) else None) for x in examples]
        self._arrays, self.tensors = arrays, [torch.from_numpy(array) for array in arrays]
        self._upload: tuple[Tensor, Tensor] | None = None
        if device.type != "cpu":  # One block holds them all, since each copy has a fixed cost.
            starts = np.cumsum([0, *(-(-array.nbytes // 16) * 16 for array in arrays)])
            host = torch.zeros(starts[-1], dtype=torch.uint8, device="cpu")
            self._upload = host.to(device), host
            self.tensors, mirrors = (
                [
                    block[start : start + like.nbytes].view(like.dtype).view(like.shape)
                    for start, like in zip(starts, self.tensors, strict=False)
                ]
                for block in self._upload
            )
            self._arrays = [mirror.numpy() for mirror in mirrors]
            self.fill(arrays)

    def fill(self, values: Sequence[ArrayLike]) -> None:
        for array, value in zip(self._arrays, values, strict=True):
            array[...] = value
        if self._upload:
            # CUDA stages pageable memory before it returns, so the host's can be refilled at once.
            self._upload[0].copy_(self._upload[1], non_blocking=True)
