"""A loop of assignments as a kernel. One axis runs along the lanes of a vector."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from drl.engine.elementary import FUNCTIONS
from drl.engine.expressions import Assignment, Loop, Value, View, maximum, minimum, where
from drl.engine.kernel import Kernel, Machine, Operand

_SCALARS = {torch.float32: "float", torch.float64: "double", torch.bool: "i1"}
_SCALARS |= {torch.int64: "i64", torch.int32: "i32", torch.uint8: "i8"}
_FLOAT_TESTS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": Value.__add__,
    "max": maximum,
    "min": minimum,
}


class LoopKernel(Kernel):
    def __init__(self, loop: Loop, machine: Machine, shared: bool) -> None:
        super().__init__()
        self._loop, self._lanes = loop, machine.lanes
        self._pointers: dict[View, str] = {}
        self._failed = self.once("alloca i64")
        self.do(f"store i64 0, ptr {self._failed}")
        first = loop.assignments[0]
        self._sizes, self._strides = _axes(loop)
        self._index: list[Operand] = [0] * len(self._sizes)
        self._target = first.target.over(first.shape)
        every = range(len(self._sizes))
        reduced = [a for a in every if first.reduction and not self._strides[self._target][a]]
        kept = [axis for axis in every if axis not in reduced]
        # Adding across a vector's lanes is slow, so that is left for long rows.
        along_row = first.reduction != "argmax" and self._sizes[-1] >= self._lanes
        self._axis = every[-1] if along_row or not kept else kept[-1]
        self._width = 1
        self._size = self._lanes if first.reduction != "argmax" or kept else 1
        if first.reduction and along_row and self._sizes[-1] >= 4 * self._lanes:
            self._size *= 4  # Independent sums hide the latency of each addition.
        self.shared = shared and bool(kept)
        body = functools.partial(self._reduce, first, reduced) if reduced else self._assign
        with self._unless_zero(first.unless_zero) if first.unless_zero else nullcontext():
            self._nest(kept, body, self.shared)
        self.finish(self.let(f"load i64, ptr {self._failed}"))

    def _unless_zero(self, scalar: View) -> AbstractContextManager[None]:
        value = self.let(f"load float, ptr {self.pointer(scalar)}")
        return self.when(self.let(f"fcmp une float {value}, 0.0"))

    def _nest(self, axes: Sequence[int], body: Callable[[], None], shared: bool = False) -> None:
        if not axes:
            return body()

        def visit(start: Operand, length: int) -> None:
            self._index[axes[0]] = start
            self._width = length if axes[0] == self._axis else self._width
            self._nest(axes[1:], body)

        step = self._size if axes[0] == self._axis else 1
        self.in_pieces(self._sizes[axes[0]], step, visit, shared)

    def _assign(self) -> None:
        known: dict[View, str] = {}
        for assignment in self._loop.assignments:
            target = assignment.target.over(assignment.shape)
            known[target] = self._evaluate(assignment.value, assignment.shape, known, {})
            if target not in self._loop.unneeded:
                self._store(target, known[target])

    def _reduce(self, assignment: Assignment, axes: Sequence[int]) -> None:
        kind, dtype = str(assignment.reduction), assignment.value.dtype
        across = self._axis in axes
        width = min(self._size, self._sizes[self._axis]) if across else self._width
        neutral = Value("literal", dtype, _neutral(kind, dtype))

        def compute(value: Value) -> str:
            return self._evaluate(value, assignment.shape, {}, {})

        def fold(*totals: str) -> list[str]:
            entry, length = compute(assignment.value), self._width
            if length < width:  # The end of a row, padded with what changes no total.
                padding = [*range(length), *[length] * (width - length)]
                entry = self.shuffle(self._type(dtype), entry, compute(neutral), padding)
            self._width = width
            best, new = Value("ready", dtype, totals[0]), Value("ready", dtype, entry)
            if kind != "argmax":
                return [compute(_COMBINE[kind](best, new))]
            place, here = (Value("ready", torch.int64, total) for total in totals[1:])
            better = (new > best) | (new.differs(new) & best.equals(best))
            return [*map(compute, (where(better, new, best), where(better, here, place), here + 1))]

        def sweep(axes: Sequence[int], *totals: str) -> Sequence[str]:
            if not axes:
                return fold(*totals)
            axis, size = axes[0], self._sizes[axes[0]]
            step = width if axis == self._axis else 1

            def visit(length: int, start: Operand, *totals: str) -> Sequence[str]:
                self._index[axis] = start
                self._width = length if axis == self._axis else self._width
                return sweep(axes[1:], *totals)

            whole, carried = size - size % step, list(zip(types, totals, strict=True))
            found = self.repeat(0, whole, step, lambda *values: visit(step, *values), carried)
            return visit(size - whole, whole, *found) if whole < size else found

        self._width = width
        starts = [neutral, *[Value("literal", torch.int64, 0)] * 2 * (kind == "argmax")]
        types = [self._type(start.dtype) for start in starts]
        total = sweep(axes, *map(compute, starts))[kind == "argmax"]
        while across and self._width > 1:
            wide, half, count = self._type(dtype), -(-self._width // 2), self._width
            halves = range(half), [min(i, count) for i in range(half, 2 * half)]
            sides = [self.shuffle(wide, total, compute(neutral), lanes) for lanes in halves]
            self._width = half
            total = compute(_COMBINE[kind](*(Value("ready", dtype, side) for side in sides)))
        self._store(self._target, total)

    def _type(self, dtype: torch.dtype) -> str:
        return f"<{self._width} x {_SCALARS[dtype]}>"

    def _address(self, view: View) -> tuple[str, str, int]:
        """The current entry, its type in memory, and the stride between lanes."""
        if view not in self._pointers:
            self._pointers[view] = self.pointer(view)
        scalar, strides = _SCALARS[view.dtype].replace("i1", "i8"), self._strides[view]
        terms = zip(self._index, strides, strict=True)
        return self.offset(self._pointers[view], scalar, *terms), scalar, strides[self._axis]

    def _store(self, view: View, vector: str) -> None:
        if view.dtype == torch.bool:
            vector = self.let(
                f"zext {self._type(view.dtype)} {vector} to {self._type(torch.uint8)}"
            )
        pointer, scalar, stride = self._address(view)
        self.write(vector, pointer, scalar, self._width, stride)

    def _evaluate(
        self, value: Value, shape: tuple[int, ...], known: dict[View, str], done: dict[Value, str]
    ) -> str:
        """`known` holds the entries that this pass has already loaded or assigned."""
        if value in done:
            return done[value]
        kind, dtype = value.kind, value.dtype
        if kind == "ready":
            return str(value.operands[0])
        if kind == "literal":
            return f"splat ({_SCALARS[dtype]} {_literal(value.operands[0], dtype)})"
        if kind == "load":
            if (view := value.operands[0].over(shape)) not in known:
                pointer, scalar, stride = self._address(view)
                known[view] = self._loaded(self.read(pointer, scalar, self._width, stride), dtype)
            return known[view]
        operands = [x for x in value.operands if isinstance(x, Value)]
        names = [self._evaluate(x, shape, known, done) for x in operands]
        if kind in FUNCTIONS:
            expanded = FUNCTIONS[kind](Value("ready", dtype, names[0]))
            done[value] = self._evaluate(expanded, shape, known, done)
        elif kind == "fetch":
            done[value] = self._loaded(self._fetch(value, shape, names), dtype)
        else:
            done[value] = self._operate(kind, dtype, operands[-1].dtype, names)
        return done[value]

    def _loaded(self, vector: str, dtype: torch.dtype) -> str:
        if dtype != torch.bool:
            return vector
        return self.let(f"icmp ne {self._type(torch.uint8)} {vector}, zeroinitializer")

    def _operate(self, kind: str, result: torch.dtype, dtype: torch.dtype, names: list[str]) -> str:
        vector, listed, real = self._type(dtype), ", ".join(names), dtype.is_floating_point
        if kind == "select":
            mask, a, b = names
            return self.let(f"select {self._type(torch.bool)} {mask}, {vector} {a}, {vector} {b}")
        if kind == "reinterpret":
            return self.let(f"bitcast {vector} {listed} to {self._type(result)}")
        if kind == "convert":
            return self._convert(listed, dtype, result)
        if kind in _FLOAT_TESTS:
            sign = "" if kind in ("eq", "ne") else "s" if dtype.is_signed else "u"
            test = f"fcmp {_FLOAT_TESTS[kind]}" if real else f"icmp {sign}{kind}"
            return self.let(f"{test} {vector} {listed}")
        if kind in ("sqrt", "fabs", "fmuladd"):
            return self.intrinsic(kind, vector, vector, *names)
        kind = "or" if (kind, dtype) == ("add", torch.bool) else kind
        return self.let(f"{'f' * real}{kind} {vector} {listed}")

    def _convert(self, name: str, source: torch.dtype, result: torch.dtype) -> str:
        wider = result.itemsize > source.itemsize or source == torch.bool
        if source.is_floating_point and result == torch.uint8:
            return self._convert(self._convert(name, source, torch.int64), torch.int64, result)
        if source.is_floating_point:
            how = ("fpext" if wider else "fptrunc") if result.is_floating_point else "fptosi"
        elif result.is_floating_point:
            how = "sitofp" if source.is_signed else "uitofp"
        else:
            how = ("sext" if source.is_signed else "zext") if wider else "trunc"
        name = self.let(f"{how} {self._type(source)} {name} to {self._type(result)}")
        # A float beyond the integers has no defined result, which must not taint an index check.
        return self.let(f"freeze {self._type(result)} {name}") if how == "fptosi" else name

    def _fetch(self, value: Value, shape: tuple[int, ...], indices: list[str]) -> str:
        _, start, axes, wraps, *chosen = value.operands
        pointer, scalar, stride = self._address(start.over(shape))
        views = [part.operands[0] for x in chosen for part in x.walk() if part.kind == "load"]
        varies = any(self._strides[view.over(shape)][self._axis] for view in views)
        pointers = []
        for lane in range(self._width if varies else 1):
            terms: list[tuple[Operand, int]] = [(lane, stride)]
            for vector, (size, axis_stride) in zip(indices, axes, strict=True):
                index = self.let(f"extractelement {self._type(torch.int64)} {vector}, i32 {lane}")
                terms.append((self._checked(index, size, wraps), axis_stride))
            pointers.append(self.offset(pointer, scalar, *terms))
        if varies:
            return self.gather(pointers, scalar)
        return self.read(pointers[0], scalar, self._width, stride)

    def _checked(self, index: str, size: int, wraps: bool) -> str:
        """An index out of range reads entry 0 instead, and makes the kernel fail."""
        if wraps:
            shift = self.let(f"and i64 {self.let(f'ashr i64 {index}, 63')}, {size}")
            index = self.let(f"add i64 {index}, {shift}")
        outside = self.let(f"icmp uge i64 {index}, {size}")
        before = self.let(f"load i64, ptr {self._failed}")
        self.do(
            f"store i64 {self.let(f'select i1 {outside}, i64 1, i64 {before}')}, ptr {self._failed}"
        )
        return self.let(f"select i1 {outside}, i64 0, i64 {index}")


def _axes(loop: Loop) -> tuple[list[int], dict[View, list[int]]]:
    """The loop's sizes and each view's strides, outermost first, merging axes where all allow."""
    views = []
    for assignment in loop.assignments:
        starts = [part.operands[1] for part in assignment.value.walk() if part.kind == "fetch"]
        found = [assignment.target, *assignment.views("load"), *starts]
        views += [view.over(assignment.shape) for view in found]
    # Writes follow memory's order. A reduction has few of them, so there the reads do.
    model = views[bool(loop.assignments[0].reduction)]
    sizes: list[int] = []
    columns: list[list[int]] = []
    for axis in sorted(
        range(len(model.shape)), key=lambda axis: -(model.strides[axis] or math.inf)
    ):
        size, column = model.shape[axis], [view.strides[axis] for view in views]
        if columns and columns[-1] == [stride * size for stride in column]:
            size *= sizes.pop()
            columns.pop()
        sizes.append(size)
        columns.append(column)
    columns = columns or [[0] * len(views)]
    return sizes or [1], {view: [column[i] for column in columns] for i, view in enumerate(views)}


def _neutral(reduction: str, dtype: torch.dtype) -> Any:
    if reduction == "sum" or dtype == torch.bool:
        return reduction == "min"
    if dtype.is_floating_point:
        return math.inf if reduction == "min" else -math.inf
    return torch.iinfo(dtype).max if reduction == "min" else torch.iinfo(dtype).min


def _literal(number: Any, dtype: torch.dtype) -> str:
    if not dtype.is_floating_point:
        return str(int(number))
    if dtype == torch.float32:
        (number,) = struct.unpack("f", struct.pack("f", number))
    return "0x" + struct.pack(">d", number).hex()
