"""Put statements in order: fuse assignments into loops, drop dead ones, and share memory."""

import collections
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


def fused(statements: Sequence[Statement], is_temporary: Callable[[int], bool]) -> list[Step]:
    """Each assignment moves up to just after what it depends on, and into that loop if it can."""
    steps: list[Step] = []
    touches: dict[int, list[tuple[Access, Step]]] = collections.defaultdict(list)

    def near(access: Access) -> list[tuple[Access, Step]]:
        storage = access.view.storage  # Lasting ones can share memory, through NumPy say.
        return touches[storage if is_temporary(storage) else 0]

    for statement in statements:
        own = accesses(statement)
        if isinstance(statement, Assignment):
            clashes = [(a, b, step) for a in own for b, step in near(a) if _clash(a, b)]
            home: Step = _placed(statement, steps, clashes)
        else:
            steps.append(home := statement)
        for access in own:
            near(access).append((access, home))
    return steps


def _clash(a: Access, b: Access) -> bool:
    return (a.writes or b.writes) and a.view.address < b.end and b.view.address < a.end


def _placed(
    assignment: Assignment, steps: list[Step], clashes: list[tuple[Access, Access, Step]]
) -> Loop:
    place, earlier = len(steps), {step for *_, step in clashes}
    while place and steps[place - 1] not in earlier:
        place -= 1
    latest = [(a, b) for a, b, step in clashes if step is steps[place - 1]]
    in_step = all(a.in_step and b.in_step and a.view == b.view for a, b in latest)
    # What depends on nothing may join any loop, and otherwise waits until it is needed.
    for step in steps[place - in_step : place + 1] if place else steps:
        if isinstance(step, Loop) and _can_join(assignment, step):
            step.assignments.append(assignment)
            return step
    is_small = math.prod(assignment.shape) <= _SMALL
    steps.insert(place if place or is_small else len(steps), loop := Loop([assignment]))
    return loop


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
