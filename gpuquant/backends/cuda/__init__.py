"""Runs schemes on a GPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

from gpuquant.arrays import Library
from gpuquant.arrays.devices import Devices
from gpuquant.backends.cuda import driver
from gpuquant.backends.cuda.launches import Request, choose_launches
from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.backends.job import pack_words
from gpuquant.backends.protocol import Backend
from gpuquant.backends.source import Variant
from gpuquant.core.dtypes import qint32
from gpuquant.core.geometry import Geometry
from gpuquant.core.scheme import Scheme

_Run = Callable[[bytes], None]


class CudaBackend(Backend):
    on_gpu = True

    def __init__(self, gpus: Devices, tuning: Tuning | None = None) -> None:
        self._gpus, self._tuning = gpus, tuning or Tuning()
        self._kernel = cache(self._compile)

    def describe(self) -> str:
        return "; ".join(
            f"GPU {index}: {gpu.name}, compute capability {gpu.compute_capability}, "
            f"{gpu.memory / 2**30:.0f} GiB"
            for index, gpu in enumerate(self._gpus.gpus)
        )

    def enter(self, function: Callable[..., object], library: Library) -> Callable[..., object]:
        current_device, device = self._gpus.current, library.device

        def on_its_device(operands: Any, out: Any) -> object:
            if current_device() == device:
                return function(operands, out)
            with library.current():
                return function(operands, out)

        return on_its_device

    def bind(self, scheme: Scheme, geometry: Geometry, library: Library) -> _Run:
        # How wide a kernel's accesses can be depends on where its arrays start, which only the
        # call knows. A job begins with their addresses, lowest byte first.
        last_input, output = 8 * (scheme.inputs - 1), 8 * scheme.inputs
        by_offsets: dict[int, _Run] = {}

        def run(job: bytes) -> None:
            offsets = (job[0] | job[last_input]) % 16 * 16 + job[output] % 16
            if offsets not in by_offsets:
                by_offsets[offsets] = self._prepare(scheme, geometry, library, *divmod(offsets, 16))
            by_offsets[offsets](job)

        return run

    def _prepare(self, scheme: Scheme, geometry: Geometry, library: Library, *offsets: int) -> _Run:
        assert library.device is not None
        sms = self._gpus.gpus[library.device].multiprocessors
        request = Request(scheme, offsets[0], offsets[1], sms, self._tuning)
        launches, scratch_bytes = choose_launches(request, geometry)
        launchers = [
            driver.launcher(
                self._kernel(variant, library.device), blocks, threads, pack_words(*fields), library
            )
            for variant, blocks, threads, fields in launches
        ]
        if len(launchers) == 1:
            return launchers[0]
        allocate = library.allocator((scratch_bytes // qint32.itemsize,), qint32, None)

        def in_two_passes(job: bytes) -> None:
            # Fresh for each call, since a shared buffer would race between streams. Freeing it
            # before the kernels have run is safe: the pool gives it only to the same stream.
            scratch = allocate()
            job += pack_words(library.address(scratch))
            for launch in launchers:
                launch(job)

        return in_two_passes

    def _compile(self, variant: Variant, device: int) -> driver.Kernel:
        return driver.compile_kernel(self._gpus, variant.source(), variant.name, device)
