"""Runs schemes in vectorised host loops, compiled on first use."""

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from gpuquant.arrays import NUMPY, Array, Library
from gpuquant.backends.cpu import plans
from gpuquant.backends.cpu.compiler import Compiler
from gpuquant.backends.cpu.threads import get_num_threads
from gpuquant.backends.native import Variant, join_sources, pack_job
from gpuquant.backends.protocol import Parameter
from gpuquant.scheme import Layout, Scheme

_pack_resources = struct.Struct("=3Q").pack
"""The fields that follow a traversal's job: its scratch memory and its Workers."""
_NO_RESOURCES = _pack_resources(0, 0, 1)


class _Ready(NamedTuple):
    """A plan whose loop is compiled."""

    function: Callable[[bytes], None]
    geometry: bytes
    tasks: int
    scratch_bytes: int


class CpuBackend:
    def __init__(self, compiler: Compiler) -> None:
        self.compiler = compiler
        self._function = cache(self._compile)
        self._ready = lru_cache(maxsize=4096)(self._prepare)

    def describe(self) -> str:
        return f"{' '.join(self.compiler.command)}, up to {get_num_threads()} threads"

    def run(
        self,
        scheme: Scheme,
        layout: Layout,
        library: Library,
        inputs: Sequence[Array],
        parameters: Sequence[Parameter],
        results: Sequence[Array],
    ) -> None:
        address = library.address
        job = pack_job(scheme, address, [*map(address, inputs), *map(address, results)], parameters)
        self._call(self._ready(scheme, layout), job)

    def run_pitched(
        self,
        scheme: Scheme,
        layout: Layout,
        pitch: int,
        library: Library,
        input: Array,
        parameters: Sequence[Parameter],
        results: Sequence[Array],
    ) -> None:
        address = library.address
        job = pack_job(scheme, address, [address(input), *map(address, results)], parameters)
        job += struct.pack("=2Q", max(layout[2], 1), pitch - layout[2])
        self._call(self._ready(scheme, layout, "SweepPitched"), job)

    def _call(self, ready: _Ready, job: bytes) -> None:
        function, geometry, tasks, scratch_bytes = ready
        if tasks == 1 and not scratch_bytes:
            function(job + _NO_RESOURCES + geometry)
            return
        scratch = np.empty(scratch_bytes, np.uint8)
        threads = min(tasks, get_num_threads())
        share = self._share if threads > 1 else 0
        function(job + _pack_resources(NUMPY.address(scratch), share, threads) + geometry)

    @cached_property
    def _share(self) -> int:
        pool = self.compiler.load(join_sources("cpu/pool.cpp"))
        return ctypes.cast(pool.share, ctypes.c_void_p).value or 0

    def _prepare(self, scheme: Scheme, layout: Layout, traversal: str = "Sweep") -> _Ready:
        plan = plans.plan(scheme, layout, traversal)
        geometry = struct.pack("=9Q", *layout, *plan.box_size, *plan.boxes)
        tasks = math.prod(plan.boxes)
        return _Ready(self._function(plan.variant), geometry, tasks, plan.scratch_bytes)

    def _compile(self, variant: Variant) -> Callable[[bytes], None]:
        # ctypes releases the GIL around the call.
        function = self.compiler.load(variant.source())[variant.name]
        function.restype = None
        return function
