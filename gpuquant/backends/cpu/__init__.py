"""Runs schemes in vectorised host loops, compiled on first use."""

import ctypes
from collections.abc import Callable
from functools import cache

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


class CpuBackend(Backend):
    def __init__(self, compiler: Compiler) -> None:
        compiler.check(join_sources("cpu/tasks.h"))
        self._compiler = compiler
        self._loop = cache(self._compile)
        self._thread_pool = cache(self._load_thread_pool)

    def describe(self) -> str:
        return f"{' '.join(self._compiler.command)}, up to {get_num_threads()} threads"

    def bind(self, scheme: Scheme, geometry: Geometry, library: Library) -> Callable[..., None]:
        work = divide_work(scheme, geometry)
        loop = self._loop(work.variant)

        def fields(scratch: int, thread_pool: int, threads: int) -> bytes:
            return pack_words(*work.job_extension, scratch, thread_pool, threads, *work.fields)

        def run_in_threads(job: bytes) -> None:
            scratch = np.empty(work.scratch_bytes, np.uint8)
            threads = min(work.tasks, get_num_threads())
            thread_pool = self._thread_pool() if threads > 1 else 0
            loop(job + fields(NUMPY.address(scratch), thread_pool, threads))

        if work.tasks > 1:
            return run_in_threads
        fixed = fields(0, 0, 1)
        return lambda job: loop(job + fixed)

    def _load_thread_pool(self) -> int:
        pool = self._compiler.load(join_sources("cpu/pool.cpp"))
        return ctypes.cast(pool.share, ctypes.c_void_p).value or 0

    def _compile(self, variant: Variant) -> Callable[[bytes], None]:
        # ctypes releases the GIL around the call.
        function = self._compiler.load(variant.source())[variant.name]
        function.restype = None
        return function
