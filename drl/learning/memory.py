"""Refuse at the start what would run out of memory hours later."""

import psutil
import torch

from drl.errors import ConfigError


def require_memory(size: int, setting: str, device: torch.device | None = None) -> None:
    limit, place = psutil.virtual_memory().available, "memory"
    if device is not None and device.type == "cuda":
        limit, place = min((limit, place), (torch.cuda.mem_get_info(device)[0], "GPU memory"))
    if size > limit:
        raise ConfigError(
            f"{setting} needs {size / 1e9:,.1f} GB, but the limit is the {limit / 1e9:,.1f} GB"
            f" of {place} that is free."
        )
