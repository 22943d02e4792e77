"""Share an evaluation's episodes among forked processes. It changes no score."""

import contextlib
import multiprocessing
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection

import numpy as np
import torch

from drl.evaluation.task import Result

Play = Callable[[Sequence[int]], list[Result]]


def play_shared(play: Play, seeds: Sequence[int], workers: int) -> list[Result]:
    if workers == 1 or multiprocessing.get_all_start_methods()[0] != "fork":
        return play(seeds)  # A spawned process would take longer to start than to play.
    *shares, own = (share.tolist() for share in np.array_split(seeds, min(workers, len(seeds))))
    with contextlib.ExitStack() as stack:
        pipes = []
        for share in shares:
            reader, writer = multiprocessing.Pipe(duplex=False)
            process = multiprocessing.get_context("fork").Process(
                target=_send, args=(play, share, writer)
            )
            process.start()
            writer.close()
            stack.callback(process.join)
            stack.callback(process.kill)
            pipes.append(stack.enter_context(reader))
        last, parts = play(own), []
        for share, pipe in zip(shares, pipes, strict=True):
            try:
                parts.append(pipe.recv())
            except EOFError:  # Playing its share here shows what went wrong.
                parts.append(play(share))
    return [result for part in (*parts, last) for result in part]


def _send(play: Play, seeds: Sequence[int], pipe: Connection) -> None:
    torch.set_num_threads(1)  # A fork has none of its parent's threads, and would wait for them.
    with contextlib.suppress(Exception, KeyboardInterrupt):
        pipe.send(play(seeds))
