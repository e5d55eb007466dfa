"""The processors and memory that this process may use, which a container can limit."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield this process's control group, of version 1 or 2, and those above it."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, own = CGROUPS / (controller if controllers else ""), Path(path.lstrip("/"))
                yield from (root / folder for folder in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Return the numbers in those of these files that exist. An unlimited "max" is left out."""
    words = [
        word for name in names for file in folder.glob(name) for word in file.read_text().split()
    ]
    return [int(word) for word in words if word.isdigit()]


@cache
def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _cgroup_folders("cpu"):
        match _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def free_memory() -> int:
    """Return the bytes that can still be allocated. The page cache counts as free."""
    import psutil

    limits, process = [psutil.virtual_memory().available], psutil.Process()
    if hasattr(psutil, "RLIMIT_AS"):  # as set by `ulimit -v`
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
    for folder in _cgroup_folders("memory"):
        for limit in _numbers(folder, "memory.max", "memory.limit_in_bytes"):
            usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            limits.append(limit - int(usage.get("anon") or usage.get("total_rss", "0")))
    return int(min(limits))
