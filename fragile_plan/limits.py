"""The limits of size in docs/limits.md, and what this process may use of the machine."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from fragile_plan.errors import InvalidValueError

# Kernels count in int64.
MAX_COUNT = 2**63 - 1
# The tree holds the steps of a move in int32.
MAX_DT = 2**31 - 1
# Samples for one decision, where nothing else ends it: minutes on the fastest simulator.
MAX_SAMPLES = 10**9
# Each walker draws this many in every selection, inside a kernel that Ctrl-C cannot stop.
MAX_RIVALS = 10**6
# Processes, islands or actors. Each costs tens of milliseconds before any search begins.
MAX_WORKERS = 10_000

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# In versions 2 and 1 of Linux's control groups: the limit, the use, and what of it can be dropped.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:  # Another version of control groups, or another system.
        return []


def _groups(controller: str) -> Iterator[Path]:
    for line in _words(_OWN_GROUPS):
        controllers, _, path = line.partition(":")[2].partition(":")
        if path and (not controllers or controller in controllers.split(",")):
            group = Path(path.lstrip("/"))
            yield from (_GROUPS / controllers / folder for folder in (group, *group.parents))


def usable_cores() -> int:
    """Return the number of cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for group in _groups("cpu"):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        share = [word for name in names for word in _words(group / name)]
        if len(share) == 2 and share[0].isdecimal():  # No quota is "max" or -1.
            cores = min(cores or 1, math.ceil(int(share[0]) / int(share[1])))
    return cores or 1


def free_memory() -> int:
    """Return the bytes that this process can still have, within its container's limit."""
    free = psutil.virtual_memory().available
    for group in _groups("memory"):
        for limit_file, use_file, cache in _MEMORY_FILES:
            sizes = _words(group / limit_file) + _words(group / use_file)
            if len(sizes) == 2 and sizes[0].isdecimal():
                stats = _words(group / "memory.stat")
                spare = int(stats[stats.index(cache) + 1]) if cache in stats else 0
                free = min(free, max(int(sizes[0]) - int(sizes[1]) + spare, 0))
    return free


def check_memory(name: str, count: int, each: int, where: str = "", fix: str = "") -> None:
    if count * each > (free := free_memory()):
        raise InvalidValueError(
            f"{name}={count} needs about {count * each / 1e9:,.1f} GB{where}, and "
            f"{free / 1e9:,.1f} GB is free. Use at most {free // each:,}{fix}."
        )
