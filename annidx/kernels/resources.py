"""How many CPUs and how much memory this process may use, within any container's limits."""

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def host_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cpus() -> int:
    return int(min(host_cpus(), _cpu_quota()))


@cache
def usable_memory() -> float:
    """In bytes. It is infinite where the system does not tell."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)
    for folder in _cgroups("memory"):
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            limits += _numbers(folder / name)
    return min(limits)


@cache
def _cpu_quota() -> float:
    quotas = [math.inf]
    for folder in _cgroups("cpu"):
        first_version = _numbers(folder / "cpu.cfs_quota_us") + _numbers(
            folder / "cpu.cfs_period_us"
        )
        for share in _numbers(folder / "cpu.max"), first_version:
            if len(share) == 2:
                quotas.append(math.ceil(share[0] / share[1]))
    return min(quotas)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, in both versions.

    A container often sees its own group as the root, whatever path the membership names.
    """
    yield from (_CGROUPS, _CGROUPS / controller)
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(name.lstrip("/"))
                root = _CGROUPS / controller if controllers else _CGROUPS
                yield from (root / group for group in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """The positive ones. A file spells the lack of a limit as "max" or -1."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit() and int(word)]
    except OSError:
        return []
