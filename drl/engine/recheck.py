"""Tell whether a guard's checks still hold, as quickly as can be, since every call asks."""

import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from drl.engine.guards import ABSENT, ENTRY, Check
from drl.engine.kernel import Kernel, addresses
from drl.engine.threads import address_of


def quick_test(checks: Iterable[Check]) -> Callable[[], bool]:
    """Whether all of them hold, as one expression."""
    scope: dict[str, Any] = {"ABSENT": ABSENT}
    entries, entry_terms, other_terms = [], [], []
    for i, check in enumerate(checks):
        _, read, holder, key, value = check
        scope |= {f"h{i}": holder, f"k{i}": key, f"v{i}": value}
        now = read.format(f"h{i}", f"k{i}")
        term = f"{now} == v{i}" if check.is_by_value else f"{now} is v{i}"
        if read == ENTRY and type(holder) is dict and type(key) is str:
            entries.append(check)
            entry_terms.append(term)
        else:
            other_terms.append(term)
    if entries:
        scope["same_objects"] = _same_objects(entries)
        # A number that was replaced by an equal one passes only the second test.
        other_terms.append(f"(same_objects() or {' and '.join(entry_terms)})")
    test = " and ".join(other_terms) or "True"
    exec(f"def test():\n try: return {test}\n except Exception: return False", scope)
    return scope.pop("test")


def _same_objects(entries: Sequence[Check]) -> Callable[[], int]:
    """Whether each dict still has the very object under its key. The caller keeps them alive.

    Most checks are of this kind, and machine code makes them in a fraction of Python's time.
    """
    look_up = address_of(ctypes.pythonapi.PyDict_GetItemWithError)
    rows = [id(x) for check in entries for x in (check.holder, check.key, check.value)]
    table = np.array([look_up, len(entries), *rows], np.uint64)
    holding_the_lock = ctypes.PYFUNCTYPE(ctypes.c_int)(*addresses([comparing_kernel()]))
    return functools.partial(holding_the_lock, table.ctypes.data_as(ctypes.c_void_p))


@functools.cache
def comparing_kernel() -> Kernel:
    code = Kernel()

    def read(table: str, index: int, kind: str = "ptr") -> str:
        return code.let(f"load {kind}, ptr {code.offset(table, 'i64', (index, 1))}")

    def compare(entry: str, so_far: str) -> list[str]:
        row = code.offset("%operands", "i64", (entry, 3), (2, 1))
        found = code.let(f"call ptr {look_up}(ptr {read(row, 0)}, ptr {read(row, 1)})")
        return [code.let(f"and i1 {so_far}, {code.let(f'icmp eq ptr {found}, {read(row, 2)}')}")]

    look_up, count = read("%operands", 0), read("%operands", 1, "i64")
    (same,) = code.repeat(0, count, 1, compare, [("i1", "true")])
    code.finish(code.let(f"zext i1 {same} to i64"))
    return code
