"""How many threads the cpu backend may use."""

import operator
import os

_limit: int | None = None


def set_num_threads(count: int | None) -> None:
    """Limits the cpu backend to `count` threads, the caller's included. None restores the default.

    The default is GPUQUANT_NUM_THREADS, or else the number of cores that this process may use.
    """
    global _limit
    if count is not None and operator.index(count) < 1:
        raise ValueError(f"count is {count}; expected at least 1, or None")
    _limit = count


def get_num_threads() -> int:
    """The most threads that the cpu backend uses for one call."""
    if _limit is not None:
        return _limit
    if setting := os.environ.get("GPUQUANT_NUM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"GPUQUANT_NUM_THREADS is {setting!r}; expected a positive integer")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
