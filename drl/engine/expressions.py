"""What a trace is lowered to: statements about views of memory, with fixed shapes and strides."""

import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from drl.engine.trace import storage_of

Sizes = tuple[int, ...]


class View(NamedTuple):
    storage: int
    address: int
    """As recorded. A program moves the storages that belong to one call elsewhere."""
    shape: Sizes
    strides: Sizes
    dtype: torch.dtype

    @classmethod
    def of(cls, x: Tensor) -> Self:
        strides = tuple(s if n > 1 else 0 for n, s in zip(x.shape, x.stride(), strict=True))
        return cls(storage_of(x), x.data_ptr(), tuple(x.shape), strides, x.dtype)

    @property
    def end(self) -> int:
        last = sum(map(operator.mul, self.shape, self.strides)) - sum(self.strides)
        return self.address + (last + 1) * self.dtype.itemsize

    def over(self, shape: Sizes) -> "View":
        """Broadcast to `shape`, without its axes of one entry."""
        return View(self.storage, self.address, *_broadcast(self.strides, shape), self.dtype)


@functools.lru_cache(4096)
def _broadcast(strides: Sizes, shape: Sizes) -> tuple[Sizes, Sizes]:
    strides = (0,) * (len(shape) - len(strides)) + strides
    kept = [axis for axis, size in enumerate(shape) if size > 1]
    return tuple(shape[axis] for axis in kept), tuple(strides[axis] for axis in kept)


def _operator(name: str, reflected: bool = False, compares: bool = False) -> Any:
    def method(self: "Value", other: Any) -> "Value":
        operands = (self, self.like(other))[:: -1 if reflected else 1]
        return Value(name, torch.bool if compares else self.dtype, *operands)

    return method


class Value:
    """One entry of a tensor, as an expression. Operands of one operator share a dtype."""

    def __init__(self, kind: str, dtype: torch.dtype, *operands: Any) -> None:
        self.kind, self.dtype, self.operands = kind, dtype, operands

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")
    __lt__, __gt__ = _operator("lt", compares=True), _operator("lt", True, compares=True)
    __le__, __ge__ = _operator("le", compares=True), _operator("le", True, compares=True)
    equals, differs = _operator("eq", compares=True), _operator("ne", compares=True)

    def __neg__(self) -> "Value":
        return self * -1

    def __invert__(self) -> "Value":
        return self ^ (True if self.dtype == torch.bool else -1)

    def like(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else Value("literal", self.dtype, other)

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        return self.differs(0) if dtype == torch.bool else Value("convert", dtype, self)

    def apply(self, function: str, *others: Any) -> "Value":
        """One of LLVM's intrinsics, or of the functions in `elementary.py`."""
        return Value(function, self.dtype, self, *map(self.like, others))

    def walk(self) -> Iterator["Value"]:
        yield self
        for operand in self.operands:
            if isinstance(operand, Value):
                yield from operand.walk()


def load(tensor: Tensor) -> Value:
    return Value("load", tensor.dtype, View.of(tensor))


def where(condition: Value, a: Any, b: Any) -> Value:
    model = a if isinstance(a, Value) else b
    return Value("select", model.dtype, condition, model.like(a), model.like(b))


def maximum(a: Value, b: Any) -> Value:
    """NaN wins, as in torch."""
    return where(a.differs(a), a, where(a > b, a, b))


def minimum(a: Value, b: Any) -> Value:
    return where(a.differs(a), a, where(a < b, a, b))


@dataclass(eq=False)
class Assignment:
    """`target = value` at each entry of `shape`, or a reduction along the axes `target` lacks."""

    shape: Sizes
    target: View
    value: Value
    reduction: str | None = None
    unless_zero: View | None = None
    """A scalar that `value` reads. While it is 0, `value` is `target`, and the work is skipped."""

    def views(self, kind: str) -> list[View]:
        return [value.operands[0] for value in self.value.walk() if value.kind == kind]


@dataclass(eq=False)
class Loop:
    """Assignments of one shape, done entry by entry in one pass."""

    assignments: list[Assignment]
    unneeded: frozenset[View] = frozenset()
    """Targets that nothing reads after this loop, which therefore stay in registers."""


@dataclass(eq=False)
class Product:
    """target[s, m, n] = the sum over k of left[s, m, k] * right[s, k, n].

    Several axes of `left` may stand for m, and the rest for k: that is how an image's patches
    take part without being copied.
    """

    target: View
    left: View
    right: View
    row_axes: int = 1
    skipped: View | None = None
    """If many entries of `left` are 0: a scalar 0, or NaN if `right` is not finite. The entries
    that equal it add nothing."""

    @property
    def work(self) -> int:
        return math.prod(self.target.shape) * self.right.shape[1]
