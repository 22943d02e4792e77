"""Run a traced forward pass as NumPy calls on the live weights.

Acting multiplies a few rows by small matrices, where torch's overhead is most of the time. This
is several times faster and, unlike a build, ready at once for any batch size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from drl.engine.trace import Call, Trace, Untraceable, Variable

_SAME_NAME = ("tanh", "exp", "log", "log1p", "sqrt", "abs")
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "eq": "==", "gt": ">", "lt": "<"}

# By operator, or by operator and number of arguments. `shape` and `dtype` are the result's.
_TEMPLATES: dict[str | tuple[str, int], str] = {
    **{f"{name}.default": f"np.{name}({{0}})" for name in _SAME_NAME},
    **{
        f"{name}.{overload}": f"{{0}} {symbol} {{1}}"
        for name, symbol in _OPERATORS.items()
        for overload in ("Tensor", "Scalar")
    },
    "addmm.default": "{1}.dot({2}) + {0}",
    "mm.default": "{0}.dot({1})",
    "t.default": "{0}.T",
    "neg.default": "-{0}",
    "relu.default": "np.maximum({0}, ZERO)",
    "minimum.default": "np.minimum({0}, {1})",
    "maximum.default": "np.maximum({0}, {1})",
    "where.self": "np.where({0}, {1}, {2})",
    ("clamp.default", 3): "np.minimum(np.maximum({0}, {1}), {2})",
    ("argmax.default", 2): "{0}.argmax({1})",
    "sum.dim_IntList": "{0}.sum(tuple({1})).reshape({shape})",
    "mean.dim": "{0}.mean(tuple({1})).reshape({shape})",
    ("cat.default", 2): "np.concatenate({0}, {1})",
    ("stack.default", 2): "np.stack({0}, {1})",
    "view.default": "{0}.reshape({shape})",
    "_unsafe_view.default": "{0}.reshape({shape})",
    "unsqueeze.default": "{0}.reshape({shape})",
    "squeeze.dim": "{0}.reshape({shape})",
    "expand.default": "np.broadcast_to({0}, {shape})",
    "alias.default": "{0}",
    "clone.default": "{0}.copy()",
    "_to_copy.default": "{0}.astype('{dtype}')",
    "select.int": "{0}[{skipped}{2}]",
    ("slice.Tensor", 4): "{0}[{skipped}{2}:{3}]",
    "index.Tensor": "{0}[tuple({1})]",
}


def translate(trace: Trace, argument_count: int) -> Callable[..., Any]:
    """Raises `Untraceable` if the trace needs an operator that has no translation."""
    parameters, captured = trace.inputs[:argument_count], trace.inputs[argument_count:]
    scope: dict[str, Any] = {"np": np, "inf": np.inf, "ZERO": np.zeros((), np.float32)}
    scope |= {variable.name: trace.values[variable].detach().numpy() for variable in captured}
    lines = [f"def forward({', '.join(map(repr, parameters))}):"]
    for call in trace.calls:
        expression = _expression(call, trace, scope)
        if call.operator == "aten.t.default" and call.args[0] in captured:
            scope[call.results[0].name] = scope[call.args[0].name].T
        else:
            lines.append(f"    {call.results[0]} = {expression}")
    lines.append(f"    return {trace.output}")
    exec("\n".join(lines), scope)
    return scope["forward"]


def _expression(call: Call, trace: Trace, scope: dict[str, Any]) -> str:
    name = call.operator.removeprefix("aten.")
    template = _TEMPLATES.get(name) or _TEMPLATES.get((name, len(call.args)))
    operands = tree_leaves(call.args)
    if template is None or None in operands or (call.kwargs and name != "_to_copy.default"):
        raise Untraceable(call.operator)
    result = trace.values[call.results[0]]
    dtypes = {trace.values[value].dtype for value in operands if isinstance(value, Variable)}
    # The two libraries promote mixed types differently.
    converts = name in ("_to_copy.default", "index.Tensor", "where.self")
    if result.is_floating_point() and dtypes != {result.dtype} and not converts:
        raise Untraceable(call.operator)
    args = list(call.args)
    for position, value in enumerate(args):
        if isinstance(value, float) and dtypes == {torch.float32}:
            args[position] = f"number{len(scope)}"
            scope[args[position]] = np.array(value, np.float32)  # Faster than a Python float.
    skipped = ":, " * (args[1] % trace.values[args[0]].ndim) if "{skipped}" in template else ""
    dtype = str(result.dtype).removeprefix("torch.")
    return template.format(*args, shape=tuple(result.shape), dtype=dtype, skipped=skipped)
