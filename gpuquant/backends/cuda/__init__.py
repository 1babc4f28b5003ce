"""Runs schemes on a GPU: plans each distinct call once, then only packs bytes and launches."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from gpuquant.arrays import Array, Library
from gpuquant.backends.cuda import plans
from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.backends.native import Variant, list_pieces, pack_job, pack_words
from gpuquant.backends.protocol import Backend, Parameter
from gpuquant.driver import Driver, Kernel
from gpuquant.dtypes import qint32
from gpuquant.geometry import Geometry
from gpuquant.scheme import Scheme


class _Ready(NamedTuple):
    """A plan whose kernels are compiled."""

    launches: list[tuple[Kernel, int, int, bytes]]
    scratch_bytes: int


class CudaBackend(Backend):
    def __init__(self, driver: Driver, tuning: Tuning | None = None) -> None:
        self._driver = driver
        self._tuning = tuning or Tuning()
        self._kernel = cache(self._compile)
        self._ready = lru_cache(maxsize=4096, typed=True)(self._prepare)

    def run(
        self,
        scheme: Scheme,
        geometry: Geometry,
        library: Library,
        inputs: Sequence[Array],
        parameters: Sequence[Parameter],
        results: Sequence[Array],
    ) -> None:
        addresses = library.addresses((*inputs, *results))
        count = scheme.inputs
        input_offset, output_offset = (
            (addresses[0] | addresses[count - 1]) & 15,
            addresses[count] & 15,
        )
        launches, scratch_bytes = self._ready(
            scheme, geometry, input_offset, output_offset, library.device
        )
        job = pack_job(scheme, library, addresses, parameters)
        if scratch_bytes:
            scratch = _scratch(library, scratch_bytes)
            job += pack_words(library.address(scratch))
        for kernel, blocks, threads, fields in launches:
            self._driver.launch(kernel, blocks, threads, job + fields, library)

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
        plan = plans.plan_many(
            reduce, convert, list_pieces(library.addresses(inputs), parts), self._tuning
        )
        table = library.from_numpy(plan.table)
        scratch = _scratch(library, plan.scratch_bytes)
        found = [library.empty((len(inputs),), dtype) for dtype in reduce.reports]

        pieces = library.address(table)
        first_pieces = pieces + plan.first_pieces_offset
        reducing = pack_job(reduce, library, [0, *library.addresses(found)], ())
        reducing += pack_words(library.address(scratch))
        converting = pack_job(
            convert, library, [0, *library.addresses(results)], (*found, *options)
        )
        jobs = ((reducing, pieces), (reducing, first_pieces), (converting, pieces))
        for step, (job, address) in zip(plan.launches, jobs, strict=True):
            kernel = self._kernel(step.variant, library.device)
            self._driver.launch(
                kernel, step.blocks, step.threads, job + pack_words(address), library
            )

    def _prepare(
        self, scheme: Scheme, geometry: Geometry, input_offset: int, output_offset: int, device: int
    ) -> _Ready:
        sms = self._driver.gpus[device].multiprocessors
        plan = plans.plan(
            plans.Request(scheme, input_offset, output_offset, sms, self._tuning), geometry
        )
        launches = [
            (
                self._kernel(step.variant, device),
                step.blocks,
                step.threads,
                pack_words(*step.fields),
            )
            for step in plan.launches
        ]
        return _Ready(launches, plan.scratch_bytes)

    def _compile(self, variant: Variant, device: int) -> Kernel:
        return self._driver.compile(variant.source(), variant.name, device)


def _scratch(library: Library, size: int) -> Array:
    """Fresh for each call, since a shared buffer would race between streams.

    Freeing it before the kernels have run is safe: the pool gives it only to the same stream.
    """
    return library.empty((size // qint32.itemsize,), qint32)
