"""How the compiled update writes a matrix product.

Products are most of an update. Inductor's own kernels, which `build.py` selects for `bmm`, run
them near the CPU's peak and absorb the bias and activation; on AMD CPUs that is twice the speed
of torch's default. They want contiguous operands and a width that fills whole vectors.
"""

from torch import Tensor

_VECTOR = 16
_SMALLEST = 10_000  # Multiply-adds. Below this, a kernel is not worth its time to compile.
_MULTIPLY_ADDS_PER_COPY = 8  # Roughly what transposing one element costs.


def product_expression(left: str, right: str, a: Tensor, b: Tensor) -> str:
    """`left` and `right` name matrices, or stacks of them, that are laid out like `a` and `b`."""
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    if inner == 1:
        return f"{left} * {right}"
    if columns == 1:
        return f"({left} * {right}.mT).sum(-1, keepdim=True)"
    if rows == 1:
        return f"({left}.mT * {right}).sum(-2, keepdim=True)"
    if rows * inner * columns < _SMALLEST:
        return f"{left} @ {right}"
    if a.ndim == 2:
        return product_expression(f"{left}[None]", f"{right}[None]", a[None], b[None]) + "[0]"
    if _cost(b.mT, a.mT) + len(a) * rows * columns * _MULTIPLY_ADDS_PER_COPY < _cost(a, b):
        return _kernel(f"{right}.mT", f"{left}.mT", rows) + ".mT.contiguous()"
    return _kernel(left, right, columns)


def _cost(a: Tensor, b: Tensor) -> int:
    copied = sum(operand.numel() for operand in (a, b) if not operand.is_contiguous())
    return copied * _MULTIPLY_ADDS_PER_COPY + a.numel() * (-b.shape[-1] % _VECTOR)


def _kernel(left: str, right: str, columns: int) -> str:
    if padding := -columns % _VECTOR:
        padded = f"aten.constant_pad_nd({right}, [0, {padding}])"
        return f"aten.bmm({left}, {padded})[..., :{columns}].contiguous()"
    return f"aten.bmm({left}, {right})"
