"""The rules for ATen's reductions, indexing and products, joined with all the others."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from drl.engine.convolutions import Convolutions
from drl.engine.expressions import Assignment, Value, View, load, where
from drl.engine.lowering import NoRule
from drl.engine.norms import Norms
from drl.engine.trace import storage_of


class Rules(Convolutions, Norms):
    def aten_sum(
        self, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> None:
        self._store_reduced(out, self.reduce("sum", load(x).to(out.dtype), x, dim))

    def aten_mean(
        self, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> None:
        total = self.reduce("sum", load(x).to(out.dtype), x, dim)
        self._store_reduced(out, total, x.numel() // out.numel())

    def aten_linalg_vector_norm(self, out: Tensor, x: Tensor, order: float = 2) -> None:
        if order != 2:
            raise NoRule
        total = self._total(x, lambda entry: entry * entry)
        self.assign(out.view(total.operands[0].shape), total.apply("sqrt"))

    def aten_amax(self, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False) -> None:
        self._store_reduced(out, self.reduce("max", load(x), x, dim))

    def aten_amin(self, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False) -> None:
        self._store_reduced(out, self.reduce("min", load(x), x, dim))

    def aten_argmax(self, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False) -> None:
        if dim is None:
            raise NoRule
        self._store_reduced(out, self.reduce("argmax", load(x), x, dim))

    def _shifted(self, x: Tensor, dim: int) -> tuple[Value, Value]:
        shifted = load(x) - self.reduce("max", load(x), x, dim)
        return shifted, self.reduce("sum", shifted.apply("exp"), x, dim)

    def aten_softmax(self, out: Tensor, x: Tensor, dim: int, half_to_float: bool) -> None:
        shifted, total = self._shifted(x, dim)
        self.assign(out, shifted.apply("exp") / total)

    def aten_log_softmax(self, out: Tensor, x: Tensor, dim: int, half_to_float: bool) -> None:
        shifted, total = self._shifted(x, dim)
        log_total = self.assign(self.temporary(total.operands[0].shape), total.apply("log"))
        self.assign(out, shifted - load(log_total))

    def aten_softmax_backward_data(
        self, out: Tensor, gradient: Tensor, y: Tensor, dim: int, dtype: Any
    ) -> None:
        total = self.reduce("sum", load(gradient) * load(y), y, dim)
        self.assign(out, load(y) * (load(gradient) - total))

    def aten_log_softmax_backward_data(
        self, out: Tensor, gradient: Tensor, y: Tensor, dim: int, dtype: Any
    ) -> None:
        total = self.reduce("sum", load(gradient), y, dim)
        self.assign(out, load(gradient) - load(y).apply("exp") * total)

    def aten_pow(self, out: Tensor, base: Any, exponent: Any) -> None:
        if isinstance(exponent, Tensor) or exponent not in (1, 2, 3):
            raise NoRule
        x = self.value(base, out.dtype)
        self.assign(out, x if exponent == 1 else x * x if exponent == 2 else x * x * x)

    def aten_where(self, out: Tensor, condition: Tensor, a: Any, b: Any) -> None:
        choices = (self.value(x, out.dtype) for x in (a, b))
        self.assign(out, where(self.value(condition, torch.bool), *choices))

    def aten_masked_fill(self, out: Tensor, x: Tensor, mask: Tensor, fill: Any) -> None:
        self.aten_where(out, mask, fill, x)

    def aten_arange(self, out: Tensor, *_: Any, **__: Any) -> None:
        self.constants.append(out.clone())
        self.assign(out, load(self.constants[-1]))

    def aten_cat(self, out: Tensor, parts: Sequence[Tensor], dim: int = 0) -> None:
        pieces = out.split([part.shape[dim] for part in parts], dim)
        for piece, part in zip(pieces, parts, strict=True):
            if not self._redirected(part, piece):
                self.assign(piece, load(part))

    def _redirected(self, part: Tensor, piece: Tensor) -> bool:
        """Let the product that made `part` write to `piece`, as in joining layers' gradients.

        `part` is then copied from there, which is dropped later unless something reads it.
        """
        product = self._untouched.pop(storage_of(part), None)
        dense = part.is_contiguous() and piece.is_contiguous() and part.dtype == piece.dtype
        if not (product and dense and part.numel() == math.prod(product.target.shape)):
            return False
        product.target = product.target._replace(
            storage=storage_of(piece), address=piece.data_ptr()
        )
        back = Assignment(tuple(part.shape), View.of(part), load(piece))
        self.statements.insert(self.statements.index(product) + 1, back)
        return True

    def aten_stack(self, out: Tensor, parts: Sequence[Tensor], dim: int = 0) -> None:
        self.aten_cat(out, [part.unsqueeze(dim) for part in parts], dim)

    def aten_select_backward(self, out: Tensor, gradient: Tensor, _: Any, *place: int) -> None:
        self.assign(out, self.value(0, out.dtype))
        self.assign(out.select(*place), load(gradient))

    def aten_slice_backward(self, out: Tensor, gradient: Tensor, _: Any, *place: int) -> None:
        self.assign(out, self.value(0, out.dtype))
        self.assign(torch.ops.aten.slice(out, *place), load(gradient))

    def _fetch(
        self,
        out: Tensor,
        x: Tensor,
        strides: Sequence[int],
        indices: dict[int, Tensor],
        wraps: bool,
    ) -> None:
        """Entries of `x`: `strides` follow the axes of `out`, and `indices` choose along others."""
        axes = [(x.shape[axis], x.stride(axis)) for axis in indices]
        start = View.of(x)._replace(shape=tuple(out.shape), strides=tuple(strides))
        chosen = (self.value(index, torch.int64) for index in indices.values())
        self.assign(out, Value("fetch", x.dtype, View.of(x), start, axes, wraps, *chosen))

    def aten_index(self, out: Tensor, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        first, stop = min(given), max(given) + 1
        if stop - first != len(given):
            raise NoRule
        spanned = out.ndim - (x.ndim - len(given))
        strides = *x.stride()[:first], *[0] * spanned, *x.stride()[stop:]
        after = (..., *[None] * (x.ndim - stop))
        self._fetch(out, x, strides, {axis: index[after] for axis, index in given.items()}, True)

    def aten_gather(self, out: Tensor, x: Tensor, dim: int, index: Tensor) -> None:
        if not x.ndim or not index.ndim:
            raise NoRule
        strides = [0 if axis == dim % x.ndim else stride for axis, stride in enumerate(x.stride())]
        self._fetch(out, x, strides, {dim: index}, False)

    def aten_bmm(self, out: Tensor, left: Tensor, right: Tensor) -> None:
        if left.shape[2] == 1:
            self.assign(out, load(left) * load(right))
        else:
            self.multiply(left, right, out)

    def aten_baddbmm(self, out: Tensor, bias: Tensor, left: Tensor, right: Tensor) -> None:
        self.assign(out, load(self.multiply(left, right)) + load(bias))

    def aten_mm(self, out: Tensor, left: Tensor, right: Tensor) -> None:
        self.aten_bmm(out[None], left[None], right[None])

    def aten_addmm(self, out: Tensor, bias: Tensor, left: Tensor, right: Tensor) -> None:
        self.aten_baddbmm(out[None], bias, left[None], right[None])
