"""Runs schemes in vectorised host loops, compiled on first use."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from gpuquant.arrays import NUMPY, Array, Library
from gpuquant.backends.cpu import plans
from gpuquant.backends.cpu.compiler import Compiler
from gpuquant.backends.cpu.threads import get_num_threads
from gpuquant.backends.native import Variant, join_sources, list_pieces, pack_job, pack_words
from gpuquant.backends.protocol import Backend, Parameter
from gpuquant.geometry import Geometry
from gpuquant.scheme import Scheme


class _Ready(NamedTuple):
    """A plan whose loop is compiled."""

    function: Callable[[bytes], None]
    alone: bytes | None
    """All that follows the job, if the call needs neither threads nor scratch memory."""
    plan: plans.Plan


class CpuBackend(Backend):
    def __init__(self, compiler: Compiler) -> None:
        compiler.check(join_sources("cpu/tasks.h"))
        self._compiler = compiler
        self._function = cache(self._compile)
        self._share = cache(self._load_pool)
        self._ready = lru_cache(maxsize=4096, typed=True)(self._prepare)

    def describe(self) -> str:
        return f"{' '.join(self._compiler.command)}, up to {get_num_threads()} threads"

    def run(
        self,
        scheme: Scheme,
        geometry: Geometry,
        library: Library,
        inputs: Sequence[Array],
        parameters: Sequence[Parameter],
        results: Sequence[Array],
    ) -> None:
        job = pack_job(scheme, library, library.addresses((*inputs, *results)), parameters)
        function, alone, plan = self._ready(scheme, geometry)
        if alone is not None:
            function(job + alone)
            return
        scratch = np.empty(plan.scratch_bytes, np.uint8)
        threads = min(plan.tasks, get_num_threads())
        share = self._share() if threads > 1 else 0
        function(job + _after_job(plan, NUMPY.address(scratch), share, threads))

    def run_many(
        self,
        reduce: Scheme,
        convert: Scheme,
        library: Library,
        inputs: Sequence[Array],
        options: Sequence[float],
        parts: Sequence[tuple[int, int]],
        results: Sequence[Array],
    ) -> None:
        pieces = list_pieces(library.addresses(inputs), parts)
        found = [library.empty((len(inputs),), dtype) for dtype in reduce.reports]
        threads = min(plans.tasks_for(sum(parts[-1])), len(inputs), get_num_threads())
        after_job = pack_words(
            NUMPY.address(pieces), self._share() if threads > 1 else 0, threads, len(inputs)
        )
        for scheme, parameters, targets in (
            (reduce, (), found),
            (convert, (*found, *options), results),
        ):
            job = pack_job(scheme, library, [0, *library.addresses(targets)], parameters)
            self._function(Variant("cpu/many.cpp", "Many", scheme, ()))(job + after_job)

    def _load_pool(self) -> int:
        pool = self._compiler.load(join_sources("cpu/pool.cpp"))
        return ctypes.cast(pool.share, ctypes.c_void_p).value or 0

    def _prepare(self, scheme: Scheme, geometry: Geometry) -> _Ready:
        plan = plans.plan(scheme, geometry)
        alone = None if plan.tasks > 1 else _after_job(plan, 0, 0, 1)
        return _Ready(self._function(plan.variant), alone, plan)

    def _compile(self, variant: Variant) -> Callable[[bytes], None]:
        # ctypes releases the GIL around the call.
        function = self._compiler.load(variant.source())[variant.name]
        function.restype = None
        return function


def _after_job(plan: plans.Plan, scratch: int, share: int, threads: int) -> bytes:
    return pack_words(*plan.job_extension, scratch, share, threads, *plan.geometry)
