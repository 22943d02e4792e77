"""Users' classes by name. Nothing here imports anything; `imports.py` does."""

import sys
import weakref
from typing import Any

from drl.errors import ConfigError

_named: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
"""Those handed over from Python, which a function or a notebook may have defined."""


def name_of(kind: type) -> str:
    """`module:Class`, by which this process will find it again."""
    remember({(name := f"{kind.__module__}:{kind.__qualname__}"): kind})
    return name


def remember(classes: dict[str, type]) -> None:
    _named.update(classes)


def split(target: str) -> tuple[str, str]:
    module, _, name = target.rpartition(":" if ":" in target else ".")
    if not module:
        raise ConfigError(f"'{target}' should have the form module:Class.")
    return module, name


def is_loaded(target: str) -> bool:
    return target in _named or split(target)[0] in sys.modules


def loaded_class(target: str, base: type) -> Any:
    """Only subclasses of `base` pass, so a saved config cannot name an arbitrary callable."""
    module, name = split(target)
    found = _named.get(target) or getattr(sys.modules.get(module), name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        passed = module == "__main__" or "<locals>" in name
        advice = " It came from a script or a notebook, so pass the class again." * passed
        raise ConfigError(f"'{target}' does not name a subclass of {base.__name__}.{advice}")
    return found
