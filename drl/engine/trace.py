"""Record the ATen calls that a function of tensors makes, its backward pass included.

`make_fx` does the same, but importing it costs over a second of every start.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


@dataclass(eq=False)
class Call:
    operator: Any
    grad_enabled: bool
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Tensor | None]
    written: list[Tensor]
    """The operands that it changes in place."""

    @property
    def operands(self) -> list[Tensor]:
        return tensors_in((*self.args, *self.kwargs.values()))


def storage_of(tensor: Tensor) -> int:
    """A trace keeps every tensor alive, so no two of its storages share this number."""
    return int(tensor.untyped_storage()._cdata)


def tensors_in(operands: Iterable[Any]) -> list[Tensor]:
    """Of an ATen call, whose operands nest only as lists. `tree_leaves` takes ten times as long."""
    flat = [x for each in operands for x in (each if isinstance(each, list | tuple) else (each,))]
    return [x for x in flat if isinstance(x, Tensor)]


def _aliases(operands: Iterable[Any]) -> list[Any]:
    """The originals may yet be reshaped in place."""
    return [
        x.detach() if isinstance(x, Tensor) else _aliases(x) if isinstance(x, list | tuple) else x
        for x in operands
    ]


class Trace(TorchDispatchMode):
    def __init__(self, function: Callable[..., Any], arguments: Sequence[Tensor]) -> None:
        """Makes one real call of `function`, which `undo` can take back."""
        super().__init__()
        self.arguments = arguments
        self.calls: list[Call] = []
        self.captured: dict[int, Tensor] = {}
        """By id, the tensors that existed before the call: weights, buffers and the like."""
        self.obstacle: str | None = None
        """Why one recording cannot stand for later calls."""
        self._own = {storage_of(argument) for argument in arguments}
        self._from_numpy: set[int] = set()
        self._backups: list[tuple[Tensor, Tensor]] = []
        generators = [torch.default_generator]
        generators += [
            torch.cuda.default_generators[x.device.index] for x in arguments if x.is_cuda
        ]
        self._generators = {generator: generator.get_state() for generator in generators}
        with _Escapes(self), self:
            self.output = function(*arguments)
        for tensor in self.outputs:
            self._note(tensor)
        cpu = torch.default_generator
        if len(generators) > 1 and not torch.equal(cpu.get_state(), self._generators[cpu]):
            self.obstruct("it draws random numbers on the CPU; pass device= to the draw")

    @property
    def outputs(self) -> list[Tensor]:
        return tensors_in(tree_leaves(self.output))

    def undo(self) -> None:
        for tensor, before in reversed(self._backups):
            tensor.copy_(before)
        for generator, state in self._generators.items():
            generator.set_state(state)

    def obstruct(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default imports all of Dynamo.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands = tensors_in((*args, *kwargs.values()))
        self._inspect(func, args, kwargs, operands)
        if self.obstacle:
            return func(*args, **kwargs)
        if func is aten.lift_fresh.default:
            if args[0].untyped_storage().resizable():  # A literal, which each call makes anew.
                func = aten.clone.default
            else:
                self._from_numpy.add(storage_of(args[0]))
        for operand in operands:
            self._note(operand)
        if torch.Tag.inplace_view in func.tags:
            if storage_of(args[0]) not in self._own:
                self.obstruct(f"it reshapes a lasting tensor in place ({func})")
            return func(*args, **kwargs)
        written = _written(func, args, kwargs)
        for tensor in written:
            if storage_of(tensor) in self._from_numpy:
                self.obstruct("it writes to a NumPy array through a tensor")
            self._backups.append((tensor.detach(), tensor.detach().clone()))
        result = func(*args, **kwargs)
        results = [result] if isinstance(result, Tensor) else tree_leaves(result)
        self._inspect(func, args, kwargs, tensors := tensors_in(results))
        if not self.obstacle:
            made = set(map(storage_of, tensors)) - set(map(storage_of, operands))
            self._own |= made
            if made or written:  # Anything else is a view, which needs no work.
                named = dict(zip(kwargs, _aliases(kwargs.values()), strict=True))
                parts = tuple(_aliases(args)), named, _aliases(results), _aliases(written)
                self.calls.append(Call(func, torch.is_grad_enabled(), *parts))
        return result

    def _note(self, tensor: Tensor) -> None:
        if not self.obstacle and not self.owns(tensor):
            source = tensor if tensor._base is None else tensor._base
            self.captured[id(source)] = source

    def owns(self, tensor: Tensor) -> bool:
        """Whether it is an argument or was made during the call."""
        return storage_of(tensor) in self._own

    def _inspect(self, func: Any, args: Any, kwargs: Any, tensors: list[Tensor]) -> None:
        sized_by_values = torch.Tag.dynamic_output_shape in func.tags and (
            func is not aten.index.Tensor
            or any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
        )
        if sized_by_values or torch.Tag.data_dependent_output in func.tags:
            self.obstruct("it reads a tensor's values in Python, as .item(), `if` or a mask does")
        if func.overloadpacket in (aten.set_, aten.resize_) or "out" in kwargs:
            self.obstruct(f"it may move a tensor's memory ({func})")
        if kwargs.get("generator") is not None:
            self.obstruct("it draws from a torch.Generator of its own; leave out generator=")
        for x in tensors:
            unusual = x.is_nested or x.is_conj() or x.is_neg() or x._is_zerotensor()
            if unusual or x.layout != torch.strided or type(x) not in (Tensor, torch.nn.Parameter):
                self.obstruct(f"it uses a tensor that is not a plain array ({func})")


def _written(func: Any, args: Any, kwargs: Any) -> list[Tensor]:
    places = _written_places(func)
    return tensors_in([args[i] if i < len(args) else kwargs.get(name) for i, name in places])


@functools.cache
def _written_places(func: Any) -> list[tuple[int, str]]:
    # Batch norm updates its running statistics without saying so in its schema.
    return [
        (i, p.name)
        for i, p in enumerate(func._schema.arguments)
        if (p.alias_info and p.alias_info.is_write) or p.name in ("running_mean", "running_var")
    ]


class _Escapes(TorchFunctionMode):
    """Notices what reaches a tensor's values, or rebinds them, with no ATen call to show it."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        attribute = getattr(getattr(func, "__self__", None), "__name__", None)
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__repr__):
            self._trace.obstruct(f"it calls Tensor.{func.__name__}()")
        elif func in (Tensor.backward, torch.autograd.backward) or attribute == "grad":
            self._trace.obstruct(
                "it keeps gradients in .grad, as torch.optim does;"
                " drl.learning.optimizer.Optimizer can be compiled"
            )
        elif attribute == "data" and func.__name__ == "__set__":
            self._trace.obstruct("it assigns to a tensor's .data; change it in place with copy_")
        return func(*args, **(kwargs or {}))
