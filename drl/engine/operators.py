"""ATen's operators as assignments and products. A call that has no rule here stays an ATen call."""

import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from drl.engine.elementary import FUNCTIONS
from drl.engine.expressions import Assignment, Product, Value, View, load, where
from drl.engine.pointwise import COMPARISONS, FILLS, POINTWISE
from drl.engine.trace import Call, storage_of, tensors_in

Statement = Assignment | Product | Call
DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool)
_LARGE, _RUNS = 2**15, 16


class _NoRule(Exception):
    pass


class Lowering:
    """Each method named `aten_<operator>` is a rule. It takes the result, then the arguments."""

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
        tensors = tensors_in((call.args, call.kwargs, call.results))
        for tensor in call.written:
            self._untouched.pop(storage_of(tensor), None)
        try:
            if call.operator.namespace != "aten" or not all(
                x.dtype in DTYPES and x.numel() for x in tensors
            ):
                raise _NoRule
            if name != "copy" and _mixes_dtypes_in_place(call):
                raise _NoRule
            if name.startswith("_foreach_") and call.written:
                for i, target in enumerate(call.args[0]):
                    args = [a[i] if isinstance(a, list | tuple) else a for a in call.args]
                    self._lower(name.removeprefix("_foreach_"), target, args, call.kwargs)
            else:
                several = len(call.results) != 1
                self._lower(
                    name, call.results if several else call.results[0], call.args, call.kwargs
                )
        except _NoRule:
            self.statements[count:] = [call]
            self._untouched.clear()

    def _lower(self, name: str, out: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if name in POINTWISE:
            dtype = out.dtype
            if name.startswith("logical") and dtype != torch.bool:
                raise _NoRule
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
            raise _NoRule

    def value(self, operand: Any, dtype: torch.dtype) -> Value:
        """Numbers become data, so that kernels which differ only in one are built once."""
        if isinstance(operand, int | float):
            exact = torch.float64 if isinstance(operand, float) else torch.int64
            constant = torch.tensor(operand, dtype=exact, device="cpu").to(dtype)
            if not dtype.is_floating_point and constant.item() != operand:
                raise _NoRule
            self.constants.append(operand := constant)
        if not isinstance(operand, Tensor):
            raise _NoRule
        return load(operand).to(dtype)

    def temporary(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        self.temporaries.append(torch.empty(tuple(shape), dtype=dtype, device="cpu"))
        return self.temporaries[-1]

    def assign(self, out: Tensor, value: Value) -> Tensor:
        if any(part.kind in FUNCTIONS and part.dtype != torch.float32 for part in value.walk()):
            raise _NoRule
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
            raise _NoRule
        out = self.temporary(shape, torch.int64 if kind == "argmax" else value.dtype)
        if math.prod(shape) == like.numel():
            return load(self.assign(out, self.value(0, out.dtype) if kind == "argmax" else value))
        self.statements.append(Assignment(tuple(like.shape), View.of(out), value, kind))
        return load(out)

    def _store_reduced(self, out: Tensor, reduced: Value, divisor: int = 1) -> None:
        kept_axes = out.view(reduced.operands[0].shape)
        self.assign(kept_axes, reduced if divisor == 1 else reduced / divisor)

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
            raise _NoRule
        total = self._total(x, lambda entry: entry * entry)
        self.assign(out.view(total.operands[0].shape), total.apply("sqrt"))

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

    def aten_amax(self, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False) -> None:
        self._store_reduced(out, self.reduce("max", load(x), x, dim))

    def aten_amin(self, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False) -> None:
        self._store_reduced(out, self.reduce("min", load(x), x, dim))

    def aten_argmax(self, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False) -> None:
        if dim is None:
            raise _NoRule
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

    def _standardized(
        self, x: Tensor, axes: Sequence[int], eps: float, mean_out: Tensor, scale_out: Tensor
    ) -> Value:
        count = x.numel() // mean_out.numel()
        total = self.reduce("sum", load(x), x, axes)
        shape = total.operands[0].shape
        mean = load(self.assign(mean_out.view(shape), total / count))
        variance = self.reduce("sum", (load(x) - mean) * (load(x) - mean), x, axes) / count
        scale = 1 / (variance + self.value(eps, x.dtype)).apply("sqrt")
        return (load(x) - mean) * load(self.assign(scale_out.view(shape), scale))

    def _unstandardize(
        self, out: Tensor, gradient: Value, standard: Value, scale: Tensor, axes: Sequence[int]
    ) -> None:
        """The gradient of `x` from that of its standardised form."""
        shift, tilt = (self.reduce("sum", x, out, axes) for x in (gradient, gradient * standard))
        share = scale.numel() / out.numel()
        self.assign(out, (gradient - (shift + standard * tilt) * share) * load(scale))

    def aten_native_layer_norm(
        self, outs: list[Tensor], x: Tensor, shape: Any, weight: Any, bias: Any, eps: float
    ) -> None:
        value = self._standardized(x, range(-len(shape), 0), eps, *outs[1:])
        self.assign(outs[0], _affine(value, weight, bias))

    def aten_native_layer_norm_backward(
        self, outs: list[Any], gradient: Tensor, x: Tensor, shape: Any, *saved: Any
    ) -> None:
        mean, scale, weight, _, wanted = saved
        standard, rows = (load(x) - load(mean)) * load(scale), range(x.ndim - len(shape))
        if not rows:
            raise _NoRule
        if wanted[0]:
            axes = range(-len(shape), 0)
            self._unstandardize(outs[0], _affine(load(gradient), weight), standard, scale, axes)
        for place, value in ((1, load(gradient) * standard), (2, load(gradient))):
            if wanted[place]:
                self._store_reduced(outs[place], self.reduce("sum", value, x, rows))

    def aten_pow(self, out: Tensor, base: Any, exponent: Any) -> None:
        if isinstance(exponent, Tensor) or exponent not in (1, 2, 3):
            raise _NoRule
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
            raise _NoRule
        spanned = out.ndim - (x.ndim - len(given))
        strides = *x.stride()[:first], *[0] * spanned, *x.stride()[stop:]
        after = (..., *[None] * (x.ndim - stop))
        self._fetch(out, x, strides, {axis: index[after] for axis, index in given.items()}, True)

    def aten_gather(self, out: Tensor, x: Tensor, dim: int, index: Tensor) -> None:
        if not x.ndim or not index.ndim:
            raise _NoRule
        strides = [0 if axis == dim % x.ndim else stride for axis, stride in enumerate(x.stride())]
        self._fetch(out, x, strides, {dim: index}, False)

    def multiply(self, left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
        """`left` is [stack, m..., k...] and `right` [stack, k, n]. `out` is [stack, m..., n]."""
        if right.dtype != torch.float32:
            raise _NoRule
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

    def _patches(self, images: Tensor, filters: Tensor, layout: Sequence[Any]) -> Tensor:
        """A view of [image, y, x, channel, dy, dx], for a plain two-dimensional convolution."""
        stride, padding, dilation, transposed, _, groups = layout
        if filters.ndim != 4 or transposed or groups != 1 or set(dilation) != {1}:
            raise _NoRule
        if any(padding):
            padded, middle = self._padded(images, padding)
            self.assign(middle, load(images))
            images = padded
        return _windows(images, filters, stride)

    def _padded(self, like: Tensor, padding: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Zeros with their channels last, and the middle of them that is shaped as `like`."""
        (count, channels, height, width), top, left = like.shape, padding[0], padding[-1]
        whole = self.temporary((count, height + 2 * top, width + 2 * left, channels)).movedim(3, 1)
        self.assign(whole, self.value(0, torch.float32))
        return whole, whole[:, :, top : top + height, left : left + width]

    def aten_convolution(
        self, out: Tensor, images: Tensor, filters: Tensor, bias: Tensor | None, *layout: Any
    ) -> None:
        patches, filters = _in_memory_order(self._patches(images, filters, layout), filters)
        matrix = self.assign(self.temporary(filters.shape, filters.dtype), load(filters)).flatten(1)
        sums = self.temporary((1, *patches.shape[:3], len(filters)))
        value = load(self.multiply(patches[None], matrix.T[None], sums)[0].movedim(3, 1))
        self.assign(out, value if bias is None else value + load(bias[:, None, None]))

    def aten_convolution_backward(
        self, outs: list[Tensor], gradient: Tensor, images: Tensor, filters: Tensor, *options: Any
    ) -> None:
        _, *layout, wanted = options
        patches, stride, padding = self._patches(images, filters, layout), layout[0], layout[1]
        rows = self.temporary((*patches.shape[:3], len(filters)), filters.dtype)
        rows = self.assign(rows, load(gradient.movedim(1, 3))).flatten(0, 2)
        if storage_of(gradient) in self._half_zero:
            self._half_zero.add(storage_of(rows))
        if wanted[0]:  # Each patch's gradient is added to where the patch came from.
            matrix = filters.movedim(1, 3)
            matrix = self.assign(self.temporary(matrix.shape), load(matrix))
            shares = self.multiply(rows[None], matrix.flatten(1)[None])
            shares = shares.view(*patches.shape[:3], *matrix.shape[1:])
            total, middle = self._padded(images, padding)
            for dy, dx in itertools.product(*map(range, filters.shape[2:])):
                place = _windows(total, filters, stride)[..., dy, dx]
                self.assign(place, load(place) + load(shares[:, :, :, dy, dx]))
            self.assign(outs[0], load(middle))
        if wanted[1]:
            patches, out = _in_memory_order(patches, outs[1])
            sums = self.temporary((1, *out.shape[1:], len(out)))
            self.multiply(patches.permute(3, 4, 5, 0, 1, 2)[None], rows[None], sums)
            self.assign(out, load(sums[0].movedim(3, 0)))
        if wanted[2]:
            self.aten_sum(outs[2], rows, 0)


def _moves_by_one_rate(out: Tensor, start: Tensor, _: Tensor, rate: Any) -> bool:
    """As a target network does, whose rate may be 0 at most updates."""
    is_scalar = isinstance(rate, Tensor) and not rate.ndim and rate.dtype == torch.float32
    return is_scalar and View.of(out) == View.of(start)


def _affine(value: Value, weight: Tensor | None, bias: Tensor | None = None) -> Value:
    value = value if weight is None else value * load(weight)
    return value if bias is None else value + load(bias)


def _in_memory_order(patches: Tensor, filters: Tensor) -> tuple[Tensor, Tensor]:
    """Both with their channels last, if that is how the image lies."""
    if patches.stride(3) < patches.stride(5):
        return patches.movedim(3, 5), filters.movedim(1, 3)
    return patches, filters


def _windows(images: Tensor, filters: Tensor, stride: Sequence[int]) -> Tensor:
    height, width = filters.shape[2:]
    return images.unfold(2, height, stride[0]).unfold(3, width, stride[-1]).movedim(1, 3)


def _mixes_dtypes_in_place(call: Call) -> bool:
    """ATen then computes in the operands' common dtype, and the rules would in the result's."""
    return bool(call.written) and len({x.dtype for x in tensors_in(call.args)} - {torch.bool}) > 1


def _bound(rule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A rule's signature says which of an operator's options it covers."""
    try:
        inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        raise _NoRule from None
    return rule(*args, **kwargs)
