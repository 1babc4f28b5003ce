"""Runs schemes on a GPU."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from gpuquant.arrays import Library
from gpuquant.arrays.devices import Devices
from gpuquant.arrays.gpu_library import GpuLibrary
from gpuquant.backends.cuda import driver, graphs
from gpuquant.backends.cuda.driver import Run
from gpuquant.backends.cuda.launches import Launches, choose_launches
from gpuquant.backends.cuda.launches.kernel import Launch
from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.backends.job import pack_words
from gpuquant.backends.protocol import Backend, Task
from gpuquant.backends.source import Variant
from gpuquant.backends.straight_line import Call
from gpuquant.core.dtypes import quint8
from gpuquant.core.spec import Array
from gpuquant.core.symbols import derived


class CudaBackend(Backend):
    on_gpu = True

    def __init__(self, gpus: Devices, tuning: Tuning | None = None) -> None:
        self._gpus, self._tuning = gpus, tuning or Tuning()
        self._kernel, self._compiling = cache(self._compile), threading.Lock()

    def describe(self) -> str:
        return "; ".join(
            f"GPU {index}: {gpu.name}, compute capability {gpu.compute_capability}, "
            f"{gpu.memory / 2**30:.0f} GiB"
            for index, gpu in enumerate(self._gpus.gpus)
        )

    def enter(self, library: Library, call: Call) -> Call:
        assert isinstance(library, GpuLibrary)
        gpus = self._gpus
        current_context, context = gpus.driver.ctxGetCurrent, gpus.context_of(library.device)
        if not library.manages_graphs:
            call = _safe_in_graphs(library, call)

        def in_its_context(operands: Any, options: Any, out: Any) -> Any:
            if current_context() == context:
                return call(operands, options, out)
            with library.current():
                return call(operands, options, out)

        return in_its_context

    def accepts(self, task: Task, library: Library) -> bool:
        return self._choose(task, library) is not None

    def bind(self, task: Task, library: Library) -> Run:
        chosen = self._choose(task, library)
        assert chosen is not None and isinstance(library, GpuLibrary)
        launches, scratch_bytes, extension = chosen
        if len(launches) == 1 and not scratch_bytes:
            return self._launcher(library, launches[0], extension)
        launchers = tuple(self._launcher(library, launch, ()) for launch in launches)
        allocate = library.allocator((scratch_bytes,), quint8, None)
        return derived(_with_scratch, launchers, allocate, library.address, *extension)  # type: ignore[no-any-return]

    def _choose(self, task: Task, library: Library) -> Launches | None:
        assert library.device is not None
        return choose_launches(task, self._gpus.gpus[library.device], self._tuning)

    def _launcher(self, library: GpuLibrary, launch: Launch, before: tuple[int, ...]) -> Run:
        variant, blocks, threads, fields, shared, has_phases = launch
        gpu = self._gpus.gpus[library.device]
        most_shared = gpu.dynamic_shared_bytes if shared else 0
        # Only the cache keeps a module loaded. If two threads compiled one variant at once, it
        # would keep one module, and the other would be unloaded while in use.
        with self._compiling:
            kernel = self._kernel(variant, library.device, threads, most_shared)
        make = driver.phased_launcher if has_phases else driver.launcher
        return derived(make, library, kernel, blocks, threads, shared, *before, *fields)  # type: ignore[no-any-return]

    def _compile(self, variant: Variant, device: int, threads: int, shared: int) -> driver.Kernel:
        self._gpus.gpus[device].check_support()
        source = variant.source()
        return driver.compile_kernel(self._gpus, source, variant.name, device, threads, shared)


def _with_scratch(
    launchers: tuple[Run, ...],
    allocate: Callable[[], Array],
    address: Callable[[Array], int],
    *extension: int,
) -> Run:
    before = pack_words(*extension)

    def run(job: bytes) -> None:
        # Fresh for each call, since a shared buffer would race between streams. Freeing it before
        # the kernels have run is safe: the pool gives it only to the same stream.
        scratch = allocate()
        job += before + address(scratch).to_bytes(8, "little")
        for launch in launchers:
            launch(job)

    return run


def _safe_in_graphs(library: GpuLibrary, call: Call) -> Call:
    gpus, current_stream = library.gpus, library.stream
    is_capturing = gpus.runtime.streamIsCapturing

    def guarded(operands: Any, options: Any, out: Any) -> Any:
        if graphs.held:
            graphs.release_unused()
        # The default stream, which is 0, cannot be captured.
        if (stream := current_stream()) and is_capturing(stream):
            return graphs.capture(gpus, stream, call, operands, options, out)
        return call(operands, options, out)

    return guarded
