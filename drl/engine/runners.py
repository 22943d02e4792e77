"""The ways to run a function of tensors. Each takes arrays, and returns results that last."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from drl.engine.overlap import Overlap
from drl.engine.program import Program

Runner = Callable[[Sequence[ArrayLike]], Any]
_copy = np.ndarray.copy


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


def _assembler(output: Any) -> Callable[[list[Any]], Any]:
    """Puts new values where `output` has tensors."""
    if isinstance(output, Tensor):
        return lambda values: values[0]
    if type(output) is dict and all(isinstance(value, Tensor) for value in output.values()):
        keys = list(output)
        return lambda values: dict(zip(keys, values))  # noqa: B905
    leaves, structure = tree_flatten(output)
    fixed = [() if isinstance(leaf, Tensor) else (leaf,) for leaf in leaves]
    return lambda values: tree_unflatten([f[0] if f else values.pop(0) for f in fixed], structure)


def native_inference(program: Program, output: Any) -> Runner:
    frame, assemble = program.frame(), _assembler(output)
    only = frame.outputs[0] if isinstance(output, Tensor) else None

    def run(values: Sequence[ArrayLike]) -> Any:
        _fill(frame.arguments, values)
        frame.run()
        return assemble([*map(_copy, frame.outputs)]) if only is None else only.copy()

    return run


def native_update(program: Program, output: Any, overlap: Overlap) -> Runner:
    frames, assemble = [program.frame()], _assembler(output)

    def run(values: Sequence[ArrayLike]) -> Any:
        if overlap.queueing and program.is_native:
            while len(frames) <= len(overlap.queue):  # Each queued call needs its own arguments.
                frames.append(program.frame())
            frame = frames[len(overlap.queue)]
            _fill(frame.arguments, values)
            overlap.add(frame, outputs := [*map(_copy, frame.outputs)])
        else:
            overlap.finish()
            _fill(frames[0].arguments, values)
            frames[0].run()
            outputs = [*map(_copy, frames[0].outputs)]
        return assemble([*map(torch.from_numpy, outputs)])

    return run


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
        output = function(*arguments)

    def run(values: Sequence[ArrayLike]) -> Any:
        _fill(arrays, values)
        # CUDA stages pageable memory before it returns, so the host's can be refilled at once.
        uploaded.copy_(staged, non_blocking=True)
        graph.replay()
        return finish(output)

    return run
