"""Run a plan of kernels, alone or with helper threads, and never need Python's lock meanwhile.

A plan is an array of integers: the address of a list of helpers, then (kernel, operands, parts)
for each step, then 0. Running one is itself a kernel, so plans nest. A job that its helper has not
yet begun is taken back, so a busy machine costs little.
"""

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from drl.engine.kernel import Kernel, Operand, addresses

# A helper's desk is an array with these entries. Each of the two threads has a bell: a flag that
# it sleeps, then the lock that it sleeps on.
_STATE, _KERNEL, _OPERANDS, _PART, _PARTS, _RESULT, _SPINS = range(7)
_HELPER_BELL, _OWNER_BELL, _ACQUIRE, _RELEASE, _DESK_SIZE = 8, 10, 12, 13, 32
_IDLE, _POSTED, _TAKEN, _CLOSED = range(4)
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class _Runtime(Kernel):
    def at(self, array: str, index: Operand) -> str:
        return self.offset(array, "i64", (index, 1))

    def get(self, array: str, index: Operand, kind: str = "i64") -> str:
        return self.let(f"load atomic {kind}, ptr {self.at(array, index)} seq_cst, align 8")

    def put(self, array: str, index: int, value: Operand, order: str = "monotonic") -> None:
        self.do(f"store atomic i64 {value}, ptr {self.at(array, index)} {order}, align 8")

    def until(self, body: Callable[[str], str]) -> None:
        """Repeat `body(count)` until it gives true."""
        top, latch, after, count, following = (self.name() for _ in range(5))
        before = self.block
        self.do(f"br label %{top}")
        self.label(top)
        self.do(f"%{count} = phi i64 [0, %{before}], [%{following}, %{latch}]")
        self.do(f"br i1 {body(f'%{count}')}, label %{after}, label %{latch}")
        self.label(latch)
        self.do(f"%{following} = add i64 %{count}, 1")
        self.do(f"br label %{top}")
        self.label(after)

    def wait(self, desk: str, bell: int, parity: int) -> None:
        """For an even or odd state: awake for a while, then asleep."""

        def arrived() -> str:
            odd = self.let(f"and i64 {self.get(desk, _STATE)}, {1 if parity else 3}")
            return self.let(f"icmp eq i64 {odd}, {parity}")

        def poll(count: str) -> str:
            with self.when(self.let(f"icmp sge i64 {count}, {self.get(desk, _SPINS)}")):
                self.put(desk, bell, 1, "seq_cst")
                with self.when(self.let(f"xor i1 {arrived()}, true")):
                    acquire, lock = self.get(desk, _ACQUIRE, "ptr"), self.get(desk, bell + 1, "ptr")
                    self.let(f"call i32 {acquire}(ptr {lock}, i32 1)")
            return arrived()

        self.until(poll)

    def announce(self, desk: str, state: int, bell: int) -> None:
        self.put(desk, _STATE, state, "seq_cst")
        with self.when(self.let(f"icmp ne i64 {self.get(desk, bell)}, 0")):
            self.put(desk, bell, 0, "seq_cst")
            release, lock = self.get(desk, _RELEASE, "ptr"), self.get(desk, bell + 1, "ptr")
            self.do(f"call void {release}(ptr {lock})")

    def work_if_posted(self, desk: str) -> None:
        swap = f"cmpxchg ptr {desk}, i64 {_POSTED}, i64 {_TAKEN} seq_cst seq_cst"
        with self.when(self.let(f"extractvalue {{i64, i1}} {self.let(swap)}, 1")):
            kernel, operands = (self.get(desk, i, "ptr") for i in (_KERNEL, _OPERANDS))
            part, parts = self.get(desk, _PART), self.get(desk, _PARTS)
            result = self.let(f"call i64 {kernel}(ptr {operands}, i64 {part}, i64 {parts})")
            self.put(desk, _RESULT, result)
            self.announce(desk, _IDLE, _OWNER_BELL)

    def collect(self, desk: str) -> str:
        self.work_if_posted(desk)
        self.wait(desk, _OWNER_BELL, 0)
        return self.get(desk, _RESULT)


def _serve(code: _Runtime) -> Operand:
    def turn(_: str) -> str:
        code.wait("%operands", _HELPER_BELL, 1)
        code.work_if_posted("%operands")
        return code.let(f"icmp eq i64 {code.get('%operands', _STATE)}, {_CLOSED}")

    code.until(turn)
    return 0


def _run_plan(code: _Runtime) -> Operand:
    failed, desks = code.once("alloca i64"), code.get("%operands", 0, "ptr")
    code.put(failed, 0, 0)

    def note(result: str) -> None:
        code.put(failed, 0, code.let(f"or i64 {code.get(failed, 0)}, {result}"))

    def step(count: str) -> str:
        entry = code.offset("%operands", "i64", (count, 3), (1, 1))
        kernel, operands, parts = (code.get(entry, i) for i in range(3))

        def post(part: str) -> None:
            desk = code.get(desks, part, "ptr")
            for index, value in enumerate((kernel, operands, part, parts), _KERNEL):
                code.put(desk, index, value)
            code.announce(desk, _POSTED, _HELPER_BELL)

        several = code.let(f"icmp sgt i64 {parts}, 1")
        with code.when(several):
            code.repeat(1, parts, 1, post)
        function, table = code.get(entry, 0, "ptr"), code.get(entry, 1, "ptr")
        note(code.let(f"call i64 {function}(ptr {table}, i64 0, i64 {parts})"))
        with code.when(several):
            code.repeat(1, parts, 1, lambda part: note(code.collect(code.get(desks, part, "ptr"))))
        last = code.let(f"icmp eq i64 {code.get(entry, 3)}, 0")
        return code.let(f"or i1 {last}, {code.let(f'icmp ne i64 {code.get(failed, 0)}, 0')}")

    code.until(step)
    return code.get(failed, 0)


def runtime_kernels() -> list[Kernel]:
    writers: list[Callable[[_Runtime], Operand | None]] = [
        _run_plan,
        _serve,
        lambda code: code.announce("%operands", _POSTED, _HELPER_BELL),
        lambda code: code.announce("%operands", _CLOSED, _HELPER_BELL),
        lambda code: code.collect("%operands"),
    ]
    kernels = [_Runtime() for _ in writers]
    for kernel, write in zip(kernels, writers, strict=True):
        kernel.finish(write(kernel) or 0)
    return [*kernels]


class Entries(NamedTuple):
    run_plan: Any
    serve: Any
    post: Any
    close: Any
    collect: Any


@functools.cache
def entries() -> Entries:
    return Entries(*map(_SIGNATURE, addresses(runtime_kernels())))


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Helper:
    """A thread that runs kernels for as long as this object lives."""

    def __init__(self, spins: int) -> None:
        """Either side polls `spins` times, about a nanosecond each, before it goes to sleep."""
        # Python's own locks are a portable way for machine code to sleep.
        api = ctypes.pythonapi
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", api))
        self._desk = desk = np.zeros(_DESK_SIZE, np.int64)
        desk[[_ACQUIRE, _RELEASE]] = [
            *map(address_of, (api.PyThread_acquire_lock, api.PyThread_release_lock))
        ]
        desk[[_SPINS, _HELPER_BELL + 1, _OWNER_BELL + 1]] = spins, allocate(), allocate()
        self.address, self._entries = desk.ctypes.data, entries()
        thread = threading.Thread(target=entries().serve, args=(self.address, 0, 0), daemon=True)
        thread.start()
        weakref.finalize(self, _dismiss, desk, thread)

    def start(self, plan: "Plan") -> None:
        self._desk[_KERNEL : _PARTS + 1] = plan.step[0], plan.address, 0, 1
        self._entries.post(self.address, 0, 0)

    def finish(self) -> None:
        if self._entries.collect(self.address, 0, 0):
            raise index_error()


def _dismiss(desk: np.ndarray, thread: threading.Thread) -> None:
    if thread.is_alive():  # It is not, in a forked child.
        entries().collect(desk.ctypes.data, 0, 0)
        entries().close(desk.ctypes.data, 0, 0)
        thread.join()


class Plan:
    def __init__(self, steps: Iterable[Sequence[int]], helpers: Sequence[Helper] = ()) -> None:
        self._helpers = helpers
        self._desks = np.array([0, *(helper.address for helper in helpers)], np.int64)
        numbers = [number for step in steps for number in step]
        self._array = np.array([self._desks.ctypes.data, *numbers, 0], np.int64)
        self.address = self._array.ctypes.data
        # With its arguments converted in advance, a call through ctypes takes a third of the time.
        bare = ctypes.CFUNCTYPE(ctypes.c_int)(address_of(entries().run_plan))
        self.run = functools.partial(bare, ctypes.c_void_p.from_param(self.address))
        """Gives 0 unless an index was out of range."""
        self.step = address_of(bare), self.address, 1
        """This plan, as a step of another."""

    def __call__(self) -> None:
        if self.run():
            raise index_error()


def index_error() -> IndexError:
    return IndexError("An index is out of range in compiled code. compile=false shows where.")
