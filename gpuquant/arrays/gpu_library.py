"""What the array libraries of a GPU share: a stream, and uploads that do not block."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import devices
from gpuquant.arrays.library import Library
from gpuquant.arrays.numpy_arrays import NUMPY
from gpuquant.core.errors import BackendError
from gpuquant.core.spec import Array

INLINE_BYTES = 64 << 10
"""The driver queues a copy of up to this much pageable memory without waiting for the GPU."""


class GpuLibrary(Library):
    device: int
    gpus: devices.Devices
    stream: Callable[[], int]
    """Gives the stream to launch on."""
    manages_graphs = False
    """Whether its allocator keeps what a captured CUDA graph uses from everyone else."""

    def current(self) -> AbstractContextManager[Any]:
        return self.gpus.on(self.device)

    def from_numpy(self, array: NDArray[Any]) -> Array:
        array = np.asarray(array, order="C")
        with self.current():
            if array.nbytes <= INLINE_BYTES:
                return self.upload_inline(self.allocator(array.shape, array.dtype, None), array)
            self._refuse_capture(self.stream())
            return self._upload_through_pinned(array)

    def upload_inline(self, allocate: Callable[[], Array], dense: NDArray[Any]) -> Array:
        """Uploads up to INLINE_BYTES, and reads them before it returns.

        The device must be current.
        """
        runtime, stream = self.gpus.runtime, self.stream()
        self._refuse_capture(stream)
        target = allocate()
        if size := dense.nbytes:
            # The array may be pinned, and the driver would read that only when the GPU gets to it.
            pageable = dense.copy("K")
            addresses = self.address(target), NUMPY.address(pageable)
            runtime.memcpyAsync(*addresses, size, runtime.memcpyHostToDevice, stream)
        return target

    @abstractmethod
    def _upload_through_pinned(self, array: NDArray[Any]) -> Array: ...

    def _refuse_capture(self, stream: int) -> None:
        """Refuses an upload in a CUDA graph, whose replays would read freed host memory."""
        if stream and self.gpus.runtime.streamIsCapturing(stream):
            raise BackendError(
                "this call uploads values from the host, which a CUDA graph cannot capture; "
                "put its ranges or scales on the GPU, and stack a list into one array"
            )
