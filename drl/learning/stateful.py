"""A module whose `state_dict` also holds its plain attributes, so none can be forgotten."""

import random
from typing import Any

import numpy as np
from torch import nn

_PLAIN = (bool, int, float, list, dict, np.ndarray, np.generic, type(None))
_GENERATORS = (np.random.Generator, random.Random)


class Stateful(nn.Module):
    """Saves public numbers, lists, dicts, arrays and random generators along with its tensors."""

    def __setattr__(self, name: str, value: Any) -> None:
        # Counters change on every step, and `nn.Module` takes microseconds over each.
        if type(value) in (int, float, np.ndarray) and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def get_extra_state(self) -> dict[str, Any]:
        return {
            name: _state(value)
            for name, value in vars(self).items()
            if isinstance(value, _PLAIN + _GENERATORS)
            and not name.startswith("_")
            and name != "training"
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            current = getattr(self, name, None)
            if isinstance(current, np.random.Generator):
                current.bit_generator.state = saved
            elif isinstance(current, random.Random):
                current.setstate(saved)
            else:
                setattr(self, name, saved)


def _state(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return value.getstate() if isinstance(value, random.Random) else value
