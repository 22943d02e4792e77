"""A module whose `state_dict` also holds its plain attributes, so none can be forgotten."""

from typing import Any

import numpy as np
from torch import nn

_PLAIN = (bool, int, float, list, dict, np.ndarray, np.generic, np.random.Generator, type(None))


class Stateful(nn.Module):
    """Saves public numbers, lists, dicts, arrays and NumPy generators along with its tensors."""

    def __setattr__(self, name: str, value: Any) -> None:
        # Counters change on every step, and `nn.Module` takes microseconds over each.
        if type(value) in (int, float, np.ndarray) and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def get_extra_state(self) -> dict[str, Any]:
        return {
            name: value.bit_generator.state if isinstance(value, np.random.Generator) else value
            for name, value in vars(self).items()
            if isinstance(value, _PLAIN) and not name.startswith("_")
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            current = getattr(self, name, None)
            if isinstance(current, np.random.Generator):
                current.bit_generator.state = saved
            else:
                setattr(self, name, saved)
