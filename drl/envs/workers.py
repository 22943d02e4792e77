"""Share the envs among processes, each of which owns a `Group`.

Gymnasium's `AsyncVectorEnv` ties one process to each env, and here the number of workers must
not affect the result, so only its pickling is borrowed.
"""

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from drl.envs.group import Ending, Group
from drl.errors import DrlError, RunError

_SECONDS_AWAKE = 0.0004


class WorkerError(Exception):
    """An env raised in a worker. The message is the worker's traceback."""


class Workers:
    """Offers `Group`'s methods. This process is the last of the `count` that share the envs."""

    def __init__(self, make_group: Callable[[], Group], envs: int, count: int) -> None:
        shares = [share.tolist() for share in np.array_split(np.arange(envs), count)]
        self._spans = [slice(share[0], share[-1] + 1) for share in shares]
        self._owners = [(w, local) for w, share in enumerate(shares) for local in range(len(share))]
        self._pipes: list[Connection] = []
        self._processes = []
        for _ in shares[:-1]:
            ours, theirs = multiprocessing.Pipe()
            maker = CloudpickleWrapper(make_group)  # type: ignore[type-var]
            process = multiprocessing.Process(target=_serve, args=(theirs, maker), daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)
        self._own = make_group()

    def step(self, actions: Sequence[Any]) -> tuple[np.ndarray, list[float], list[Ending]]:
        for worker, span in enumerate(self._spans[:-1]):
            self._send(worker, "step", actions[span])
        own = self._own.step(actions[self._spans[-1]])
        parts = [*map(self._receive, range(len(self._pipes))), own]
        rewards: list[float] = []
        endings = []
        for span, part in zip(self._spans, parts, strict=True):
            rewards += part[1]
            endings += [(span.start + index, *rest) for index, *rest in part[2]]
        return np.concatenate([part[0] for part in parts]), rewards, endings

    def __getattr__(self, method: str) -> Callable[..., Any]:
        """The other methods take an env's index first, and go to that env's owner."""

        def call(index: int, *arguments: Any) -> Any:
            worker, local = self._owners[index]
            if worker == len(self._pipes):
                return getattr(self._own, method)(local, *arguments)
            self._send(worker, method, local, *arguments)
            return self._receive(worker)

        return call

    def close(self) -> None:
        for worker in range(len(self._pipes)):
            self._send(worker, "close")
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            process.join(2)
            process.kill()
            process.join()
            pipe.close()
        self._own.close()

    def _send(self, worker: int, *message: Any) -> None:
        with contextlib.suppress(OSError):  # Receiving reports the death.
            self._pipes[worker].send_bytes(pickle.dumps(message))

    def _receive(self, worker: int) -> Any:
        try:
            result = _next_message(self._pipes[worker])
        except (EOFError, OSError):
            self._processes[worker].join(2)
            code = self._processes[worker].exitcode
            raise RunError(f"Env worker {worker} died with exit code {code}.") from None
        if isinstance(result, Exception):
            raise result
        return result


def _next_message(pipe: Connection) -> Any:
    # Waking a sleeping process costs as much as several steps of a fast env.
    patience = time.perf_counter() + _SECONDS_AWAKE
    while time.perf_counter() < patience and not pipe.poll():
        pass
    return pipe.recv()


def _serve(pipe: Connection, make_group: Callable[[], Group]) -> None:
    # A signal sent to the whole process group must leave the envs there to be saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    group, method = make_group(), ""
    while method != "close":
        try:
            method, *arguments = _next_message(pipe)
        except EOFError:
            return
        try:
            pipe.send_bytes(pickle.dumps(getattr(group, method)(*arguments)))
        except Exception as error:
            pipe.send(error if isinstance(error, DrlError) else WorkerError(traceback.format_exc()))


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
