"""Measures the limit of the host's memory, with each variant of kernels/cpu/copy.cpp."""

import ctypes
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import NUMPY
from gpuquant.backends.cpu import load_thread_pool
from gpuquant.backends.cpu.compiler import Compiler
from gpuquant.backends.job import pack_words
from gpuquant.backends.source import instance, join_sources

_LINE = 64
_SHORTEST_SHARE = 128 << 10
"""The fewest bytes that repay waking a thread."""
_compiler = cache(Compiler)


class Traffic(NamedTuple):
    """The bytes that an algorithm must move."""

    read: int
    written: int
    passes: int = 1
    """How often it reads its input."""

    @property
    def total(self) -> int:
        return self.read * self.passes + self.written


def copies(traffic: Traffic, threads: int) -> Iterator[Callable[[], None]]:
    """Yields copies with ordinary and streaming stores, and with one or more tasks per thread."""
    small, large = sorted(traffic[:2])
    ratio = Fraction(small, max(large, 1)).limit_denominator(8)
    lines = (ratio.denominator, ratio.numerator) if ratio else (8, 0)
    reads, writes = lines if traffic.read >= traffic.written else lines[::-1]
    steps = max((small + large) // (_LINE * sum(lines)), 1)
    source, target = _lines(steps * reads), _lines(steps * writes)
    threads = max(min(threads, traffic.total // _SHORTEST_SHARE), 1)
    pool = load_thread_pool(_compiler()) if threads > 1 else 0

    def copy(streams: bool, tasks: int) -> Callable[[], None]:
        fields = pack_words(*map(NUMPY.address, (source, target)), pool, threads, steps, tasks)
        passes = [_loop(reads, 0, False)] * (traffic.passes - 1) + [_loop(reads, writes, streams)]

        def run(keeps_alive: Any = (source, target)) -> None:
            for loop in passes:
                loop(fields)

        return run

    for choice in product({False, writes > 0}, {threads, 8 * threads} if threads > 1 else {1}):
        yield copy(*choice)


def _lines(count: int) -> NDArray[np.uint8]:
    """Aligned cache lines of noise, since some processors move lines of zeros faster."""
    noise = np.random.default_rng(0).integers(256, size=10_007, dtype=np.uint8)
    memory = np.tile(noise, (count + 1) * _LINE // noise.size + 1)
    return memory[-NUMPY.address(memory) % _LINE :]


@cache
def _loop(reads: int, writes: int, streams: bool) -> Any:
    entry = f"GQ_ENTRY(copy, gq::{instance('Copy', reads, writes, streams)})\n"
    library: ctypes.CDLL = _compiler().load(join_sources("cpu/copy.cpp") + entry)
    return library["copy"]
