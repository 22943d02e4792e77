"""Note the Python state that a call depends on, so that a change in it can be noticed.

As each function is entered, the names in its code are followed from the objects that it can reach
and that are older than the call. That finds all that it can read or write, and perhaps more.
"""

import collections
import functools
import hashlib
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from drl.garbage import collection_paused

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
_CODE = (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType, np.ufunc)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_LIBRARIES = {"torch", "numpy", "pydantic", *sys.stdlib_module_names}
_PURE_MODULES = {"builtins", "math", "torch", "numpy", "collections", "itertools", "sys"}
_PURE_MODULES |= {"_operator", "_functools", "_abc", "_contextvars", "_warnings", "re", "_sre"}
_REFLECTION = {"getattr", "hasattr", "setattr", "vars", "__dict__"}
_TRAVERSAL = {"parameters", "buffers", "modules", "children", "state_dict", "apply"}
_MOST_ITEMS, _MOST_BYTES = 1000, 2**16
ABSENT, ENTRY, _ADDRESS = object(), "{0}[{1}]", "{0}()"


class Check(NamedTuple):
    label: str
    read: str
    """An expression in the `holder` {0} and the `key` {1}, which gave `value`."""
    holder: Any
    key: Any
    value: Any

    @property
    def is_of_plain_value(self) -> bool:
        return isinstance(self.value, _PLAIN) and self.read != _ADDRESS

    @property
    def is_by_value(self) -> bool:
        """An equal object will do in place of `value`."""
        value = self.value
        return isinstance(value, (*_PLAIN, frozenset)) and value is not None and value == value

    def holds(self) -> bool:
        try:
            return _same(eval(self.read.format("self.holder", "self.key")), self.value)
        except (LookupError, ValueError):
            return False


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, (*_PLAIN, frozenset)) and bool(a == b))


class Guard:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.obstacle: str | None = None
        """Why no guard can vouch for a replay."""
        self.checks: dict[tuple[int, str, Any], Check] = {}
        self._older: dict[int, tuple[str, Any]] = {}
        """By id: what existed before the call, with its name."""
        self._snapshots: list[tuple[str, Callable[[], Any], Any]] = []
        """State that may change between calls, but not during one."""
        self._watched = [True]
        self._reach("self", function, ())
        self._snapshot("np.random", lambda: pickle.dumps(np.random.get_state(legacy=False)))
        self._snapshot("random", random.getstate)

    @contextmanager
    def watching(self) -> Iterator[None]:
        previous: Any = sys.getprofile()
        with collection_paused():  # Finalisers would seem to be part of the call.
            sys.setprofile(self._on_event)
            try:
                yield
            finally:
                previous.enable() if hasattr(previous, "enable") else sys.setprofile(previous)
        changed = [label for label, read, before in self._snapshots if read() != before]
        for label in [*(check.label for check in self.broken()), *changed]:
            self._obstruct(
                f"it changes {label}; do that outside, and pass the value as an argument"
            )

    def pin(self, tensors: Iterable[Tensor], device: str, differentiates: bool) -> None:
        """Compiled code holds on to these tensors' addresses, and to which have gradients."""
        for tensor in tensors:
            if id(tensor) in self._older:
                label, _ = self._older[id(tensor)]
                self._check(f"{label}.data", _ADDRESS, tensor.data_ptr, None, tensor.data_ptr())
                if tensor.device.type != device:  # A CUDA graph would keep its first value.
                    self._obstruct(f"it reads {label}, which is not on the {device} device")
                if differentiates and tensor.requires_grad:
                    self._check(f"{label}.requires_grad", "{0}.requires_grad", tensor, None, True)

    def broken(self) -> list[Check]:
        return [check for check in self.checks.values() if not check.holds()]

    def plain_values(self) -> str:
        values = [check.value for check in self.checks.values() if check.is_of_plain_value]
        return hashlib.sha256(repr(values).encode()).hexdigest()

    def _on_event(self, frame: types.FrameType, event: str, subject: Any) -> None:
        watched = self._watched
        try:
            if event == "call":
                module = str(frame.f_globals.get("__name__"))
                watched.append(_is_watched(module, frame.f_code.co_name, watched[-1]))
                if watched[-1]:
                    self._enter(frame)
            elif event == "return" and len(watched) > 1:
                watched.pop()
                if watched[-1] and id(subject) in self._older and frame.f_back:
                    self._reach(*self._older[id(subject)], _names(frame.f_back.f_code))
            elif watched[-1] and event == "c_call" and not _is_pure(subject):
                self._obstruct(f"it calls {subject.__qualname__}(); do that outside")
        except Exception as error:  # An unusual object must not break the call that is watched.
            self._obstruct(f"what {frame.f_code.co_qualname} reads cannot be followed ({error!r})")

    def _enter(self, frame: types.FrameType) -> None:
        names, values = _names(frame.f_code), list(frame.f_locals.values())
        for value in values:
            if id(value) in self._older:
                label, _ = self._older[id(value)]
                self._reach(label, value, _with_reflected(names, frame.f_code, values, value))
        for name in names:
            if (value := frame.f_globals.get(name, ABSENT)) is not ABSENT:
                if not isinstance(value, _CODE):
                    self._check(name, ENTRY, frame.f_globals, name, value)
                self._reach(name, value, names)

    def _reach(self, label: str, value: Any, names: tuple[str, ...], seen: Any = None) -> None:
        seen = set() if seen is None else seen
        if isinstance(value, _PLAIN) or id(value) in seen:
            return
        seen.add(id(value))
        first = id(value) not in self._older
        label, _ = self._older.setdefault(id(value), (label, value))
        for name, inner in self._contents(label, value, first):
            self._reach(name, inner, names, seen)
        for name, inner in self._attributes(label, value, names, first):
            self._reach(name, inner, names, seen)

    def _contents(self, label: str, value: Any, first: bool) -> Iterator[tuple[str, Any]]:
        """What can be had from `value` without naming it."""
        if isinstance(value, list | tuple | dict | collections.deque | set):
            if len(value) > _MOST_ITEMS:
                return self._obstruct(f"it reads {label}, which is long; keep that in a tensor")
            if isinstance(value, set):
                return self._check(label, "frozenset({0})", value, None, frozenset(value))
            items = list(value.items() if isinstance(value, dict) else enumerate(value))
            if not isinstance(value, tuple):
                self._check(label, "len({0})", value, None, len(value))
                for key, item in items:
                    self._check(f"{label}[{key!r}]", ENTRY, value, key, item)
            yield from ((f"{label}[{key!r}]", item) for key, item in items)
        elif isinstance(value, np.ndarray):
            if value.nbytes > _MOST_BYTES:
                return self._obstruct(f"it reads {label}, which is long; keep that in a tensor")
            self._check(label, "{0}.tobytes()", value, None, value.tobytes())
        elif isinstance(value, _GENERATORS) and first:
            self._snapshot(label, functools.partial(pickle.dumps, value))
        elif isinstance(value, types.MethodType):
            yield from ((label, value.__self__), (label, value.__func__))
        elif isinstance(value, functools.partial):
            yield from ((label, part) for part in (value.func, value.args, value.keywords))
        elif isinstance(value, types.FunctionType):
            yield from self._enclosed(label, value)
        elif isinstance(value, Iterator):
            self._obstruct(f"it reads the iterator {label}; pass the next value as an argument")

    def _enclosed(self, label: str, function: Any) -> Iterator[tuple[str, Any]]:
        yield label, getattr(function, "__wrapped__", None)
        if _package(function.__globals__.get("__name__")) in _LIBRARIES:
            return
        yield from ((label, default) for default in function.__defaults__ or ())
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name != "__class__" and cell != types.CellType():
                self._check(name, "{0}.cell_contents", cell, None, cell.cell_contents)
                yield name, cell.cell_contents

    def _attributes(
        self, label: str, value: Any, names: tuple[str, ...], first: bool
    ) -> Iterator[tuple[str, Any]]:
        is_code, kind = isinstance(value, _CODE), type(value)
        home = value.__name__ if kind is types.ModuleType else getattr(value, "__module__", None)
        if isinstance(value, Tensor) or (is_code and _package(home) in _LIBRARIES):
            return
        own = vars(value) if hasattr(value, "__dict__") else {}
        if first and not is_code:
            self._snapshot(f"{label}'s attributes", functools.partial(len, own))
        if _REFLECTION.intersection(names):  # It may ask for one that is yet to be set.
            self._check(f"{label}'s attributes", "len({0})", own, None, len(own))
        tables = [] if is_code else [own]
        if isinstance(value, nn.Module):
            tables += [value._modules, value._parameters, value._buffers]
            names = self._with_members(label, value, names)
        shared = [vars(c) for c in (value if isinstance(value, type) else kind).__mro__]
        for name in (*names, "__call__"):
            path = f"{label}.{name}"
            if table := next((table for table in tables if name in table), None):
                if not _is_frozen(kind):
                    self._check(path, ENTRY, table, name, table[name])
                yield path, table[name]
            elif common := next((table for table in (own, *shared) if name in table), None):
                inner = common[name]
                if isinstance(inner, types.MemberDescriptorType) and not name.startswith("__"):
                    inner = getattr(value, name, ABSENT)
                    self._check(path, "getattr({0}, {1}, ABSENT)", value, name, inner)
                elif not (isinstance(inner, _CODE) or hasattr(inner, "__get__")):
                    self._check(path, ENTRY, common, name, inner)
                    self._check(path, "({1} in {0})", own, name, name in own)
                yield path, inner

    def _with_members(
        self, label: str, module: nn.Module, names: tuple[str, ...]
    ) -> tuple[str, ...]:
        """Adds what torch itself reaches on the code's behalf."""
        traverses = _TRAVERSAL.intersection(name.removeprefix("named_") for name in names)
        if traverses or isinstance(module, _CONTAINERS):
            tables: list[Any] = [module._modules, module._parameters, module._buffers]
            for table in filter(None, tables):
                self._check(label, "len({0})", table, None, len(table))
                names = (*names, *table)
        return (*names, *(n for n in ("_forward_hooks", "_forward_pre_hooks") if vars(module)[n]))

    def _check(self, label: str, read: str, holder: Any, key: Any, value: Any) -> None:
        self.checks.setdefault((id(holder), read, key), Check(label, read, holder, key, value))

    def _snapshot(self, label: str, read: Callable[[], Any]) -> None:
        self._snapshots.append((label, read, read()))

    def _obstruct(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle


def _is_frozen(kind: type) -> bool:
    """As an agent's settings are, whose fields therefore need no check."""
    as_dataclass = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    return bool(as_dataclass or getattr(kind, "model_config", {}).get("frozen"))


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


@functools.cache
def _is_watched(module: str, function: str, caller_is: bool) -> bool:
    if module.startswith("torch.nn.modules."):  # A layer reads its mode, rate and weights.
        return function.endswith("forward")
    if module.startswith("drl.engine") or _package(module) in ("torch", "importlib"):
        return False
    return caller_is if _package(module) in _LIBRARIES or module.startswith("namedtuple_") else True


def _is_pure(function: Any) -> bool:
    owner, name = function.__self__, function.__name__
    classes = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
    module = function.__module__ or next((c.__module__ for c in classes if name in vars(c)), None)
    return _package(module or "torch") in _PURE_MODULES and name not in ("print", "input", "open")


@functools.cache
def _names(code: types.CodeType) -> tuple[str, ...]:
    """Of attributes and globals, those in its comprehensions and lambdas included."""
    nested = (_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    return tuple(dict.fromkeys(sum(nested, code.co_names)))


def _with_reflected(
    names: tuple[str, ...], code: types.CodeType, values: list[Any], holder: Any
) -> tuple[str, ...]:
    """`getattr` may be asked for any name that starts like a string which is at hand."""
    if not _REFLECTION.intersection(names):
        return names
    texts = [text for text in (*code.co_consts, *values) if isinstance(text, str)]
    starts = tuple(text for text in texts if text.isidentifier())
    found = [n for n in dir(holder) if not n.startswith("__") and n.startswith(starts or "")]
    return (*names, *found)
