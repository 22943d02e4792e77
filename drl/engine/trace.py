"""Record the ATen operations that a function of tensors performs, backward pass included.

`make_fx` does the same, but importing it costs over a second of every start. Here only the
compiler's process pays that. Recording leaves all tensors and random state as they were.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Untraceable(Exception):
    """What the function does depends on tensor values, so one recording cannot stand for it."""


@dataclass(frozen=True)
class Variable:
    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass
class Call:
    operator: str  # such as "aten.addmm.default"
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Variable]
    returns_sequence: bool


@dataclass
class Trace:
    inputs: list[Variable] = field(default_factory=list)
    """Tensors that existed before the call: arguments, weights, buffers."""
    calls: list[Call] = field(default_factory=list)
    output: Any = None
    """What the function returned, with variables in place of tensors."""
    values: dict[Variable, Tensor] = field(default_factory=dict)


def record(function: Callable[..., Any], arguments: Sequence[Tensor]) -> Trace:
    """Run `function` once and undo it. The trace's first inputs are `arguments`."""
    recorder = _Recorder()
    for argument in arguments:
        recorder.variable(argument)
    cuda_devices = {argument.device.index for argument in arguments if argument.is_cuda}
    try:
        with torch.random.fork_rng(cuda_devices), _RefuseConversions(), recorder:
            output = function(*arguments)
    finally:
        for tensor, before in reversed(recorder.overwritten):
            tensor.detach().copy_(before)
    recorder.trace.output = tree_map_only(Tensor, recorder.variable, output)
    return recorder.trace


def storage_id(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _identity(tensor: Tensor) -> tuple[Any, ...]:
    # Autograd rewraps saved tensors, so `id` will not do. The trace keeps every tensor alive,
    # which stops a storage from being reused.
    return storage_id(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.trace = Trace()
        self.overwritten: list[tuple[Tensor, Tensor]] = []
        self._variables: dict[tuple[Any, ...], Variable] = {}
        self._input_storages: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default imports all of Dynamo.

    def variable(self, tensor: Tensor) -> Variable:
        if _identity(tensor) not in self._variables:
            self.trace.inputs.append(self._define(tensor))
            self._input_storages.add(storage_id(tensor))
        return self._variables[_identity(tensor)]

    def _define(self, tensor: Tensor) -> Variable:
        variable = self._variables[_identity(tensor)] = Variable(f"v{len(self.trace.values)}")
        self.trace.values[variable] = tensor
        return variable

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operator = str(func)
        named_args, named_kwargs = tree_map_only(Tensor, self.variable, (args, kwargs))
        if operator in ("aten.detach.default", "aten.lift_fresh.default"):
            return func(*args, **kwargs)
        masks = operator != "aten.index.Tensor" or any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if torch.Tag.data_dependent_output in func.tags or (
            torch.Tag.dynamic_output_shape in func.tags and masks
        ):
            raise Untraceable(f"it reads tensor values in Python or sizes by them ({operator})")
        if torch.Tag.inplace_view in func.tags:
            operator = operator.replace("_.", ".")
        else:
            self._back_up_targets(func, args, kwargs)
        result = func(*args, **kwargs)
        results = [
            Variable("_") if leaf is None else self._define(leaf) for leaf in tree_leaves(result)
        ]
        sequence = isinstance(result, tuple | list)
        self.trace.calls.append(Call(operator, named_args, named_kwargs, results, sequence))
        return result

    def _back_up_targets(self, func: Any, args: Any, kwargs: Any) -> None:
        for position, parameter in enumerate(func._schema.arguments):
            written = parameter.alias_info is not None and parameter.alias_info.is_write
            # Batch norm updates its running statistics without saying so in its schema.
            if written or parameter.name in ("running_mean", "running_var"):
                value = args[position] if position < len(args) else kwargs.get(parameter.name)
                for tensor in tree_leaves(value):
                    if tensor is not None and storage_id(tensor) in self._input_storages:
                        self.overwritten.append((tensor, tensor.detach().clone()))


class _RefuseConversions(TorchFunctionMode):
    """These reach a tensor's values without an ATen call, so their result would be frozen in."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            raise Untraceable(f"it calls Tensor.{func.__name__}()")
        return func(*args, **(kwargs or {}))
