"""A module whose `state_dict` also holds its other attributes, so none can be forgotten."""

import functools
from typing import Any, ClassVar

from torch import nn

from drl.state import LEFT_ALONE, capture, restore_attribute, same

_TORCH_OWN = {*vars(nn.Module()), "_compiled_call_impl"}
_PLAIN = {int, float, dict}


class Stateful(nn.Module):
    """Saves its attributes along with its tensors, except the private ones of drl's own classes."""

    unsaved: ClassVar[tuple[str, ...]] = ()
    """Attributes that a resume may leave as the constructor sets them."""

    def __setattr__(self, name: str, value: Any) -> None:
        # `nn.Module` takes a microsecond to set a counter or to find a submodule.
        own, kind = self.__dict__, type(value)
        if kind not in _PLAIN or type(own.get(name)) is not kind:
            super().__setattr__(name, value)
            if not isinstance(value, nn.Module):
                return
        own[name] = value

    def __delattr__(self, name: str) -> None:
        if name in self._modules:
            self.__dict__.pop(name, None)
        super().__delattr__(name)

    def add_module(self, name: str, module: nn.Module | None) -> None:
        if name in self._modules:
            self.__dict__.pop(name, None)
        super().add_module(name, module)

    def get_extra_state(self) -> dict[str, Any]:
        return attributes_of(self)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        set_attributes(self, state)


def attributes_of(module: nn.Module) -> dict[str, Any]:
    kind: type = type(module)
    skipped = {*_built_in_privates(kind), *module._modules, *getattr(module, "unsaved", ())}
    prefix, within = kind.__name__, (id(module),)
    found = {
        name: capture(value, f"{prefix}.{name}", within)
        for name, value in vars(module).items()
        if name not in skipped
    }
    return {name: value for name, value in found.items() if not same(value, LEFT_ALONE)}


def set_attributes(module: nn.Module, state: dict[str, Any]) -> None:
    for name, saved in state.items():
        restore_attribute(module, name, saved)


def layer_attributes(module: nn.Module) -> dict[str, Any]:
    """What no `state_dict` covers: a layer's mode and rates, and all that a user's own keeps."""
    if isinstance(module, Stateful):
        found = {}
    elif _is_built_in(type(module)):
        found = {n: x for n, x in vars(module).items() if type(x) is float and n[0] != "_"}
    else:
        found = attributes_of(module)
    return {**found, "training": module.training}


def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith(("drl.", "torch."))


@functools.cache
def _built_in_privates(kind: type) -> frozenset[str]:
    """These are caches and constants. A torch layer's public attributes are constants too."""
    names = set(_TORCH_OWN)
    for base in filter(_is_built_in, kind.__mro__):
        used = getattr(getattr(base.__init__, "__code__", None), "co_names", ())  # type: ignore[misc]
        names |= {name for name in used if name.startswith("_")}
    return frozenset(names)
