"""What an env's `info` says about an episode that has ended."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from drl.errors import BrokenEnv

SUCCESS = "is_success"
Record = dict[str, float]
"""By key of `info`. NaN stands for None."""


def record(info: Mapping[str, Any], keys: Sequence[str]) -> Record:
    return {key: _number(key, info[key]) for key in (SUCCESS, *keys) if key in info}


def _number(key: str, value: Any) -> float:
    array = np.asarray(math.nan if value is None else value)
    if array.size != 1 or array.dtype.kind not in "biuf" or np.isinf(array).any():
        raise BrokenEnv(f"info[{key!r}] is {value!r:.80}, not one finite number or None")
    return float(array.item())


def means(records: Sequence[Record], known: Iterable[str] = ()) -> dict[str, float]:
    """By the name that they are shown under. `known` are keys that other episodes have had.

    Some envs mention success only when there is one, so an episode that is silent on it failed.
    """
    found = {}
    for key in dict.fromkeys([*known, *(key for each in records for key in each)]):
        values = [each[key] for each in records if not math.isnan(each.get(key, math.nan))]
        if key == SUCCESS and records:
            found["success_rate"] = sum(values) / len(records)
        elif values:
            found[key] = fmean(values)
    return found
