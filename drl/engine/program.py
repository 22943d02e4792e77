"""A trace as machine code on the CPU. What has no kernel runs as ATen calls in between."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from drl.engine import schedule
from drl.engine.expressions import Loop, Product, View
from drl.engine.kernel import Kernel, Machine, addresses, host
from drl.engine.loops import LoopKernel
from drl.engine.operators import Rules
from drl.engine.products import SCRATCH_BYTES, product_kernel
from drl.engine.threads import Helper, Plan
from drl.engine.trace import Call, Trace, storage_of, tensors_in

# Below these, handing a part to another thread costs more than it saves.
_SHARED_PRODUCT, _SHARED_LOOP = 2**16, 2**14


class Program:
    def __init__(
        self, trace: Trace, helpers: Sequence[Helper] = (), machine: Machine | None = None
    ) -> None:
        lowering, outputs = Rules(), []
        for call in trace.calls:
            lowering.add(call)
        for tensor in trace.outputs:
            outputs.append(out := torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu"))
            copy = torch.ops.aten.copy_.default
            lowering.add(Call(copy, False, (out, tensor.detach()), {}, [out], [out]))
        made = tensors_in([call.results for call in trace.calls])
        made = [*filter(trace.owns, made), *lowering.temporaries]
        sizes = {storage_of(x): x.untyped_storage().nbytes() for x in made}
        self._ports = [*trace.arguments, *outputs]
        for port in self._ports:
            sizes.pop(storage_of(port), None)
        is_temporary = sizes.__contains__
        steps = schedule.pruned(schedule.fused(lowering.statements, is_temporary), is_temporary)
        self.steps = [_as_kernel(step, machine or host(), 1 + len(helpers)) for step in steps]
        origins = {storage_of(x): x.untyped_storage().data_ptr() for x in (*made, *self._ports)}
        heirs = [schedule.overwritable(step, origins) for step in steps]
        offsets, size = schedule.arena_offsets([*map(_storages, self.steps)], heirs, sizes)
        arena = torch.zeros(size, dtype=torch.uint8, device="cpu")
        self._scratch = arena.new_empty((1 + len(helpers)) * SCRATCH_BYTES)
        self._homes = {s: (arena[offset:], origins[s]) for s, offset in offsets.items()}
        """By storage: the memory that stands for it, and the address that it had."""
        self._helpers, self._argument_count = helpers, len(trace.arguments)
        # Kernels hold bare addresses, so the memory behind them must live as long as they do.
        self._kept = [x.untyped_storage() for x in (*trace.captured.values(), *lowering.constants)]
        self.is_native = not any(isinstance(step, Call) for step in self.steps)

    def frame(self) -> "Frame":
        """A way to run it, with arguments and outputs of its own."""
        ports = [torch.zeros_like(port) for port in self._ports]
        homes = self._homes | {
            storage_of(old): (new.view(-1).view(torch.uint8), old.data_ptr())
            for old, new in zip(self._ports, ports, strict=True)
        }

        def address(operand: View | np.ndarray | None) -> int:
            if operand is None:
                return self._scratch.data_ptr()
            if isinstance(operand, np.ndarray):
                return int(operand.ctypes.data)
            memory, origin = homes.get(operand.storage, (None, 0))
            return operand.address - origin + (0 if memory is None else memory.data_ptr())

        def moved(x: Tensor) -> Tensor:
            if storage_of(x) not in homes or not x.numel():
                return x
            memory, _ = homes[storage_of(x)]
            start = memory.storage_offset() // x.itemsize + x.storage_offset()
            return x.new_empty(0).set_(memory.untyped_storage(), start, x.shape, x.stride())

        kernels = [step for step in self.steps if isinstance(step, Kernel)]
        code = dict(zip(kernels, addresses(kernels), strict=True))
        tables = {k: np.array([*map(address, k.operands)], np.int64) for k in kernels}
        stretches: list[Callable[[], None]] = []
        for native, group in itertools.groupby(self.steps, lambda step: isinstance(step, Kernel)):
            steps: list[Any] = list(group)
            if native:
                parts = [1 + len(self._helpers) * kernel.shared for kernel in steps]
                rows = [
                    (code[k], tables[k].ctypes.data, n) for k, n in zip(steps, parts, strict=True)
                ]
                stretches.append(Plan(rows, self._helpers))
            else:
                stretches += [_aten_call(call, moved) for call in steps]
        arrays, count = [port.numpy() for port in ports], self._argument_count
        return Frame(arrays[:count], arrays[count:], stretches, (self, tables))


@dataclass(eq=False)
class Frame:
    arguments: list[np.ndarray]
    outputs: list[np.ndarray]
    stretches: list[Callable[[], None]]
    memory: object
    """What the stretches hold the addresses of."""

    def run(self) -> None:
        for stretch in self.stretches:
            stretch()


def _as_kernel(step: schedule.Step, machine: Machine, threads: int) -> Kernel | Call:
    if isinstance(step, Product):
        return product_kernel(step, machine, threads if step.work >= _SHARED_PRODUCT else 1)
    if isinstance(step, Loop):
        large = math.prod(step.assignments[0].shape) >= _SHARED_LOOP
        return LoopKernel(step, machine, threads > 1 and large)
    return step


def _storages(step: Kernel | Call) -> list[int]:
    if isinstance(step, Call):
        return [access.view.storage for access in schedule.accesses(step)]
    return [operand.storage for operand in step.operands if isinstance(operand, View)]


def _aten_call(call: Call, moved: Callable[[Tensor], Tensor]) -> Callable[[], None]:
    args, kwargs, homes = tree_map_only(Tensor, moved, (call.args, call.kwargs, call.results))
    operator = functools.partial(call.operator, *args, **kwargs)

    def run() -> None:
        with torch.set_grad_enabled(call.grad_enabled):  # Some keep more for a backward pass.
            results = operator()
        for home, result in zip(homes, tree_leaves(results), strict=True):
            if isinstance(home, Tensor) and home is not result:
                home.copy_(result)

    return run
