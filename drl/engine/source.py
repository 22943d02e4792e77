"""Write a trace as a Python module for the compiler.

The text is all that the compiler sees and also the cache key, so a build cannot be stale.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from drl.engine.products import product_expression
from drl.engine.trace import Call, Trace, Variable, storage_id

# Their float operands are passed as data, so that runs that differ in gamma, tau or the like
# share one build. Any other number is written into the text.
_TAKE_TENSOR_OPERANDS = {
    *("add", "sub", "mul", "div", "lerp", "clamp", "clamp_min", "clamp_max"),
    *("add_", "sub_", "mul_", "div_", "lerp_", "ge", "gt", "le", "lt"),
}


@dataclass
class Program:
    text: str
    """Defines `step(*inputs)`, and `INPUTS`, the length and dtype of each."""
    inputs: list[Tensor]


def write_program(trace: Trace) -> Program:
    inputs, lines = _unpack_inputs(trace)
    numbers: list[float] = []
    for call in trace.calls:
        targets = "".join(f"{result}," for result in call.results)
        targets = targets if call.returns_sequence else targets.rstrip(",")
        lines.append(f"{targets or '_'} = {_expression(call, trace, numbers)}")
    lines.append(f"return {tree_leaves(trace.output)}")
    names = [f"input{i}" for i in range(len(inputs))]
    inputs.append(torch.tensor([*numbers, 0.0], dtype=torch.float32))
    header = [
        "from math import inf, nan",
        "import torch",
        "from torch import device",
        "aten = torch.ops.aten",
        f"INPUTS = {[(tensor.numel(), tensor.dtype) for tensor in inputs]}",
        f"def step({', '.join(names)}, numbers):",
    ]
    return Program("\n".join(header + [f"    {line}" for line in lines]) + "\n", inputs)


def _unpack_inputs(trace: Trace) -> tuple[list[Tensor], list[str]]:
    """Pass whole storages and take views inside: the compiler assumes inputs never overlap."""
    positions: dict[int, int] = {}
    storages: list[Tensor] = []
    lines = []
    for variable in trace.inputs:
        tensor = trace.values[variable]
        position = positions.setdefault(storage_id(tensor), len(storages))
        if position == len(storages):
            storages.append(torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()))
        start, shape = tensor.storage_offset(), list(tensor.shape)
        if not tensor.is_contiguous():
            view = f".as_strided({shape}, {tensor.stride()}, {start})"
        elif tensor.numel() < storages[position].numel():
            view = f"[{start}:{start + tensor.numel()}].view({shape})"
        else:
            view = f".view({shape})"
        lines.append(f"{variable} = input{position}{view}")
    return storages, lines


def _expression(call: Call, trace: Trace, numbers: list[float]) -> str:
    operator, args = call.operator, list(call.args)
    namespace, name, _ = operator.split(".")
    if name in ("mm", "addmm", "bmm", "baddbmm") and not call.kwargs:
        *bias, left, right = args
        product = product_expression(left.name, right.name, trace.values[left], trace.values[right])
        return " + ".join([product, *map(repr, bias)])
    if name in _TAKE_TENSOR_OPERANDS and _float32_with_floats(args, trace):
        operator = f"{namespace}.{name}.Tensor"
        for position, value in enumerate(args):
            if isinstance(value, float):
                args[position] = Variable(f"numbers[{len(numbers)}]")
                numbers.append(value)
    operands = [*map(repr, args), *(f"{key}={value!r}" for key, value in call.kwargs.items())]
    return f"{'' if namespace == 'aten' else 'torch.ops.'}{operator}({', '.join(operands)})"


def _float32_with_floats(args: list[Any], trace: Trace) -> bool:
    first, *rest = args
    return (
        isinstance(first, Variable)
        and trace.values[first].dtype == torch.float32
        and any(isinstance(value, float) for value in rest)
        and not any(isinstance(value, int) for value in rest)
    )
