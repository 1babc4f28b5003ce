"""Runs schemes on a GPU: plans each distinct call once, then only packs bytes and launches."""

import struct
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from gpuquant.arrays import Array, Library
from gpuquant.backends.cuda import plans
from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.backends.native import Variant, pack_job
from gpuquant.backends.protocol import Parameter
from gpuquant.driver import Driver, Kernel
from gpuquant.dtypes import qint32
from gpuquant.scheme import Layout, Scheme

_pack_address = struct.Struct("=Q").pack


class _Ready(NamedTuple):
    """A plan whose kernels are compiled."""

    launches: list[tuple[Kernel, int, int, bytes]]
    scratch_bytes: int | None


class CudaBackend:
    def __init__(self, driver: Driver, tuning: Tuning | None = None) -> None:
        self._driver = driver
        self._tuning = tuning or Tuning()
        self._kernel = cache(self._compile)
        self._ready = lru_cache(maxsize=4096)(self._prepare)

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
        addresses = [*map(address, inputs), *map(address, results)]
        input_offset = (addresses[0] | addresses[scheme.inputs - 1]) & 15
        output_offset = addresses[scheme.inputs] & 15
        ready = self._ready(plans.plan, library.device, scheme, layout, input_offset, output_offset)
        self._launch(ready, pack_job(scheme, address, addresses, parameters), library)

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
        addresses = [address(input), *map(address, results)]
        offsets = (addresses[0] & 15, addresses[1] & 15)
        ready = self._ready(plans.plan_pitched, library.device, scheme, layout, pitch, *offsets)
        self._launch(ready, pack_job(scheme, address, addresses, parameters), library)

    def _launch(self, ready: _Ready, job: bytes, library: Library) -> None:
        launches, scratch_bytes = ready
        if scratch_bytes:
            # Fresh for each call, since a shared buffer would race between streams. Freeing it
            # early is safe: the pool gives it out again only to this same stream.
            scratch = library.empty((scratch_bytes // qint32.itemsize,), qint32)
            job += _pack_address(library.address(scratch))
        elif scratch_bytes is not None:
            job += _pack_address(0)
        for kernel, blocks, threads, geometry in launches:
            self._driver.launch(kernel, blocks, threads, job + geometry, library)

    def _prepare(self, planner: Callable[..., plans.Plan], device: int, *call: Hashable) -> _Ready:
        plan = planner(*call, self._driver.gpus[device].multiprocessors, self._tuning)
        launches = [
            (self._kernel(step.variant, device), step.blocks, step.threads, step.geometry_bytes)
            for step in plan.launches
        ]
        return _Ready(launches, plan.scratch_bytes)

    def _compile(self, variant: Variant, device: int) -> Kernel:
        return self._driver.compile(variant.source(), variant.name, device)
