"""From ATen calls to assignments and products. A call that has no rule stays an ATen call."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from drl.engine.elementary import FUNCTIONS
from drl.engine.expressions import Assignment, Product, Value, View, load
from drl.engine.pointwise import COMPARISONS, FILLS, POINTWISE
from drl.engine.trace import Call, storage_of, tensors_in

Statement = Assignment | Product | Call
DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool)
_LARGE, _RUNS = 2**15, 16


class NoRule(Exception):
    pass


class Lowering:
    """A subclass's method `aten_<operator>` is a rule. It takes the result, then the arguments."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.temporaries: list[Tensor] = []
        self.constants: list[Tensor] = []
        self._untouched: dict[int, Product] = {}
        """By storage, the products whose results nothing has changed since."""
        self._factors: dict[Product, tuple[Tensor, Tensor]] = {}
        self._half_zero: set[int] = set()
        """Storages that a ReLU or its gradient wrote. A wrong guess costs only time."""

    def add(self, call: Call) -> None:
        count, name = len(self.statements), call.operator.overloadpacket.__name__.rstrip("_")
        if name == "empty":  # Its memory is there already.
            return
        # In evaluation mode, batch norm's other results are empty.
        results = call.results[:1] if name == "native_batch_norm" else call.results
        tensors = call.operands + tensors_in(results)
        for tensor in call.written:
            self._untouched.pop(storage_of(tensor), None)
        try:
            if call.operator.namespace != "aten" or not all(
                x.dtype in DTYPES and x.numel() for x in tensors
            ):
                raise NoRule
            if name != "copy" and _mixes_dtypes_in_place(call):
                raise NoRule
            if name.startswith("_foreach_") and call.written:
                for i, target in enumerate(call.args[0]):
                    args = [a[i] if isinstance(a, list | tuple) else a for a in call.args]
                    self._lower(name.removeprefix("_foreach_"), target, args, call.kwargs)
            else:
                several = len(call.results) != 1
                self._lower(
                    name, call.results if several else call.results[0], call.args, call.kwargs
                )
        except NoRule:
            self.statements[count:] = [call]
            self._untouched.clear()

    def _lower(self, name: str, out: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if name in POINTWISE:
            dtype = out.dtype
            if name.startswith("logical") and dtype != torch.bool:
                raise NoRule
            values = [None if x is None else self.value(x, dtype) for x in args]
            named = {key: self.value(x, dtype) for key, x in kwargs.items()}
            self.assign(out, _bound(POINTWISE[name], *values, **named))
            if name == "lerp" and out.numel() >= _LARGE and _moves_by_one_rate(out, *args):
                self.statements[-1].unless_zero = View.of(args[2])  # type: ignore[union-attr]
            if name in ("relu", "threshold_backward"):
                self._half_zero.add(storage_of(out))
        elif name in COMPARISONS:
            dtype = torch.result_type(*args)
            self.assign(out, COMPARISONS[name](*(self.value(x, dtype) for x in args)))
        elif name == "clone" and self._multiplied_in_reverse(out, args[0]):
            pass
        elif name in FILLS:
            self.assign(out, self.value(FILLS[name](*args), out.dtype))
        elif rule := getattr(self, f"aten_{name.lstrip('_')}", None):
            _bound(rule, out, *args, **kwargs)
        else:
            raise NoRule

    def value(self, operand: Any, dtype: torch.dtype) -> Value:
        """Numbers become data, so that kernels which differ only in one are built once."""
        if isinstance(operand, int | float):
            exact = torch.float64 if isinstance(operand, float) else torch.int64
            constant = torch.tensor(operand, dtype=exact, device="cpu").to(dtype)
            if not dtype.is_floating_point and constant.item() != operand:
                raise NoRule
            self.constants.append(operand := constant)
        if not isinstance(operand, Tensor):
            raise NoRule
        return load(operand).to(dtype)

    def temporary(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        self.temporaries.append(torch.empty(tuple(shape), dtype=dtype, device="cpu"))
        return self.temporaries[-1]

    def assign(self, out: Tensor, value: Value) -> Tensor:
        if any(part.kind in FUNCTIONS and part.dtype != torch.float32 for part in value.walk()):
            raise NoRule
        assignment = Assignment(tuple(out.shape), View.of(out), value.to(out.dtype))
        own = [view for view in assignment.views("load") if view.storage == storage_of(out)]
        if any(view.over(out.shape) != assignment.target.over(out.shape) for view in own):
            # It would overwrite entries that it has yet to read.
            return self.assign(out, load(self.assign(self.temporary(out.shape, out.dtype), value)))
        self.statements.append(assignment)
        return out

    def reduce(self, kind: str, value: Value, like: Tensor, dims: Any) -> Value:
        """`value` has the shape of `like`. The result keeps the reduced axes, with one entry."""
        axes = [dims] if isinstance(dims, int) else dims or range(like.ndim)
        axes = {axis % max(1, like.ndim) for axis in axes}
        shape = [1 if axis in axes else size for axis, size in enumerate(like.shape)]
        if any(part.kind in FUNCTIONS and part.dtype != torch.float32 for part in value.walk()):
            raise NoRule
        out = self.temporary(shape, torch.int64 if kind == "argmax" else value.dtype)
        if math.prod(shape) == like.numel():
            return load(self.assign(out, self.value(0, out.dtype) if kind == "argmax" else value))
        self.statements.append(Assignment(tuple(like.shape), View.of(out), value, kind))
        return load(out)

    def _store_reduced(self, out: Tensor, reduced: Value, divisor: int = 1) -> None:
        kept_axes = out.view(reduced.operands[0].shape)
        self.assign(kept_axes, reduced if divisor == 1 else reduced / divisor)

    def _total(self, x: Tensor, term: Callable[[Value], Value]) -> Value:
        """The sum of `term` over all entries. A long one is taken in runs, which threads share."""
        x = x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))
        if x.numel() < _LARGE or not x.is_contiguous():
            return self.reduce("sum", term(load(x)), x, None)
        flat, sums = x.view(-1), self.temporary((_RUNS + 1, 1), x.dtype)
        length = (len(flat) - 1) // _RUNS
        runs = flat[: _RUNS * length].view(_RUNS, length), flat[None, _RUNS * length :]
        for place, run in zip((sums[:-1], sums[-1:]), runs, strict=True):
            self.assign(place, self.reduce("sum", term(load(run)), run, 1))
        return self.reduce("sum", load(sums), sums, None)

    def multiply(self, left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
        """`left` is [stack, m..., k...] and `right` [stack, k, n]. `out` is [stack, m..., n]."""
        if right.dtype != torch.float32:
            raise NoRule
        out = self.temporary((*left.shape[:2], right.shape[2])) if out is None else out
        rows = out.view(len(out), -1, out.shape[-1])
        product = Product(View.of(rows), View.of(left), View.of(right), out.ndim - 2)
        is_wide = left.ndim == 3 and rows.shape[1] >= 64 and rows.shape[2] >= 128
        if is_wide and storage_of(left) in self._half_zero:
            product.skipped = self._total(right, lambda entry: entry * 0).operands[0]
        self.statements.append(product)
        self._untouched[storage_of(out)], self._factors[product] = product, (left, right)
        return out

    def _multiplied_in_reverse(self, out: Tensor, x: Tensor) -> bool:
        """A copy of a transposed product is the product of the transposes, the other way round."""
        product = self._untouched.get(storage_of(x))
        if not (product and x.ndim == 3 and out.is_contiguous() and len(product.left.shape) == 3):
            return False
        if View.of(x.mT) != product.target:
            return False
        place, count = self.statements.index(product), len(self.statements)
        left, right = self._factors[product]
        self.multiply(right.mT, left.mT, out)
        # Beside the first, since the factors may have changed. That one is dropped if unread.
        self.statements[place:] = self.statements[count:] + self.statements[place:count]
        return True


def _moves_by_one_rate(out: Tensor, start: Tensor, _: Tensor, rate: Any) -> bool:
    """As a target network does, whose rate may be 0 at most updates."""
    is_scalar = isinstance(rate, Tensor) and not rate.ndim and rate.dtype == torch.float32
    return is_scalar and View.of(out) == View.of(start)


def _mixes_dtypes_in_place(call: Call) -> bool:
    """ATen then computes in the operands' common dtype, and the rules would in the result's."""
    return bool(call.written) and len({x.dtype for x in tensors_in(call.args)} - {torch.bool}) > 1


def _bound(rule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A rule's signature says which of an operator's options it covers."""
    try:
        inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        raise NoRule from None
    return rule(*args, **kwargs)
