"""A matrix product as a kernel, after Goto and van de Geijn (2008).

A strip of the right matrix's columns is copied to where it lies densely in the cache. A tile of
sums then stays in registers while a few rows of the left matrix pass over that strip. Each sum
runs in the order of k, so tiling and threads change no result.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from drl.engine.expressions import Product
from drl.engine.kernel import Kernel, Machine, Operand

_BLOCK_FLOATS = 2**16  # Of the left matrix, to stay in the second cache from strip to strip.
SCRATCH_BYTES = 2**19
"""What each thread needs at the address that stands for the operand None."""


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
                if count == 4:
                    vectors = self._transposed(corner, across, filled)
                else:
                    starts = [self.offset(corner, "float", (i, down)) for i in range(count)]
                    vectors = [
                        self._padded(self.read(p, "float", filled, across), filled) for p in starts
                    ]
                for i, vector in enumerate(vectors):
                    entry = self.offset(place, "float", (i * len(pieces) * self._lanes + at, 1))
                    self.write(vector, entry, "float", self._lanes, 1)

        self.in_pieces(length, 4 if down == 1 and across != 1 else 1, copy)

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

    Each row's other entries are listed first, and a tile is one row high. The result is the same.
    """

    _BLOCK, _DEPTH, _STRIP_BYTES = 256, 128, 2**16

    def _sizes(self, machine: Machine) -> tuple[int, int, int, int]:
        width = 8 * self._lanes
        return self._BLOCK, 1, width, min(self._DEPTH, 6144 // width)

    def _list(self, row: Operand, below: int = 0) -> str:
        """The count, then pairs of a position along k and the float there."""
        size = 2 * self._DEPTH + 18
        return self.offset(
            self._strip, "i32", (row, size), (below * size + self._STRIP_BYTES // 4, 1)
        )

    def _prepare_left(self, top: Operand, count: int, k: Operand, length: int) -> None:
        skipped = self.let(f"load float, ptr {self.pointer(self._product.skipped)}")

        def gather_rows(row: Operand, tall: int) -> None:
            rows, lists = self._rows(top, row, tall), [self._list(row, i) for i in range(tall)]

            def note(j: Operand, *counts: str) -> list[str]:
                inner, position = self.let(f"add i64 {k}, {j}"), self.let(f"trunc i64 {j} to i32")
                after = []
                for pointer, start, so_far in zip(rows, lists, counts, strict=True):
                    value = self.let(
                        f"load float, ptr {self._along(pointer, self._inner_offsets, inner)}"
                    )
                    # Written in any case and then counted or not, which needs no branch.
                    pair = self.offset(start, "i32", (so_far, 2), (2, 1))
                    self.do(f"store i32 {position}, ptr {pair}")
                    self.do(f"store float {value}, ptr {self.offset(pair, 'i32', (1, 1))}")
                    counts_too = self.let(f"fcmp une float {value}, {skipped}")
                    after.append(
                        self.let(f"add i64 {so_far}, {self.let(f'zext i1 {counts_too} to i64')}")
                    )
                return after

            for start, total in zip(
                lists, self.repeat(0, length, 1, note, [("i64", "0")] * tall), strict=True
            ):
                self.do(f"store i64 {total}, ptr {start}, align 4")

        self.in_pieces(count, 8, gather_rows)

    def _sum(
        self,
        top: Operand,
        row: Operand,
        tall: int,
        k: Operand,
        length: int,
        sums: list[tuple[str, str]],
    ) -> Sequence[str]:
        start = self._list(row)
        count = self.let(f"load i64, ptr {start}, align 4")
        # A loop runs at least once. An empty list still holds a zero, which then adds nothing.

        def step(i: Operand, *totals: str) -> Sequence[str]:
            pair = self.offset(start, "i32", (i, 2), (2, 1))
            j = self.let(f"zext i32 {self.let(f'load i32, ptr {pair}')} to i64")
            return self._add_products([self.offset(pair, "i32", (1, 1))], j, totals, len(sums))

        return self.repeat(0, count, 1, step, sums)
