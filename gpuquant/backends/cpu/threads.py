"""How many threads the cpu backend may use."""

import operator
import os

_limit: int | None = None


def set_num_threads(count: int | None) -> None:
    """Limit the threads that the cpu backend uses for one call.

    Parameters
    ----------
    count : int or None
        The caller's own thread included. None restores the default, which is GPUQUANT_NUM_THREADS,
        or else the number of cores that this process may use.

    Raises
    ------
    ValueError
        If `count` is below 1.

    Examples
    --------
    >>> gq.set_num_threads(1)
    >>> gq.get_num_threads()
    1
    >>> gq.set_num_threads(None)
    """
    global _limit
    if count is not None and operator.index(count) < 1:
        raise ValueError(f"count is {count}; expected at least 1, or None")
    _limit = count


def get_num_threads() -> int:
    """Return the most threads that the cpu backend uses for one call.

    Raises
    ------
    ValueError
        If GPUQUANT_NUM_THREADS is set, and is no positive integer.

    Examples
    --------
    >>> gq.get_num_threads() >= 1
    True
    """
    if _limit is not None:
        return _limit
    if setting := os.environ.get("GPUQUANT_NUM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"GPUQUANT_NUM_THREADS is {setting!r}; expected a positive integer")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
