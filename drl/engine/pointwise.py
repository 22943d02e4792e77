"""The formula of each ATen operator that treats every entry by itself."""

import math
from collections.abc import Callable
from typing import Any

from drl.engine.elementary import FUNCTIONS, polynomial
from drl.engine.expressions import Value, maximum, minimum, where


def _scaled(x: Value, factor: Value | None) -> Value:
    return x if factor is None else x * factor


def _clamp(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _lerp(a: Value, b: Value, weight: Value) -> Value:
    """Exact at both ends, so that a weight of 1 copies."""
    return where(weight.apply("fabs") < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight))


def _sigmoid(x: Value) -> Value:
    return 1 / (1 + (-x).apply("exp"))


def _softplus(x: Value, beta: Any = 1, threshold: Any = 20) -> Value:
    return where(x * beta > threshold, x, (x * beta).apply("exp").apply("log1p") / beta)


def _softplus_backward(gradient: Value, x: Value, beta: Value, threshold: Value) -> Value:
    return where(x * beta > threshold, gradient, gradient * _sigmoid(x * beta))


def _normal_cdf(x: Value) -> Value:
    """Abramowitz & Stegun, 26.2.17, which is within 1e-7."""
    t = 1 / (1 + 0.2316419 * x.apply("fabs"))
    series = polynomial(t, (0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429))
    tail = _normal_density(x) * t * series
    return where(x < 0, tail, 1 - tail)


def _normal_density(x: Value) -> Value:
    return (x * x * -0.5).apply("exp") * (2 * math.pi) ** -0.5


def _elu(x: Value, alpha: Any = 1, scale: Any = 1, rate: Any = 1) -> Value:
    return where(x > 0, x, (x * rate).apply("expm1") * alpha) * scale


def _elu_backward(
    gradient: Value, alpha: Value, scale: Value, rate: Value, is_result: Value, x: Value
) -> Value:
    below = where(is_result > 0, x + alpha * scale, (x * rate).apply("exp") * alpha * scale)
    return gradient * where(x <= 0, below * rate, scale)


def _mish_backward(gradient: Value, x: Value) -> Value:
    bent = _softplus(x).apply("tanh")
    return gradient * (bent + x * _sigmoid(x) * (1 - bent * bent))


def _silu_backward(gradient: Value, x: Value) -> Value:
    gate = _sigmoid(x)
    return gradient * gate * (1 + x * (1 - gate))


def _sign(x: Value) -> Value:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


# Operands arrive converted to the result's dtype.
POINTWISE: dict[str, Callable[..., Value]] = {
    "add": lambda a, b, alpha=None: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=None: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=None: b - _scaled(a, alpha),
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "abs": lambda x: x.apply("fabs") if x.dtype.is_floating_point else where(x < 0, -x, x),
    "sign": _sign,
    "sgn": _sign,
    "sqrt": lambda x: x.apply("sqrt"),
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    **{name: lambda x, name=name: x.apply(name) for name in FUNCTIONS},  # type: ignore[misc]
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "relu": lambda x: where(x < 0, 0, x),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "threshold_backward": lambda gradient, x, edge: where(x <= edge, 0, gradient),
    "leaky_relu_backward": lambda gradient, x, slope, _: where(x > 0, gradient, gradient * slope),
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "softplus_backward": _softplus_backward,
    "elu": _elu,
    "elu_backward": _elu_backward,
    "gelu": lambda x: x * _normal_cdf(x),
    "gelu_backward": lambda gradient, x: gradient * (_normal_cdf(x) + x * _normal_density(x)),
    "mish": lambda x: x * _softplus(x).apply("tanh"),
    "mish_backward": _mish_backward,
    "silu": lambda x: x * _sigmoid(x),
    "silu_backward": _silu_backward,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "lerp": _lerp,
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_not": lambda x: ~x,
    "logical_and": lambda a, b: a & b,
    "logical_or": lambda a, b: a | b,
    "logical_not": lambda x: ~x,
}
COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": Value.equals,
    "ne": Value.differs,
    **{name: getattr(Value, f"__{name}__") for name in ("lt", "le", "gt", "ge")},
}
# What every entry of the result is, given the call's arguments.
FILLS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), lambda *_: 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), lambda *_: 1),
    **dict.fromkeys(("full", "full_like", "new_full", "fill", "scalar_tensor"), lambda *a: a[-1]),
    "clone": lambda x: x,
    "_to_copy": lambda x: x,
    "copy": lambda target, source, non_blocking=False: source,
}
