"""An env that draws from the global generator of NumPy, `random` or torch gets its own stream."""

import contextlib
import dis
import pickle
import random
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from drl.envs.seeds import derive_seed
from drl.state import is_installed


class _Global(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seed: Callable[[int], Any]


def _get_numpy() -> Any:
    return np.random.get_state(legacy=False)


_GLOBALS = {
    "numpy": _Global(_get_numpy, np.random.set_state, np.random.seed),
    "random": _Global(random.getstate, random.setstate, random.seed),
    "torch": _Global(torch.get_rng_state, torch.set_rng_state, torch.default_generator.manual_seed),
}
_TORCH_DRAWS = re.compile("rand|normal$|bernoulli|multinomial|poisson|distributions|manual_seed")


def states() -> dict[str, Any]:
    return {name: generator.get() for name, generator in _GLOBALS.items()}


def set_states(saved: dict[str, Any]) -> None:
    for name, state in saved.items():
        _GLOBALS[name].set(state)


def seed_all(seed: int) -> None:
    for generator in _GLOBALS.values():
        generator.seed(seed)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds all three, and puts them back afterwards."""
    before = states()
    seed_all(seed)
    try:
        yield
    finally:
        set_states(before)


def drawn_from(work: Callable[[], Any]) -> set[str]:
    def fingerprints() -> dict[str, bytes]:
        found = states()
        return {n: pickle.dumps(x.numpy() if n == "torch" else x) for n, x in found.items()}

    before = fingerprints()
    work()
    return {name for name, after in fingerprints().items() if after != before[name]}


class Streams:
    """Swaps an env's own states in around each of its calls. That takes some microseconds."""

    def __init__(self, names: Iterable[str]) -> None:
        self.states: dict[str, Any] = {name: _GLOBALS[name].get() for name in sorted(names)}

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        outside = {name: _GLOBALS[name].get() for name in self.states}
        set_states(self.states)
        try:
            return function(*args, **kwargs)
        finally:
            self.states = {name: _GLOBALS[name].get() for name in self.states}
            set_states(outside)

    def seed(self, seed: int) -> None:
        for name in self.states:
            self.call(_GLOBALS[name].seed, derive_seed(seed, name))


def mentioned_by(objects: Iterable[Any]) -> set[str]:
    """The generators that these objects' code may draw from, however rarely.

    It follows the names in their classes through the user's own modules. Naming one too many costs
    only time.
    """
    found: set[str] = set()
    waiting: list[Any] = [x for owner in objects for x in (owner, *vars(owner).values())]
    homes = {base.__module__ for owner in objects for base in type(owner).__mro__}
    seen: dict[int, Any] = {}
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)] = value
        owner = getattr(value, "__self__", None) if callable(value) else None
        if value is random or owner is random._inst:  # type: ignore[attr-defined]
            found.add("random")
        elif value is np.random or value is np.random.seed or owner is np.random.mtrand._rand:
            found.add("numpy")
        elif isinstance(value, types.FunctionType) and _is_users(value.__module__, homes):
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            enclosed = {
                name: cell.cell_contents for name, cell in cells if cell != types.CellType()
            }
            for root, names in _dotted_names(value.__code__, value.__globals__ | enclosed):
                found |= {"numpy"} if "rvs" in names else set()  # SciPy's distributions.
                if root is torch and any(map(_TORCH_DRAWS.match, names)):
                    found.add("torch")
                while names and isinstance(root, types.ModuleType):
                    root = getattr(root, names.pop(0), None)
                waiting.append(root)
        elif isinstance(value, type):
            own = (base for base in value.__mro__ if _is_users(base.__module__, homes))
            waiting += [getattr(x, "__func__", x) for base in own for x in vars(base).values()]
        elif isinstance(value, torch.nn.Module | torch.distributions.Distribution):
            found.add("torch")
        elif not isinstance(value, types.ModuleType):
            waiting.append(type(value))
    return found


def _dotted_names(code: types.CodeType, scope: dict[str, Any]) -> list[tuple[Any, list[str]]]:
    """Each `a.b.c` in the code, as what `a` is, if that is known, and the names that follow."""
    found: list[tuple[Any, list[str]]] = [(None, [])]
    imported = None
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            found[-1][1].append(step.argval)
        elif step.opname == "IMPORT_NAME":
            imported = sys.modules.get(step.argval)
        elif step.opname == "IMPORT_FROM":
            imported = getattr(imported, step.argval, imported)
        elif imported and step.opname.startswith("STORE_"):
            scope, imported = {**scope, step.argval: imported}, None
        elif isinstance(step.argval, types.CodeType):
            found += _dotted_names(step.argval, scope)
        else:
            is_name = step.opname.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST"))
            found.append((scope.get(step.argval) if is_name else None, []))
    return found


def _is_users(module: str | None, homes: set[str]) -> bool:
    """Part of the env's own package, or of none that is installed."""
    package = str(module).partition(".")[0]
    if package in ("gymnasium", "drl", "numpy", "torch", *sys.stdlib_module_names):
        return False
    return any(home.partition(".")[0] == package for home in homes) or not is_installed(str(module))
