"""Run a function as a CUDA graph: one launch in place of one for each operation."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from drl.engine.trace import record

Output = TypeVar("Output")


def capture(function: Callable[..., Output], arguments: Sequence[Tensor]) -> Callable[[], Output]:
    # Libraries set themselves up on first use, which a capture forbids. Recording is a warm-up
    # that undoes its own changes.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        record(function, arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        output = function(*arguments)

    def replay() -> Output:
        graph.replay()
        return output

    return replay
