"""Feeds host batches to a GPU through pinned buffers, so that copies overlap with kernels."""

from collections.abc import Callable, Sequence
from itertools import accumulate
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
        return library.stream()


class Slot:
    """A pinned buffer, and its twin on the device."""

    def __init__(self, copier: Copier) -> None:
        self._copier = copier
        self._last_use: Any = None
        self._library: Library | None = None
        self._pinned: NDArray[Any] | None = None
        self._on_device: Array = None

    def feed(
        self,
        process: Callable[[list[Array]], Array],
        library: Library,
        arrays: Sequence[NDArray[Any]],
        dtype: DType,
    ) -> Array:
        """Uploads the arrays in one copy, and calls `process` on their twins."""
        *starts, size = accumulate((array.size for array in arrays), initial=0)

        def views_of(memory: Array) -> list[Array]:
            places = zip(starts, arrays, strict=True)
            return [memory[start : start + x.size].reshape(x.shape) for start, x in places]

        pinned = self._pinned
        if (
            pinned is None
            or library is not self._library
            or pinned.dtype != dtype
            or pinned.size < size
        ):
            self.release()
            self._library = library
            # Pinning takes milliseconds, so lists of mixed sizes get room to grow.
            room = size + size // 4 if len(arrays) > 1 else size
            self._pinned = pinned = self._copier.pinned(room, dtype)
            self._on_device = library.empty((room,), dtype)
            # The pool may have handed out memory that queued work is still using.
            self._last_use = self._copier.mark(library)
        self._last_use.synchronize()
        for target, array in zip(views_of(pinned), arrays, strict=True):
            np.copyto(target, array, "unsafe")
        try:
            self._copier.upload(self._on_device, pinned[:size], library)
            return process(views_of(self._on_device))
        finally:
            self._last_use = self._copier.mark(library)

    def release(self) -> None:
        if self._last_use is not None:
            self._last_use.synchronize()
        self._last_use = self._pinned = self._on_device = None
