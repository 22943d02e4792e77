"""exp, log and their relatives for float32, as arithmetic that runs on whole vectors.

LLVM's own would call the C library once for each entry. These are good to a few units in the last
place.
"""

import math
from collections.abc import Callable, Sequence

import torch

from drl.engine.expressions import Value, where

_LN2_HIGH = 355 / 512  # So few digits that its multiples are exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in a float's last bits.


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.apply("fmuladd", x, coefficient)
    return total


def _bits(x: Value, dtype: torch.dtype) -> Value:
    return Value("reinterpret", dtype, x)


def _power_of_two(n: Value) -> Value:
    return _bits((n + 127) << 23, torch.float32)


def _reduced(x: Value, low: float, high: float) -> tuple[Value, Value]:
    """n and p such that exp(x) = 2**n * (1 + p), with x held to where the result still changes."""
    x = where(x < low, low, x)
    x = where(x > high, high, x)
    shifted = x.apply("fmuladd", 1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = n.apply("fmuladd", -_LN2_LOW, n.apply("fmuladd", -_LN2_HIGH, x))
    taylor = r * polynomial(r, [1 / math.factorial(k) for k in range(1, 8)])
    return _bits(shifted, torch.int32) - 0x4B400000, taylor


def exp(x: Value) -> Value:
    n, p = _reduced(x, -104, 89)
    half = n >> 1  # Two factors reach the denormals and infinity, which one cannot.
    return (p + 1) * _power_of_two(half) * _power_of_two(n - half)


def _small_expm1(x: Value) -> Value:
    n, p = _reduced(x, -20, 20)
    scale = _power_of_two(n)
    return scale.apply("fmuladd", p, scale - 1)


def expm1(x: Value) -> Value:
    return where(x > 20, exp(x), _small_expm1(x))


def tanh(x: Value) -> Value:
    grown = _small_expm1(x + x)
    return grown / (grown + 2)


def log(x: Value) -> Value:
    denormal = x < 2**-126
    bits = _bits(where(denormal, x * 2**23, x), torch.int32)
    # x = 2**exponent * mantissa, with the mantissa within a factor of sqrt(2) of 1.
    exponent = (bits - 0x3F3504F3) >> 23
    mantissa = _bits(bits - (exponent << 23), torch.float32)
    n = where(denormal, exponent - 23, exponent).to(torch.float32)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])  # 2 atanh(s)
    special = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), n.apply("fmuladd", math.log(2), series), special)


def log1p(x: Value) -> Value:
    u = x + 1  # The quotient takes back the rounding of this sum (Goldberg, 1991).
    return where(u.equals(1) | u.equals(math.inf), x, log(u) * (x / (u - 1)))


FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    function.__name__: function for function in (exp, expm1, tanh, log, log1p)
}
