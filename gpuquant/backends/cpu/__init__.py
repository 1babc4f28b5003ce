"""Runs schemes in vectorised host loops, compiled on first use."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from gpuquant.arrays import NUMPY, Library
from gpuquant.backends.cpu.compiler import Compiler
from gpuquant.backends.cpu.tasks import Work, can_read, divide_work
from gpuquant.backends.cpu.threads import get_num_threads
from gpuquant.backends.job import pack_words
from gpuquant.backends.protocol import Backend, Task
from gpuquant.backends.source import Variant, join_sources
from gpuquant.core.symbols import derived

_pack_workers = struct.Struct("=3Q").pack
"""A traversal's scratch pointer, and its Workers in kernels/cpu/tasks.h."""


def load_thread_pool(compiler: Compiler) -> int:
    """The address of `share` in kernels/cpu/pool.cpp."""
    pool = compiler.load(join_sources("cpu/pool.cpp"))
    return ctypes.cast(pool.share, ctypes.c_void_p).value or 0


def _followed_by(loop: Callable[[bytes], None], fields: bytes) -> Callable[[bytes], None]:
    return lambda job: loop(job + fields)


class CpuBackend(Backend):
    def __init__(self, compiler: Compiler) -> None:
        compiler.check(join_sources("cpu/tasks.h"))
        self._compiler = compiler
        self._loop = cache(self._compile)
        self._thread_pool = cache(partial(load_thread_pool, compiler))

    def describe(self) -> str:
        return f"{' '.join(self._compiler.command)}, up to {get_num_threads()} threads"

    def accepts(self, task: Task, library: Library) -> bool:
        return task.finder is None and can_read(task)

    def bind(self, task: Task, library: Library) -> Callable[..., None]:
        work = divide_work(task)
        loop = self._loop(work.variant)
        if work.tasks > 1 or work.allocates:
            return derived(self._in_threads, loop, work)  # type: ignore[no-any-return]
        fixed = derived(pack_words, *work.job_extension, 0, 0, 1, *work.fields)
        return derived(_followed_by, loop, fixed)  # type: ignore[no-any-return]

    def _in_threads(self, loop: Callable[[bytes], None], work: Work) -> Callable[[bytes], None]:
        extension, own = pack_words(*work.job_extension), pack_words(*work.fields)
        allocate = np.zeros if work.allocates else np.empty

        def run(job: bytes) -> None:
            scratch = allocate(work.scratch_bytes, np.uint8)
            threads = min(work.tasks, get_num_threads())
            thread_pool = self._thread_pool() if threads > 1 else 0
            loop(
                job + extension + _pack_workers(NUMPY.address(scratch), thread_pool, threads) + own
            )
            if work.allocates and scratch.item():
                raise MemoryError("cannot allocate a kernel's scratch memory")

        return run

    def _compile(self, variant: Variant) -> Callable[[bytes], None]:
        # ctypes releases the GIL around the call.
        function = self._compiler.load(variant.source())[variant.name]
        function.restype = None
        return function
