"""Feeds host batches to a GPU through pinned buffers, so that copies overlap with kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import Library, devices
from gpuquant.core.dtypes import DType
from gpuquant.core.spec import Array


class Copier:
    """Uploads from pinned memory to the current GPU, on a stream of its own."""

    def __init__(self) -> None:
        self._gpus = devices.load()
        self._cuda, self.device = self._gpus.cupy.cuda, self._gpus.current()
        self._stream = self._cuda.Stream(non_blocking=True)

    def pinned(self, size: int, dtype: DType) -> NDArray[Any]:
        # Not from CuPy's pool, which would keep the pages locked after the stream has ended.
        with self._gpus.on(self.device):
            memory = self._cuda.PinnedMemory(max(size * dtype.itemsize, 1))
        return np.frombuffer(self._cuda.PinnedMemoryPointer(memory, 0), dtype, size)

    def upload(self, target: Array, pinned: NDArray[Any], library: Library) -> None:
        """Starts the copy, and makes the library's stream wait for it. The host does not."""
        runtime = self._cuda.runtime
        with self._gpus.on(self.device):
            addresses = (library.address(target), pinned.ctypes.data)
            runtime.memcpyAsync(
                *addresses, pinned.nbytes, runtime.memcpyHostToDevice, self._stream.ptr
            )
            copied = self._record(self._stream.ptr)
            runtime.streamWaitEvent(self._stream_of(library), copied.ptr)

    def mark(self, library: Library) -> Any:
        """An event whose synchronize() waits for the work queued on the library's stream."""
        with self._gpus.on(self.device):
            return self._record(self._stream_of(library))

    def _record(self, stream: int) -> Any:
        event = self._cuda.Event(disable_timing=True)
        self._cuda.runtime.eventRecord(event.ptr, stream)
        return event

    def _stream_of(self, library: Library) -> int:
        return library.stream() if library.stream else int(self._cuda.get_current_stream().ptr)


class Slot:
    """A pinned buffer, and its twin on the device."""

    def __init__(self, copier: Copier) -> None:
        self._copier = copier
        self._last_use: Any = None
        self._library: Library | None = None
        self._pinned: NDArray[Any] | None = None
        self._on_device: Array = None

    def feed(
        self, process: Callable[[Array], Array], library: Library, batch: NDArray[Any], dtype: DType
    ) -> Array:
        size, pinned = math.prod(batch.shape), self._pinned
        if (
            pinned is None
            or library is not self._library
            or pinned.dtype != dtype
            or pinned.size < size
        ):
            self.release()
            self._library = library
            self._pinned = pinned = self._copier.pinned(size, dtype)
            self._on_device = library.empty((size,), dtype)
            # The pool may have handed out memory that queued work is still using.
            self._last_use = self._copier.mark(library)
        self._last_use.synchronize()
        np.copyto(pinned[:size].reshape(batch.shape), batch, "unsafe")
        try:
            self._copier.upload(self._on_device, pinned[:size], library)
            return process(self._on_device[:size].reshape(batch.shape))
        finally:
            self._last_use = self._copier.mark(library)

    def release(self) -> None:
        if self._last_use is not None:
            self._last_use.synchronize()
        self._last_use = self._pinned = self._on_device = None
