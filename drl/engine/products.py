"""A matrix product as a kernel, after Goto and van de Geijn (2008).

A strip of the right matrix's columns is copied to where it lies densely in the cache. A tile of
sums then stays in registers while a few rows of the left matrix pass over that strip. Each sum
runs in the order of k, so tiling and threads change no result.
"""

import copy
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from drl.engine.expressions import Product, View
from drl.engine.kernel import Kernel, Machine, Operand

_BLOCK_FLOATS = 2**16  # Of the left matrix, to stay in the second cache from strip to strip.
SCRATCH_BYTES = 2**19
"""What each thread needs at the address that stands for the operand None."""
_SET_BITS = np.array(
    [[*(i for i in range(8) if n >> i & 1), *[0] * 8][:8] for n in range(256)], "B"
)
"""For each byte, the places of its ones."""


def product_kernel(product: Product, machine: Machine, parts: int) -> Kernel:
    """Products that differ only in their addresses, as a sequence's do, are written out once."""
    views = [product.target, product.left, product.right, product.skipped]
    forms = [view and view._replace(storage=i, address=0) for i, view in enumerate(views)]
    kernel = copy.copy(_for_forms(machine, parts, product.row_axes, *forms))
    kernel.operands = [views[x.storage] if isinstance(x, View) else x for x in kernel.operands]
    return kernel


@functools.lru_cache(16)
def _for_forms(
    machine: Machine, parts: int, axes: int, target: View, left: View, right: View, skipped: Any
) -> Kernel:
    kind = SparseProductKernel if skipped else ProductKernel
    return kind(Product(target, left, right, axes, skipped), machine, parts)


class ProductKernel(Kernel):
    def __init__(self, product: Product, machine: Machine, parts: int) -> None:
        super().__init__()
        self._product, self._lanes = product, machine.lanes
        self.shared = shared = parts > 1
        left, split = product.left, 1 + product.row_axes
        stack, rows, columns = product.target.shape
        self._row_offsets = self._offsets(left.shape[1:split], left.strides[1:split])
        self._inner_offsets = self._offsets(left.shape[split:], left.strides[split:])
        self._strip = self.offset(self.pointer(None), "i8", ("%part", SCRATCH_BYTES))
        block, height, width, depth = self._sizes(machine)
        # Threads take whole matrices if there are enough, else the longer side.
        by = "stack" if stack >= parts else "rows" if 2 * rows >= columns else "columns"
        block = min(block, -(-rows // parts)) if by == "rows" else block
        bases = [(self.pointer(view), view) for view in (product.target, left, product.right)]

        def matrix(index: Operand, _: int) -> None:
            self._target, self._left, self._right = (
                self.offset(base, "float", (index, view.strides[0])) for base, view in bases
            )
            self.in_pieces(rows, block, row_block, shared and by == "rows")

        def row_block(top: Operand, count: int) -> None:
            def stretch(k: Operand, length: int) -> None:
                def strip(column: Operand, used: int) -> None:
                    self._copy_strip(column, used, k, length)
                    self.in_pieces(
                        count,
                        height,
                        lambda row, tall: self._tile(top, row, tall, column, used, k, length),
                    )

                self._prepare_left(top, count, k, length)
                self.in_pieces(columns, width, strip, shared and by == "columns")

            self.in_pieces(product.right.shape[1], depth, stretch)

        self.in_pieces(stack, 1, matrix, shared and by == "stack")
        self.finish()

    def _sizes(self, machine: Machine) -> tuple[int, int, int, int]:
        """Rows in a block and in a tile, and the width and depth of a strip."""
        _, inner, columns = self._product.right.shape
        vectors = min(-(-columns // self._lanes), machine.registers // 8)
        height = min(8, (machine.registers - vectors - 1) // vectors)
        depth = min(inner, 4096 // (vectors * self._lanes))  # Half of a first-level cache.
        return _BLOCK_FLOATS // depth // height * height, height, vectors * self._lanes, depth

    def _prepare_left(self, top: Operand, count: int, k: Operand, length: int) -> None:
        pass

    def _offsets(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> Operand:
        """The stride of one axis or, for several, a table of where each entry lies."""
        if len(shape) == 1:
            return strides[0]
        return self.pointer(np.tensordot(strides, np.indices(shape, np.int64), 1).ravel())

    def _along(self, pointer: str, offsets: Operand, index: Operand) -> str:
        if isinstance(offsets, int):
            return self.offset(pointer, "float", (index, offsets))
        found = self.let(f"load i64, ptr {self.offset(offsets, 'i64', (index, 1))}")
        return self.offset(pointer, "float", (found, 1))

    def _pieces(self, used: int) -> list[tuple[int, int]]:
        """The start and the filled lanes of each vector across a strip."""
        return [(at, min(self._lanes, used - at)) for at in range(0, used, self._lanes)]

    def _padded(self, vector: str, filled: int) -> str:
        if filled == self._lanes:
            return vector
        lanes = [min(lane, filled) for lane in range(self._lanes)]
        return self.shuffle(f"<{filled} x float>", vector, "zeroinitializer", lanes)

    def _copy_strip(self, column: Operand, used: int, k: Operand, length: int) -> None:
        _, down, across = self._product.right.strides
        source = self.offset(self._right, "float", (k, down), (column, across))
        pieces = self._pieces(used)

        def copy(row: Operand, count: int) -> None:
            start = self.offset(source, "float", (row, down))
            place = self.offset(self._strip, "float", (row, len(pieces) * self._lanes))
            for at, filled in pieces:
                corner = self.offset(start, "float", (at, across))
                for i, vector in enumerate(self._read_rows(corner, down, across, count, filled)):
                    entry = self.offset(place, "float", (i * len(pieces) * self._lanes + at, 1))
                    self.write(vector, entry, "float", self._lanes, 1)

        self.in_pieces(length, 4 if down == 1 and across != 1 else 1, copy)

    def _read_rows(self, corner: str, down: int, across: int, count: int, filled: int) -> list[str]:
        """A vector of each of `count` rows. Four rows must have a stride of 1 between them."""
        if count == 4:
            return self._transposed(corner, across, filled)
        starts = [self.offset(corner, "float", (i, down)) for i in range(count)]
        return [self._padded(self.read(p, "float", filled, across), filled) for p in starts]

    def _transposed(self, corner: str, across: int, filled: int) -> list[str]:
        """Four rows of a strip whose columns are dense, as a layer's weights are.

        The shuffles stay within groups of four lanes, where every CPU does them quickly.
        """
        lanes, kind = self._lanes, f"<{self._lanes} x float>"
        columns = [
            self.read(self.offset(corner, "float", (i, across)), "float", 4, 1)
            if i < filled
            else "zeroinitializer"
            for i in range(lanes)
        ]
        joined = []
        for first in range(4):
            parts, size = columns[first::4], 4
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [
                    self.shuffle(f"<{size} x float>", *pair, range(2 * size)) for pair in pairs
                ]
                size *= 2
            joined += parts

        def interleave(a: str, b: str, half: int) -> str:
            order = [
                g + half + i // 2 + i % 2 * lanes for g in range(0, lanes, 4) for i in range(4)
            ]
            return self.shuffle(kind, a, b, order)

        for _ in range(2):
            joined = [interleave(joined[i], joined[i + 2], half) for i in (0, 1) for half in (0, 2)]
        return joined

    def _tile(
        self,
        top: Operand,
        row: Operand,
        tall: int,
        column: Operand,
        used: int,
        k: Operand,
        length: int,
    ) -> None:
        _, down, across = self._product.target.strides
        lanes, pieces = self._lanes, self._pieces(used)
        kind = f"<{lanes} x float>"
        corner = self.offset(self._target, "float", (top, down), (row, down), (column, across))
        places = [
            (self.offset(corner, "float", (i * down + at * across, 1)), filled)
            for i in range(tall)
            for at, filled in pieces
        ]
        sums = ["zeroinitializer"] * len(places)
        if k != 0:  # The sums go on from the stretch before.
            first = self.let(f"icmp eq i64 {k}, 0")
            earlier = [self._padded(self.read(p, "float", n, across), n) for p, n in places]
            sums = [self.let(f"select i1 {first}, {kind} {sums[0]}, {kind} {x}") for x in earlier]
        results = self._sum(top, row, tall, k, length, [(kind, total) for total in sums])
        for (place, filled), total in zip(places, results, strict=True):
            self.write(
                self.shuffle(kind, total, "poison", range(filled)), place, "float", filled, across
            )

    def _rows(self, top: Operand, row: Operand, tall: int) -> list[str]:
        first = self.let(f"add i64 {top}, {row}")
        numbers = [self.let(f"add i64 {first}, {i}") for i in range(tall)]
        return [self._along(self._left, self._row_offsets, number) for number in numbers]

    def _add_products(
        self, lefts: Iterable[str], j: Operand, totals: Sequence[str], vectors: int
    ) -> list[str]:
        """To each row of totals: the float at one of `lefts` times row `j` of the strip."""
        lanes, kind, before = self._lanes, f"<{self._lanes} x float>", iter(totals)
        line = self.offset(self._strip, "float", (j, vectors * lanes))
        rights = [
            self.read(self.offset(line, "float", (i, lanes)), "float", lanes, 1)
            for i in range(vectors)
        ]
        factors = (self.read(pointer, "float", lanes, 0) for pointer in lefts)
        return [
            self.intrinsic("fmuladd", kind, kind, a, b, next(before))
            for a in factors
            for b in rights
        ]

    def _sum(
        self,
        top: Operand,
        row: Operand,
        tall: int,
        k: Operand,
        length: int,
        sums: list[tuple[str, str]],
    ) -> Sequence[str]:
        rows, unrolled = self._rows(top, row, tall), math.gcd(length, 2)

        def step(start: Operand, *totals: str) -> Sequence[str]:
            after: Sequence[str] = totals
            for ahead in range(unrolled):
                j = self.let(f"add i64 {start}, {ahead}")
                inner = self.let(f"add i64 {k}, {j}")
                lefts = [self._along(pointer, self._inner_offsets, inner) for pointer in rows]
                after = self._add_products(lefts, j, after, len(sums) // tall)
            return after

        return self.repeat(0, length, unrolled, step, sums)


class SparseProductKernel(ProductKernel):
    """For a left matrix of which a ReLU has made half or more zero.

    Where each row has others is listed first, and a tile is one row high. The result is the same.
    """

    _BLOCK, _DEPTH = 256, 128
    _LIST_BYTES = 8 + _DEPTH + 8
    _LISTS, _ROWS = 2**16, 2**17
    """Where in the scratch, after the strip, these begin."""

    def _sizes(self, machine: Machine) -> tuple[int, int, int, int]:
        width = 8 * self._lanes
        return self._BLOCK, 1, width, min(self._DEPTH, 6144 // width)

    def _list(self, row: Operand) -> str:
        """The count, then a byte for each position along k."""
        return self.offset(self._strip, "i8", (row, self._LIST_BYTES), (self._LISTS, 1))

    def _dense_row(self, top: Operand, row: Operand, k: Operand) -> str:
        """This stretch of a row of the left matrix, or its copy if its entries lie apart."""
        if self._product.left.strides[2] == 1:
            return self.offset(self._rows(top, row, 1)[0], "float", (k, 1))
        return self.offset(self._strip, "float", (row, self._DEPTH + 16), (self._ROWS // 4, 1))

    def _copy_rows(self, top: Operand, count: int, k: Operand, length: int) -> None:
        _, down, across = self._product.left.strides

        def stretch(j: Operand, filled: int) -> None:
            def copy(row: Operand, tall: int) -> None:
                terms = (top, down), (row, down), (k, across), (j, across)
                corner = self.offset(self._left, "float", *terms)
                for i, vector in enumerate(self._read_rows(corner, down, across, tall, filled)):
                    place = self._dense_row(top, self.let(f"add i64 {row}, {i}"), k)
                    self.write(vector, self.offset(place, "float", (j, 1)), "float", self._lanes, 1)

            self.in_pieces(count, 4 if down == 1 else 1, copy)

        self.in_pieces(length, self._lanes, stretch)

    def _prepare_left(self, top: Operand, count: int, k: Operand, length: int) -> None:
        skipped, table = self.pointer(self._product.skipped), self.pointer(_SET_BITS)
        self.declarations.add("declare i64 @llvm.ctpop.i64(i64)")
        if self._product.left.strides[2] != 1:
            self._copy_rows(top, count, k, length)

        def list_row(row: Operand) -> None:
            source, start, so_far = self._dense_row(top, row, k), self._list(row), "0"
            for j in range(0, length, 8):
                width = min(8, length - j)
                values = self.read(self.offset(source, "float", (j, 1)), "float", width, 1)
                zeros = self.read(skipped, "float", width, 0)
                flags = self.let(f"fcmp une <{width} x float> {values}, {zeros}")
                bits = self.let(f"bitcast <{width} x i1> {flags} to i{width}")
                bits = self.let(f"zext i{width} {bits} to i64")
                # Eight are written in any case and the right number counted, which needs no branch.
                places = self.let(f"load i64, ptr {self.offset(table, 'i64', (bits, 1))}")
                places = self.let(f"add i64 {places}, {j * 0x0101010101010101}")
                end = self.offset(start, "i8", (so_far, 1), (8, 1))
                self.do(f"store i64 {places}, ptr {end}, align 1")
                found = self.let(f"call i64 @llvm.ctpop.i64(i64 {bits})")
                so_far = self.let(f"add i64 {so_far}, {found}")
            self.do(f"store i64 {so_far}, ptr {start}")

        self.repeat(0, count, 1, list_row)

    def _sum(
        self,
        top: Operand,
        row: Operand,
        tall: int,
        k: Operand,
        length: int,
        sums: list[tuple[str, str]],
    ) -> Sequence[str]:
        source, start = self._dense_row(top, row, k), self._list(row)
        count = self.let(f"load i64, ptr {start}")

        def step(i: Operand, *totals: str) -> Sequence[str]:
            place = self.let(f"load i8, ptr {self.offset(start, 'i8', (i, 1), (8, 1))}")
            j = self.let(f"zext i8 {place} to i64")
            return self._add_products([self.offset(source, "float", (j, 1))], j, totals, len(sums))

        # A loop runs at least once. An empty list still names an entry, whose zero adds nothing.
        return self.repeat(0, count, 1, step, sums)
