"""The ways to run a function of tensors. Each takes arrays, and returns results that last."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only

from drl.engine.overlap import Overlap
from drl.engine.program import Frame, Program
from drl.engine.threads import Plan, index_error

Runner = Callable[[Sequence[ArrayLike]], Any]


def as_tensors(
    values: Sequence[ArrayLike], examples: Sequence[np.ndarray], device: torch.device
) -> list[Tensor]:
    arrays = [np.empty(example.shape, example.dtype) for example in examples]
    _fill(arrays, values)
    tensors = [torch.from_numpy(array) for array in arrays]
    return tensors if device.type == "cpu" else [tensor.to(device) for tensor in tensors]


def as_arrays(output: Any) -> Any:
    def convert(tensor: Tensor) -> np.ndarray:
        return tensor.detach().to("cpu", copy=True).numpy()

    return convert(output) if isinstance(output, Tensor) else tree_map_only(Tensor, convert, output)


def _fill(arrays: Sequence[np.ndarray], values: Sequence[ArrayLike]) -> None:
    if len(values) != len(arrays):
        raise TypeError(f"{len(values)} arguments were given, for {len(arrays)} examples")
    for position, array in enumerate(arrays):
        array[...] = values[position]


def native_inference(program: Program, output: Any) -> Runner:
    return _written_out(program.frame(), output, "{}")


def native_update(program: Program, output: Any, overlap: Overlap) -> Runner:
    at_once = _written_out(program.frame(), output, "from_numpy({})")
    queued: list[Runner] = []

    def run(values: Sequence[ArrayLike]) -> Any:
        if overlap.queueing and program.is_native:
            while len(queued) <= len(overlap.queue):  # Each queued call needs its own arguments.
                queued.append(_written_out(program.frame(), output, "from_numpy({})", overlap))
            return queued[len(overlap.queue)](values)
        if overlap.queue:
            overlap.finish()
        return at_once(values)

    return run


def _written_out(frame: Frame, output: Any, form: str, overlap: Overlap | None = None) -> Runner:
    """Fills the frame's arguments, runs or queues it, and gives copies of its results in this
    `form`, where `output` has tensors. Loops would take longer than a small network does."""
    scope: dict[str, Any] = {"frame": frame, "overlap": overlap, "from_numpy": torch.from_numpy}

    def named(value: Any) -> str:
        scope[name := f"x{len(scope)}"] = value
        return name

    arguments = ", ".join(f"{named(array)}[...]" for array in frame.arguments)
    results = [f"{named(array)}.copy()" for array in frame.outputs]
    work, plan = "frame.run()", frame.stretches[0] if len(frame.stretches) == 1 else None
    if isinstance(plan, Plan):
        work = f"if {named(plan.run)}(): raise {named(index_error)}()"
    if overlap:
        work = f"overlap.add(frame, copies := [{', '.join(results)}])"
        results = [f"copies[{i}]" for i in range(len(results))]
    returned = _source_of(output, map(form.format, results), named)
    exec(f"def call(values):\n [{arguments}] = values\n {work}\n return {returned}", scope)
    return scope.pop("call")


def _source_of(output: Any, tensors: Iterator[str], named: Callable[[Any], str]) -> str:
    """An expression for `output`, with the next of `tensors` in place of each of its own."""
    if isinstance(output, Tensor):
        return next(tensors)
    parts, structure = tree_flatten(output, lambda part: part is not output)
    if structure.is_leaf():
        return named(output)
    sources = [_source_of(part, tensors, named) for part in parts]
    if type(output) is dict:
        return "{" + ", ".join(map("{}: {}".format, map(named, output), sources)) + "}"
    return f"{named(structure.unflatten)}([{', '.join(sources)}])"


def cuda_graph(
    function: Callable[..., Any], examples: Sequence[np.ndarray], finish: Callable[[Any], Any]
) -> Runner:
    """One launch in place of one for each operation. `finish` must copy the output away."""
    # One block holds all the arguments, since each upload has a fixed cost.
    likes = [torch.from_numpy(example) for example in examples]
    starts = np.cumsum([0, *(-(-like.nbytes // 16) * 16 for like in likes)])
    staged = torch.zeros(starts[-1], dtype=torch.uint8, device="cpu")
    uploaded = staged.cuda()
    arguments, mirrors = (
        [
            block[start : start + like.nbytes].view(like.dtype).view(like.shape)
            for start, like in zip(starts, likes, strict=False)
        ]
        for block in (uploaded, staged)
    )
    arrays, graph = [mirror.numpy() for mirror in mirrors], torch.cuda.CUDAGraph()
    # A failed capture would leave its own stream set.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        # An autograd graph that stayed alive would tie the weights to the capture's stream.
        output = tree_map_only(Tensor, Tensor.detach, function(*arguments))

    def run(values: Sequence[ArrayLike]) -> Any:
        _fill(arrays, values)
        # CUDA stages pageable memory before it returns, so the host's can be refilled at once.
        uploaded.copy_(staged, non_blocking=True)
        graph.replay()
        return finish(output)

    return run
