"""A matrix product as a kernel, after Goto and van de Geijn (2008).

A strip of the right matrix's columns is copied to where it lies densely in the cache. A tile of
sums then stays in registers while a few rows of the left matrix pass over that strip. Each sum
runs in the order of k, so tiling and threads change no result.
"""

import math

import numpy as np

from drl.engine.expressions import Product
from drl.engine.kernel import Kernel, Machine, Operand

_STRIP_FLOATS = 4096  # Half of a first-level cache.
_BLOCK_FLOATS = 2**16  # Of the left matrix, to stay in the second level from strip to strip.


class ProductKernel(Kernel):
    def __init__(self, product: Product, machine: Machine, shared: bool) -> None:
        super().__init__()
        self._product, self._lanes = product, machine.lanes
        left, split = product.left, 1 + product.row_axes
        stack, rows, columns = product.target.shape
        inner = product.right.shape[1]
        self._row_offsets = self._offsets(left.shape[1:split], left.strides[1:split])
        self._inner_offsets = self._offsets(left.shape[split:], left.strides[split:])
        vectors = min(-(-columns // self._lanes), machine.registers // 8)
        width = vectors * self._lanes
        height = min(8, (machine.registers - vectors - 1) // vectors)
        depth = min(inner, _STRIP_FLOATS // width)
        block = max(height, _BLOCK_FLOATS // depth // height * height)
        self._strip = self.once(f"alloca [{depth * width} x float], align 64")
        # Threads take whole matrices if there are several, else the longer side.
        by = (
            "" if not shared else "stack" if stack > 1 else "rows" if rows >= columns else "columns"
        )
        if by == "rows":
            block = min(block, -(-rows // 2))
        self.shared = shared
        bases = [(self.pointer(view), view) for view in (product.target, left, product.right)]

        def matrix(index: Operand, _: int) -> None:
            self._target, self._left, self._right = (
                self.offset(base, "float", (index, view.strides[0])) for base, view in bases
            )
            self.in_pieces(rows, block, row_block, by == "rows")

        def row_block(top: Operand, count: int) -> None:
            def stretch(k: Operand, length: int) -> None:
                def strip(column: Operand, used: int) -> None:
                    def tile(row: Operand, tall: int) -> None:
                        self._tile(self.let(f"add i64 {top}, {row}"), tall, column, used, k, length)

                    self._copy_strip(column, used, k, length)
                    self.in_pieces(count, height, tile)

                self.in_pieces(columns, width, strip, by == "columns")

            self.in_pieces(inner, depth, stretch)

        self.in_pieces(stack, 1, matrix, by == "stack")
        self.finish()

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
        self, row: str, tall: int, column: Operand, used: int, k: Operand, length: int
    ) -> None:
        _, down, across = self._product.target.strides
        lanes, pieces = self._lanes, self._pieces(used)
        kind = f"<{lanes} x float>"
        corner = self.offset(self._target, "float", (row, down), (column, across))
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
        rows = [
            self._along(self._left, self._row_offsets, self.let(f"add i64 {row}, {i}"))
            for i in range(tall)
        ]
        unrolled = math.gcd(length, 2)

        def step(start: Operand, *totals: str) -> tuple[str, ...]:
            for ahead in range(unrolled):
                j = self.let(f"add i64 {start}, {ahead}")
                line = self.offset(self._strip, "float", (j, len(pieces) * lanes))
                rights = [
                    self.read(self.offset(line, "float", (at, 1)), "float", lanes, 1)
                    for at, _ in pieces
                ]
                inner, before, after = self.let(f"add i64 {k}, {j}"), iter(totals), []
                for pointer in rows:
                    left = self.read(
                        self._along(pointer, self._inner_offsets, inner), "float", lanes, 0
                    )
                    after += [
                        self.intrinsic("fmuladd", kind, kind, left, x, next(before)) for x in rights
                    ]
                totals = tuple(after)
            return totals

        results = self.repeat(0, length, unrolled, step, [(kind, total) for total in sums])
        for (place, filled), total in zip(places, results, strict=True):
            self.write(
                self.shuffle(kind, total, "poison", range(filled)), place, "float", filled, across
            )
