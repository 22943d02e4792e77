"""Rules for layer and batch normalisation."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from drl.engine.expressions import Value, load
from drl.engine.lowering import Lowering, NoRule


class Norms(Lowering):
    def _standardized(
        self, x: Tensor, axes: Sequence[int], eps: float, mean_out: Tensor, scale_out: Tensor
    ) -> tuple[Value, Value]:
        """And the variance."""
        count = x.numel() // mean_out.numel()
        total = self.reduce("sum", load(x), x, axes)
        shape = total.operands[0].shape
        mean = load(self.assign(mean_out.view(shape), total / count))
        variance = self.reduce("sum", (load(x) - mean) * (load(x) - mean), x, axes) / count
        scale = 1 / (variance + self.value(eps, x.dtype)).apply("sqrt")
        return (load(x) - mean) * load(self.assign(scale_out.view(shape), scale)), variance

    def _gradients(
        self,
        outs: list[Any],
        wanted: Sequence[bool],
        gradient: Tensor,
        x: Tensor,
        saved: tuple[Tensor, Tensor, Tensor | None],
        standardized_axes: Sequence[int],
        shared_axes: Sequence[int],
    ) -> None:
        """Of `x`, the weight and the bias. The last two are the same along `shared_axes`."""
        mean, scale, weight = saved
        standard, inner = (load(x) - load(mean)) * load(scale), _affine(load(gradient), weight)
        if wanted[0]:
            terms = inner, inner * standard
            shift, tilt = (self.reduce("sum", term, x, standardized_axes) for term in terms)
            share = scale.numel() / x.numel()
            self.assign(outs[0], (inner - (shift + standard * tilt) * share) * load(scale))
        for place, term in ((1, load(gradient) * standard), (2, load(gradient))):
            if wanted[place]:
                self._store_reduced(outs[place], self.reduce("sum", term, x, shared_axes))

    def aten_native_layer_norm(
        self, outs: list[Tensor], x: Tensor, shape: Any, weight: Any, bias: Any, eps: float
    ) -> None:
        value, _ = self._standardized(x, range(-len(shape), 0), eps, *outs[1:])
        self.assign(outs[0], _affine(value, weight, bias))

    def aten_native_layer_norm_backward(
        self, outs: list[Any], gradient: Tensor, x: Tensor, shape: Any, *saved: Any
    ) -> None:
        mean, scale, weight, _, wanted = saved
        if not (rows := range(x.ndim - len(shape))):
            raise NoRule
        self._gradients(
            outs, wanted, gradient, x, (mean, scale, weight), range(-len(shape), 0), rows
        )

    def aten_native_batch_norm(self, outs: list[Tensor], x: Tensor, *options: Any) -> None:
        *tensors, training, momentum, eps = options
        weight, bias, mean, variance = (_by_channel(each, x) for each in tensors)
        if not training:
            scale = 1 / (load(variance) + self.value(eps, x.dtype)).apply("sqrt")
            scale = load(self.assign(self.temporary(variance.shape, x.dtype), scale))
            self.assign(outs[0], _affine((load(x) - load(mean)) * scale, weight, bias))
            return
        standard, spread = self._standardized(x, (0, *range(2, x.ndim)), eps, *outs[1:])
        self.assign(outs[0], _affine(standard, weight, bias))
        if mean is not None:
            count, rate = x.numel() // x.shape[1], self.value(momentum, x.dtype)
            found = load(_by_channel(outs[1], x)), spread * (count / (count - 1))
            for running, new in zip((mean, variance), found, strict=True):
                kept_axes = running.unsqueeze(0)
                self.assign(kept_axes, load(running) + (new - load(running)) * rate)

    def aten_native_batch_norm_backward(
        self, outs: list[Any], gradient: Tensor, x: Tensor, *options: Any
    ) -> None:
        *tensors, training, _, wanted = options
        if not training:
            raise NoRule
        weight, _, _, mean, scale = (_by_channel(each, x) for each in tensors)
        axes = 0, *range(2, x.ndim)
        self._gradients(outs, wanted, gradient, x, (mean, scale, weight), axes, axes)


def _by_channel(values: Any, x: Tensor) -> Any:
    return None if values is None else values[(..., *[None] * (x.ndim - 2))]


def _affine(value: Value, weight: Tensor | None, bias: Tensor | None = None) -> Value:
    value = value if weight is None else value * load(weight)
    return value if bias is None else value + load(bias)
