"""Runs schemes in vectorised host loops, compiled on first use."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from gpuquant.arrays import NUMPY, Library
from gpuquant.backends.cpu.compiler import Compiler
from gpuquant.backends.cpu.tasks import divide_work
from gpuquant.backends.cpu.threads import get_num_threads
from gpuquant.backends.job import pack_words
from gpuquant.backends.protocol import Backend
from gpuquant.backends.source import Variant, join_sources
from gpuquant.core.geometry import Geometry
from gpuquant.core.scheme import Scheme

_pack_workers = struct.Struct("=3Q").pack
"""A traversal's scratch pointer, and its Workers in kernels/cpu/tasks.h."""


def load_thread_pool(compiler: Compiler) -> int:
    """The address of `share` in kernels/cpu/pool.cpp."""
    pool = compiler.load(join_sources("cpu/pool.cpp"))
    return ctypes.cast(pool.share, ctypes.c_void_p).value or 0


class CpuBackend(Backend):
    def __init__(self, compiler: Compiler) -> None:
        compiler.check(join_sources("cpu/tasks.h"))
        self._compiler = compiler
        self._loop = cache(self._compile)
        self._thread_pool = cache(partial(load_thread_pool, compiler))

    def describe(self) -> str:
        return f"{' '.join(self._compiler.command)}, up to {get_num_threads()} threads"

    def bind(self, scheme: Scheme, geometry: Geometry, library: Library) -> Callable[..., None]:
        work = divide_work(scheme, geometry)
        loop = self._loop(work.variant)

        extension, own = pack_words(*work.job_extension), pack_words(*work.fields)
        allocate = np.zeros if work.allocates else np.empty

        def run_in_threads(job: bytes) -> None:
            scratch = allocate(work.scratch_bytes, np.uint8)
            threads = min(work.tasks, get_num_threads())
            thread_pool = self._thread_pool() if threads > 1 else 0
            loop(
                job + extension + _pack_workers(NUMPY.address(scratch), thread_pool, threads) + own
            )
            if work.allocates and scratch.item():
                raise MemoryError("cannot allocate the scratch memory of a resize")

        if work.tasks > 1 or work.allocates:
            return run_in_threads
        fixed = extension + _pack_workers(0, 0, 1) + own
        return lambda job: loop(job + fixed)

    def _compile(self, variant: Variant) -> Callable[[bytes], None]:
        # ctypes releases the GIL around the call.
        function = self._compiler.load(variant.source())[variant.name]
        function.restype = None
        return function
