"""Users' Python objects as plain data and back, for what a resume must not lose."""

import collections
import contextlib
import dataclasses
import enum
import functools
import io
import logging
import random
import sys
import types
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from drl.settings import Settings

_KIND = "drl.kind"
LEFT_ALONE = {_KIND: "fixture"}
_REFILLED = (list, dict, set, collections.deque)
_ATOMS = (bool, int, float, complex, str, bytes, type(None))
_FIXTURES = (
    *(type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType),
    *(io.IOBase, logging.Logger, PurePath, np.dtype, np.ufunc, torch.dtype, torch.device),
    *(functools.partial, Settings, gym.Env, gym.vector.VectorEnv, gym.Space),
)
"""Set up by a constructor and never learnt, so there is nothing to save. A class of ours joins
them by having an attribute `holds_no_state`."""


class Unsavable(Exception):
    pass


def capture(value: Any, name: str, within: tuple[int, ...] = ()) -> Any:
    """Arrays and tensors are not copied. `name` is for the message of `Unsavable`."""
    kind, within = type(value), (*within, id(value))

    def each(items: Any) -> list[Any]:
        return [capture(item, name, within) for item in items]

    def tagged(tag: str, content: Any) -> dict[str, Any]:
        return {_KIND: tag, "content": content, "class": f"{kind.__module__}:{kind.__qualname__}"}

    if kind in _ATOMS or isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        return value
    if isinstance(value, np.str_):
        return str(value)
    if id(value) in within[:-1] or isinstance(value, _FIXTURES) or hasattr(kind, "holds_no_state"):
        return dict(LEFT_ALONE)
    if kind in (list, tuple):
        return kind(each(value))
    if kind is dict and all(map(_is_key, value)):
        return {key: capture(item, name, within) for key, item in value.items()}
    if isinstance(value, np.random.Generator):
        return tagged("generator", value.bit_generator.state)
    if isinstance(value, random.Random):
        return tagged("generator", value.getstate())
    if isinstance(value, np.random.RandomState | torch.Generator):
        return tagged("generator", value.get_state())
    if isinstance(value, enum.Enum):
        return tagged("enum", value.name)
    if kind is collections.deque:
        return tagged("deque", (each(value), value.maxlen))
    if kind in (set, frozenset):
        return tagged(kind.__name__, each(sorted(value, key=repr)))
    if isinstance(value, dict):
        return tagged("mapping", each(value.items()))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return tagged("fields", each(value))
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return tagged("state_dict", capture(dict(value.state_dict()), name, within))
    if dataclasses.is_dataclass(value) or (hasattr(value, "__dict__") and _is_pure_python(kind)):
        names = vars(value) if hasattr(value, "__dict__") else kind.__slots__
        found = {key: capture(getattr(value, key), f"{name}.{key}", within) for key in names}
        return tagged("object", found)
    raise Unsavable(f"{name} holds a {kind.__name__}, which cannot be saved")


def _is_key(key: Any) -> bool:
    return all(map(_is_key, key)) if type(key) is tuple else type(key) in _ATOMS or np.isscalar(key)


def _is_pure_python(kind: type) -> bool:
    """Otherwise some of its state may lie outside its attributes."""
    own = [base for base in kind.__mro__[:-1] if base is not types.SimpleNamespace]
    return not issubclass(kind, Iterator) and all("__module__" in vars(base) for base in own)


def restored(current: Any, saved: Any) -> Any:
    """What `capture` saw. `current` is the constructor's value, which is reused where it can be."""
    if isinstance(saved, dict) and _KIND in saved:
        return _restored_object(current, saved[_KIND], saved.get("content"), saved.get("class", ""))
    if isinstance(current, np.random.Generator | random.Random):  # Formats 1 and 2 have no tag.
        return _restored_generator(current, saved) if saved is not None else None
    if isinstance(saved, Tensor | np.ndarray):
        return _restored_array(current, saved)
    if isinstance(saved, list | tuple):
        return type(saved)(_restored_items(current, saved))
    if isinstance(saved, dict):
        known = current if isinstance(current, dict) else {}
        return {key: restored(known.get(key), item) for key, item in saved.items()}
    return saved


def restore_attribute(owner: Any, name: str, saved: Any, assign: Any = setattr) -> None:
    """Others may hold the same container or tensor, so it is refilled, or left if it is right."""
    current: Any = getattr(owner, name, None)
    with contextlib.suppress(Unsavable):
        is_set = name in vars(owner) if hasattr(owner, "__dict__") else hasattr(owner, name)
        if is_set and same(capture(current, name, (id(owner),)), saved):
            return
    value = restored(current, saved)
    if value is not current and type(value) is type(current) and isinstance(value, _REFILLED):
        current.clear()
        (current.update if isinstance(current, dict | set) else current.extend)(value)
    elif _fits_unfilled_tensor(current, value):
        current.copy_(value)
        current._drl_filled = True  # A second name for it has since been given another value.
    else:
        assign(owner, name, value)


def _fits_unfilled_tensor(current: Any, value: Any) -> bool:
    both = isinstance(current, Tensor) and isinstance(value, Tensor) and current is not value
    alike = both and (current.shape, current.dtype) == (value.shape, value.dtype)
    return alike and not hasattr(current, "_drl_filled")


def _restored_generator(generator: Any, state: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)
    return generator


def _restored_items(current: Any, saved: Any) -> list[Any]:
    known = list(current) if isinstance(current, list | tuple | collections.deque) else []
    return [restored(known[i] if i < len(known) else None, item) for i, item in enumerate(saved)]


def _restored_array(current: Any, saved: Any) -> Any:
    """A view or a trained weight is known elsewhere by its memory, so it is filled in place."""
    fits = isinstance(current, type(saved)) and current.shape == saved.shape
    if isinstance(saved, np.ndarray):
        if not (fits and current.base is not None and current.flags.writeable):
            return saved.copy()
        current[...] = saved
    elif fits and (current.requires_grad or current._base is not None):
        current.detach().copy_(saved)
    else:
        device = current.device if isinstance(current, Tensor) else torch.get_default_device()
        return saved.to(device, copy=True)
    return current


def _restored_object(current: Any, tag: str, content: Any, class_name: str) -> Any:
    if tag == "fixture":
        return current
    if tag == "deque":
        return collections.deque(_restored_items(current, content[0]), content[1])
    if tag in ("set", "frozenset"):
        return {"set": set, "frozenset": frozenset}[tag](_restored_items(None, content))
    if type(current).__qualname__ != class_name.partition(":")[2]:
        current = None
    kind = type(current) if current is not None else _loaded_class(class_name, tag)
    if tag == "generator":
        new = np.random.default_rng if kind is np.random.Generator else kind
        return _restored_generator(current or new(), content)
    if tag == "enum":
        return kind[content]
    if tag == "fields":
        return kind._make(_restored_items(current, content))
    if tag == "mapping":
        mapping = kind() if current is None else current
        make = getattr(mapping, "default_factory", None) or (lambda: None)
        pairs = [(restored(None, key), item) for key, item in content]
        items = {key: restored(mapping[key] if key in mapping else make(), x) for key, x in pairs}
        mapping.clear()
        for key, item in items.items():
            mapping[key] = item
        return mapping
    if tag == "state_dict":
        current.load_state_dict(restored(None, content))
        return current
    current = object.__new__(kind) if current is None else current
    for key, item in content.items():
        restore_attribute(current, key, item, object.__setattr__)
    return current


def _loaded_class(name: str, tag: str) -> Any:
    """A file never causes an import, and can call for nothing but a container of data."""
    module, _, path = name.partition(":")
    kind: Any = sys.modules.get(module)
    for part in path.split("."):
        kind = vars(kind).get(part) if hasattr(kind, "__dict__") else None
    allowed = isinstance(kind, type) and {
        "enum": issubclass(kind, enum.Enum),
        "fields": issubclass(kind, tuple),
        "mapping": kind in (dict, collections.Counter, collections.OrderedDict),
        "generator": kind
        in (np.random.Generator, np.random.RandomState, random.Random, torch.Generator),
        "object": dataclasses.is_dataclass(kind)
        or kind is types.SimpleNamespace
        or not is_installed(module),
    }.get(tag)
    if not allowed:
        raise Unsavable(f"a {name} can be restored only if the constructor makes it")
    return kind


def require_restorable(constructed: Any, saved: Any, name: str) -> None:
    """Of two captures: whatever the first lacks, `restored` must be able to make."""
    if isinstance(saved, dict) and _KIND in saved:
        if not (isinstance(constructed, dict) and constructed.get("class") == saved.get("class")):
            constructed = {}
            try:
                if saved[_KIND] not in ("fixture", "deque", "set", "frozenset"):
                    _loaded_class(saved["class"], saved[_KIND])
            except Unsavable as reason:
                raise Unsavable(f"{name} changed, and {reason}") from None
        if saved[_KIND] != "mapping":  # Its values are made by its factory.
            require_restorable(constructed.get("content"), saved.get("content"), name)
    elif isinstance(saved, dict | list | tuple):
        pairs = enumerate(constructed) if isinstance(constructed, list | tuple) else ()
        known = constructed if isinstance(constructed, dict) else dict(pairs)
        for key, item in saved.items() if isinstance(saved, dict) else enumerate(saved):
            if isinstance(item, dict | list | tuple):
                require_restorable(known.get(key), item, key if isinstance(key, str) else name)


def is_installed(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    in_python = module.partition(".")[0] in sys.stdlib_module_names
    return in_python or not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)


def same(a: Any, b: Any) -> bool:
    """For what `capture` returns."""
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(item, b[key]) for key, item in a.items())
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, Tensor):
        return a.dtype == b.dtype and torch.equal(a.cpu(), b.cpu())
    if isinstance(a, np.ndarray):
        return a.dtype == b.dtype and np.array_equal(a, b)
    return bool(a == b)
