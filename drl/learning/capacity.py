"""Refuse at the start what would run out of memory hours later."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from drl.errors import ConfigError

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of control groups: its folder, the limit's file, and what cannot be reclaimed.
_VERSIONS = {
    "": ("", "memory.max", "anon"),
    "memory": ("memory", "memory.limit_in_bytes", "total_rss"),
}
_SMALL = 2**24


def require_memory(size: int, setting: str, device: torch.device | None = None) -> None:
    if size < _SMALL:
        return
    limits = [(psutil.virtual_memory().available, "memory"), *_allowances()]
    if device is not None and device.type == "cuda":
        limits.append((torch.cuda.mem_get_info(device)[0], "GPU memory"))
    limit, place = min(limits)
    if size > limit:
        raise ConfigError(
            f"{setting} needs {size / 1e9:,.1f} GB, but the limit is the {limit / 1e9:,.1f} GB"
            f" of {place} that is free."
        )


def _allowances() -> Iterator[tuple[int, str]]:
    """What a container or a Slurm job has left. The machine's free memory says nothing of it."""
    per_cpu, cpus = (int(os.environ.get(f"SLURM_{n}", 0)) for n in ("MEM_PER_CPU", "CPUS_ON_NODE"))
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or per_cpu * cpus:
        yield megabytes * 2**20 - psutil.Process().memory_info().rss, "the Slurm job's memory"
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        for controller in _VERSIONS.keys() & controllers.split(","):
            root, limit_file, used = _VERSIONS[controller]
            group = Path(path.lstrip("/"))
            for folder in (GROUPS / root / above for above in (group, *group.parents)):
                with contextlib.suppress(OSError, ValueError):  # No such group, or no limit.
                    usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    left = int((folder / limit_file).read_text()) - int(usage.get(used, 0))
                    yield left, "this container's or job's memory"
