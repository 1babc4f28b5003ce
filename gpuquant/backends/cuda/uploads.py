"""Feeds host batches to a GPU through pinned memory, so that copies overlap with kernels."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import NUMPY, devices
from gpuquant.arrays.gpu_library import GpuLibrary
from gpuquant.backends.cuda.host_copies import HostCopies
from gpuquant.core.dtypes import DType
from gpuquant.core.spec import Array

_PINNED = 1
"""cudaMemoryTypeHost."""
_ALIGNMENT = 16
"""Each array of a list starts at a multiple of this many elements, to allow wide accesses."""


class Copier:
    """Uploads from pinned memory to the current GPU, on a stream of its own."""

    def __init__(self) -> None:
        self._gpus = devices.load()
        self._cuda, self.device = self._gpus.cupy.cuda, self._gpus.current()
        self._stream = self._cuda.Stream(non_blocking=True)
        self.on_host = HostCopies()

    def pinned(self, size: int, dtype: DType) -> NDArray[Any]:
        # Not from CuPy's pool, which would keep the pages locked after the stream has ended.
        with self._gpus.on(self.device):
            memory = self._cuda.PinnedMemory(max(size * dtype.itemsize, 1))
        return np.frombuffer(self._cuda.PinnedMemoryPointer(memory, 0), dtype, size)

    def is_pinned(self, dense: NDArray[Any]) -> bool:
        """Whether it is contiguous, and pinned at both ends."""
        if not (dense.size and dense.flags.c_contiguous):
            return False
        first, describe = NUMPY.address(dense), self._cuda.runtime.pointerGetAttributes
        with self._gpus.on(self.device):
            return all(describe(at).type == _PINNED for at in (first, first + dense.nbytes - 1))

    def upload(self, target: Array, pinned: NDArray[Any], library: GpuLibrary) -> Any:
        """Starts the copy, and makes the library's stream wait for it. Returns its event."""
        runtime = self._cuda.runtime
        with self._gpus.on(self.device):
            addresses = (library.address(target), NUMPY.address(pinned))
            runtime.memcpyAsync(
                *addresses, pinned.nbytes, runtime.memcpyHostToDevice, self._stream.ptr
            )
            copied = self._record(self._stream.ptr)
            runtime.streamWaitEvent(library.stream(), copied.ptr)
        return copied

    def mark(self, library: GpuLibrary) -> Any:
        """An event whose synchronize() waits for the work queued on the library's stream."""
        with self._gpus.on(self.device):
            return self._record(library.stream())

    def _record(self, stream: int) -> Any:
        event = self._cuda.Event(disable_timing=True)
        self._cuda.runtime.eventRecord(event.ptr, stream)
        return event


class Slot:
    """A buffer on the device, and its pinned twin on the host once one is needed."""

    def __init__(self, copier: Copier) -> None:
        self._copier = copier
        self._last_use: Any = None
        self._kind: tuple[GpuLibrary, DType] | None = None
        self._pinned: NDArray[Any] | None = None
        self._on_device: Array = None

    def feed(
        self,
        process: Callable[[list[Array]], Array],
        library: GpuLibrary,
        arrays: Sequence[NDArray[Any]],
        dtype: DType,
    ) -> Array:
        """Uploads the arrays in one copy, and calls `process` on their twins.

        Their owner may change them as soon as this returns.
        """
        first, shapes = arrays[0], [array.shape for array in arrays]
        if not (len(arrays) == 1 and first.dtype == dtype and self._copier.is_pinned(first)):

            def fill(targets: list[NDArray[Any]]) -> None:
                self._copier.on_host.copy(targets, arrays)

            return self.fill_and_feed(fill, process, library, shapes, dtype)
        with self._in_use(library, dtype, first.size, first.size):
            copied = self._copier.upload(self._on_device, first, library)
            try:
                return process(library.views(self._on_device, [0], shapes))
            finally:
                copied.synchronize()

    def fill_and_feed(
        self,
        fill: Callable[[list[NDArray[Any]]], Any],
        process: Callable[[list[Array]], Array],
        library: GpuLibrary,
        shapes: Sequence[tuple[int, ...]],
        dtype: DType,
    ) -> Array:
        """Like `feed`, for arrays that `fill` writes straight into pinned memory."""
        sizes = (n + -n % _ALIGNMENT for n in map(math.prod, shapes))
        *starts, size = accumulate(sizes, initial=0)
        # Pinning takes milliseconds, so lists of mixed sizes get room to grow.
        with self._in_use(library, dtype, size, size + size // 4 * (len(shapes) > 1)):
            if self._pinned is None:
                self._pinned = self._copier.pinned(len(self._on_device), dtype)
            fill(NUMPY.views(self._pinned, starts, shapes))
            self._copier.upload(self._on_device, self._pinned[:size], library)
            return process(library.views(self._on_device, starts, shapes))

    @contextmanager
    def _in_use(self, library: GpuLibrary, dtype: DType, size: int, room: int) -> Iterator[None]:
        if self._kind != (library, dtype) or len(self._on_device) < size:
            self.release()
            self._on_device, self._kind = library.empty((room,), dtype), (library, dtype)
            # The pool may have handed out memory that queued work is still using.
            self._last_use = self._copier.mark(library)
        self._last_use.synchronize()
        try:
            yield
        finally:
            self._last_use = self._copier.mark(library)

    def release(self) -> None:
        if self._last_use is not None:
            self._last_use.synchronize()
        self._last_use = self._kind = self._pinned = self._on_device = None
