"""Put statements in order: fuse assignments into loops, drop dead ones, and share memory."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from drl.engine.expressions import Assignment, Loop, Product, View
from drl.engine.lowering import Statement
from drl.engine.trace import Call, tensors_in

Step = Loop | Product | Call
ALIGNMENT = 64
_SMALL = 64
_MOST_FUSED = 24  # Longer loops run out of registers.


class Access(NamedTuple):
    view: View
    end: int
    writes: bool
    in_step: bool
    """Each pass of a loop touches only its own entry."""


def accesses(statement: Statement) -> list[Access]:
    entrywise: list[View] = []
    if isinstance(statement, Assignment):
        written, read = [statement.target.over(statement.shape)], statement.views("fetch")
        entrywise = [view.over(statement.shape) for view in statement.views("load")]
    elif isinstance(statement, Product):
        written, read = [statement.target], [statement.left, statement.right]
        read += [statement.skipped] if statement.skipped else []
    else:
        written = [*map(View.of, tensors_in((statement.results, statement.written)))]
        read = [*map(View.of, statement.operands)]
    in_step = isinstance(statement, Assignment) and not statement.reduction
    return [
        *(Access(view, view.end, False, in_step) for view in entrywise),
        *(Access(view, view.end, False, False) for view in read),
        *(Access(view, view.end, True, in_step) for view in written),
    ]


def fused(statements: Sequence[Statement]) -> list[Step]:
    """Each assignment moves up to just after what it depends on, and into that loop if it can."""
    steps: list[tuple[Step, list[Access]]] = []
    for statement in statements:
        own = accesses(statement)
        if not isinstance(statement, Assignment):
            steps.append((statement, own))
            continue
        place, clashes = len(steps), []
        while place and not (clashes := _clashes(own, steps[place - 1][1])):
            place -= 1
        in_step = all(a.in_step and b.in_step and a.view == b.view for a, b in clashes)
        # What depends on nothing may join any loop, and otherwise waits until it is needed.
        nearby = steps[place - 1 : place] * in_step + steps[place : place + 1] if place else steps
        for step, touched in nearby:
            if isinstance(step, Loop) and _can_join(statement, step):
                step.assignments.append(statement)
                touched += own
                break
        else:
            is_small = math.prod(statement.shape) <= _SMALL
            steps.insert(place if place or is_small else len(steps), (Loop([statement]), own))
    return [step for step, _ in steps]


def _clashes(own: list[Access], earlier: list[Access]) -> list[tuple[Access, Access]]:
    return [
        (a, b)
        for a in own
        for b in earlier
        if a.view.address < b.end and b.view.address < a.end and (a.writes or b.writes)
    ]


def _can_join(assignment: Assignment, loop: Loop) -> bool:
    first = loop.assignments[0]
    same_shape = (
        assignment.target.over(assignment.shape).shape == first.target.over(first.shape).shape
    )
    reduces = assignment.reduction or first.reduction
    skips = assignment.unless_zero or first.unless_zero
    return same_shape and not (reduces or skips) and len(loop.assignments) < _MOST_FUSED


def pruned(steps: Sequence[Step], is_temporary: Callable[[int], bool]) -> list[Step]:
    """Without what no later step reads."""
    read_later: set[int] = set()
    kept: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, Product):
            home = step.target.storage
            if is_temporary(home) and home not in read_later:
                continue
        if not isinstance(step, Loop):
            read_later |= {a.view.storage for a in accesses(step) if not a.writes}
            kept.append(step)
            continue
        wanted: set[View] = set()  # Read further down this loop, and not yet supplied by it.
        needed, unneeded, fetched = [], set(), set()
        for assignment in reversed(step.assignments):
            *reads, (target, *_) = accesses(assignment)
            lasts = target.storage in read_later or not is_temporary(target.storage)
            if lasts or target in wanted:
                needed.append(assignment)
                unneeded |= set() if lasts else {target}
                wanted = wanted - {target} | {access.view for access in reads}
                fetched |= {access.view.storage for access in reads if not access.in_step}
        read_later |= fetched | {view.storage for view in wanted}
        if needed:
            kept.append(Loop(needed[::-1], frozenset(unneeded)))
    return kept[::-1]


def overwritable(step: Step, origins: dict[int, int]) -> list[tuple[int, int]]:
    """Pairs of storages, the first of which this step could write right over the second.

    `origins` are their addresses. A loop can, if it reads each entry just before it writes it.
    """
    if not isinstance(step, Loop):
        return []
    every = [access for assignment in step.assignments for access in accesses(assignment)]

    def layout(storage: int) -> View | None:
        own = [access for access in every if access.view.storage == storage]
        view = own[0].view
        if storage not in origins or not all(a.in_step and a.view == view for a in own):
            return None
        return view._replace(storage=0, address=view.address - origins[storage])

    written = {access.view.storage for access in every if access.writes}
    return [
        (new.view.storage, old.view.storage)
        for position, new in enumerate(every)
        if new.writes and new.view not in step.unneeded and (wanted := layout(new.view.storage))
        for old in every[:position]
        if old.view.storage not in written and layout(old.view.storage) == wanted
    ]


def arena_offsets(
    uses: Sequence[Sequence[int]], heirs: Sequence[list[tuple[int, int]]], sizes: dict[int, int]
) -> tuple[dict[int, int], int]:
    """Where each storage in `sizes` lies in one block, and that block's size.

    For each step, `uses` lists its storages and `heirs` what is `overwritable`. Reusing memory
    keeps a step's operands in the cache, and in that of the core that wrote them.
    """
    last = {storage: index for index, storages in enumerate(uses) for storage in storages}
    offsets: dict[int, int] = {}
    taken: dict[int, tuple[int, int]] = {}
    total = 0
    for index, storages in enumerate(uses):
        taken = {storage: span for storage, span in taken.items() if last[storage] >= index}
        for new, old in heirs[index]:
            is_free = old in taken and last[old] == index
            if is_free and new not in offsets and sizes.get(new) == sizes[old]:
                taken[new], offsets[new] = taken.pop(old), offsets[old]
        for storage in storages:
            if storage in offsets or storage not in sizes:
                continue
            start, size = 0, -(-sizes[storage] // ALIGNMENT) * ALIGNMENT
            for low, high in sorted(taken.values()):
                start = high if start + size > low else start
                if start + size <= low:
                    break
            offsets[storage], total = start, max(total, start + size)
            taken[storage] = start, start + size
    return offsets, total
