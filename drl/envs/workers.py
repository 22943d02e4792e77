"""Share the envs among processes, each of which owns a `Group`.

Gymnasium's `AsyncVectorEnv` ties one process to each env, and here the number of workers must
not affect the result, so only its pickling is borrowed.
"""

import contextlib
import itertools
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from gymnasium.vector.utils import CloudpickleWrapper

from drl.engine.overlap import usable_cores
from drl.envs import randomness
from drl.envs.group import Ending, Group, Recipe, Start
from drl.envs.mailbox import Mailbox
from drl.envs.seeds import derive_seed
from drl.errors import DrlError, RunError
from drl.spaces import EnvActions, ObservationCodec


class WorkerError(Exception):
    """An env raised in a worker. The message is the worker's traceback."""


class SharedGroup(Group):
    """Keeps the last share of the envs, and hands the others to workers.

    All of them write their observations into one block of shared memory.
    """

    def __init__(self, recipe: Recipe, envs: int, processes: int) -> None:
        codec = recipe.codec
        memory = _context().RawArray("B", 2 * envs * codec.width * codec.dtype.itemsize)
        super().__init__(recipe, _rows(memory, codec))
        edges = [envs * share // processes for share in range(processes)]
        self._own = slice(edges[-1], envs)
        self._workers = [
            _Worker(number, slice(*span), recipe, memory)
            for number, span in enumerate(itertools.pairwise(edges))
        ]
        self._owners = {i: worker for worker in self._workers for i in range(envs)[worker.span]}

    def start(self, starts: Iterable[Start], carried: dict[int, Any] | None = None) -> None:
        shares: dict[_Worker, list[Start]] = {}
        own: list[Start] = []
        for start in starts:
            owner = self._owners.get(start[0])
            (shares.setdefault(owner, []) if owner else own).append(start)
        for worker, share in shares.items():
            worker.send("start", share, carried)
        super().start(own, carried)
        for worker in shares:
            worker.receive()

    def step(self, actions: EnvActions, stage: int) -> tuple[list[float], list[Ending]]:
        for worker in self._workers:
            worker.send("step", actions[worker.span], stage)
        rewards, endings = super().step(actions[self._own], stage)
        for worker in reversed(self._workers):
            rewards[:0], endings[:0] = worker.receive()
        return rewards, endings

    def replay(self, index: int, actions: np.ndarray) -> tuple[float, np.ndarray] | None:
        return self._ask_owner("replay", index, actions)

    def ask(self, index: int, method: str, *arguments: Any) -> Any:
        return self._ask_owner("ask", index, method, *arguments)

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.ask_to_close()
        for worker in workers:
            worker.join()
        super().close()

    def _ask_owner(self, method: str, index: int, *arguments: Any) -> Any:
        if index not in self._owners:
            return getattr(super(), method)(index, *arguments)
        self._owners[index].send(method, index, *arguments)
        return self._owners[index].receive()


class _Worker:
    """This process's end of a worker."""

    def __init__(self, number: int, span: slice, recipe: Recipe, memory: Any) -> None:
        self._number, self.span = number, span
        context = _context()
        self._requests, self._replies = Mailbox(context), Mailbox(context)
        get_recipe = CloudpickleWrapper(lambda: recipe)  # type: ignore[type-var]
        self._process = context.Process(
            target=_serve, args=(self._requests, self._replies, get_recipe, memory, number)
        )
        chosen = multiprocessing.get_start_method(allow_none=True)
        self._process.start()
        if chosen is None:  # Spawning fixes the default, which is the caller's to choose.
            multiprocessing.set_start_method(None, force=True)

    def send(self, *message: Any) -> None:
        try:  # noqa: SIM105
            self._requests.put(message, self._process.is_alive)
        except EOFError:
            pass  # Receiving reports the death.

    def receive(self) -> Any:
        try:
            result = self._replies.take(self._process.is_alive)
        except EOFError:
            code = self._process.exitcode
            raise RunError(f"Env worker {self._number} died with exit code {code}.") from None
        if isinstance(result, Exception):
            raise result
        return result

    def ask_to_close(self) -> None:
        with contextlib.suppress(EOFError):  # One that does not listen is killed by `join`.
            self._requests.put(None, alive=lambda: False)

    def join(self) -> None:
        self._process.join(2)
        self._process.kill()
        with contextlib.suppress(OSError, AttributeError):  # And whatever its envs started.
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()


def automatic_count() -> int:
    """Two processes, where a second has a core and needs nothing of the calling program."""
    forks = _context().get_start_method() == "fork" and not multiprocessing.current_process().daemon
    return min(2, usable_cores()) if forks else 1


def _context() -> Any:
    """joblib gives its own workers a start method that cannot pass shared memory on."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    standard = multiprocessing.get_all_start_methods()
    return multiprocessing.get_context(chosen if chosen in standard else standard[0])


def _rows(memory: Any, codec: ObservationCodec) -> np.ndarray:
    return np.frombuffer(memory, codec.dtype).reshape(2, -1, codec.width)


def _serve(requests: Mailbox, replies: Mailbox, get_recipe: Any, memory: Any, number: int) -> None:
    # A signal sent to every process must leave the envs there to be saved. Ignoring it outright
    # would be inherited by the programs that an env starts.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: None)
    signal.set_wakeup_fd(-1)
    if os.name == "posix":
        os.setpgid(0, 0)
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    torch.set_num_threads(1)  # A fork has none of its parent's threads, and would wait for them.
    watcher = threading.Thread(target=_die_with_parent, daemon=True)
    watcher.start()
    recipe = get_recipe()
    group = Group(recipe, _rows(memory, recipe.codec))
    randomness.seed_all(derive_seed(recipe.seed, "worker", number))
    while request := requests.take(watcher.is_alive):
        method, *arguments = request
        try:
            replies.put(getattr(group, method)(*arguments), watcher.is_alive)
        except Exception as error:
            report = error if isinstance(error, DrlError) else WorkerError(traceback.format_exc())
            replies.put(report, watcher.is_alive)
    group.close()


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL) if os.name == "posix" else os._exit(1)
