"""The cores and memory that this process may use, container limits included."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from lineal._errors import InputError
from lineal._text import in_bytes

_CGROUP = Path("/sys/fs/cgroup")


@cache
def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1


@cache
def usable_memory() -> float:
    limits = [math.inf]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int((_CGROUP / name).read_text()))
    return min(limits)


def require_room_for(terms: int, cause: str, matrices: int) -> None:
    """Refuse, before allocating, a model whose m × m matrices cannot fit."""
    terms = min(terms, 10**15)
    needed = matrices * 8 * terms**2
    if needed > usable_memory():
        raise InputError(
            f"The model has at least {terms:,} terms{cause}. An exact fit of that many needs "
            f"{in_bytes(needed)} of memory, and there is "
            f"{in_bytes(usable_memory())}. Use fewer terms, or --solver cg."
        )
