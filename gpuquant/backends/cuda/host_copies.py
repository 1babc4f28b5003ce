"""Copies into pinned memory on several threads. One thread is far slower than the bus."""

import threading
from collections.abc import Iterator, Sequence
from concurrent import futures
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.backends.cpu.threads import get_num_threads

_LEAST_SHARE = 1 << 20
"""The fewest bytes that a thread is given. Waking one for less costs more than it saves."""
_Copy = tuple[NDArray[Any], NDArray[Any]]


class HostCopies:
    """Shares copies among threads. NumPy does them, since it frees the GIL and needs no
    compiler."""

    def __init__(self) -> None:
        self._threads = get_num_threads()

    @cached_property
    def _pool(self) -> futures.Executor:
        return futures.ThreadPoolExecutor(self._threads, "gpuquant-copy")

    def copy(self, targets: Sequence[NDArray[Any]], sources: Sequence[NDArray[Any]]) -> None:
        total = sum([target.nbytes for target in targets])
        share = max(total // self._threads + 1, _LEAST_SHARE)
        # An executor takes no work once the main thread has ended.
        share = share if threading.main_thread().is_alive() else total + 1
        own, *others = _shared_out(zip(targets, sources, strict=True), share)
        started = [self._pool.submit(_copy_each, copies) for copies in others]
        try:
            _copy_each(own)
        finally:
            futures.wait(started)
        for one in started:
            one.result()

    def close(self) -> None:
        if pool := vars(self).pop("_pool", None):
            pool.shutdown()


def _shared_out(copies: Iterator[_Copy], share: int) -> list[list[_Copy]]:
    """Divides the copies into groups of about `share` bytes."""
    groups: list[list[_Copy]] = [[]]
    done = 0
    for copy in copies:
        for part in _parts_of(*copy, share):
            if done >= len(groups) * share:
                groups.append([])
            groups[-1].append(part)
            done += part[0].nbytes
    return groups


def _parts_of(target: NDArray[Any], source: NDArray[Any], most: int) -> Iterator[_Copy]:
    """Cuts one copy along its first axes, into parts of at most `most` bytes."""
    if target.nbytes <= most:
        yield target, source
    elif (rows := most * len(target) // target.nbytes) > 0:
        for start in range(0, len(target), rows):
            yield target[start : start + rows], source[start : start + rows]
    else:
        for row in zip(target, source, strict=True):
            yield from _parts_of(*row, most)


def _copy_each(copies: Sequence[_Copy]) -> None:
    for target, source in copies:
        np.copyto(target, source, "unsafe")
