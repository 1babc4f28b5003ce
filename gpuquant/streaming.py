"""Feeds host batches to the GPU through a ring of pinned buffers."""

import math
from collections.abc import Callable, Generator, Iterable
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant import backends, driver
from gpuquant.arrays import Array, Library, gpu_library_for, locate
from gpuquant.call import conversion
from gpuquant.dtypes import DType

_SLOTS = 3
"""One being filled by the host, one being copied, and one being read by a kernel."""


def stream(
    process: Callable[[Array], Array], accepted: tuple[DType, ...], batches: Iterable[Any]
) -> Generator[Array, None, None]:
    """Nothing waits for the GPU until the ring is full, so no batch is read ahead."""
    if not backends.prefers_gpu():
        for batch in batches:
            yield process(batch)
        return
    gpu = driver.load()
    copier = gpu.copier(gpu.current_device())
    slots = [_Slot(copier) for _ in range(_SLOTS)]
    try:
        for slot, batch in zip(cycle(slots), batches, strict=False):
            source, array = locate("batch", batch)
            if source.device is not None:
                yield process(batch)
                continue
            dtype = source.dtype(array)
            dtype = dtype if dtype in accepted else conversion("batch", dtype, accepted)
            library = gpu_library_for(source, copier.device)
            yield slot.feed(process, library, source.to_numpy(array), dtype)
    finally:
        for slot in slots:
            slot.release()


class _Slot:
    """A pinned buffer, and its twin on the device."""

    def __init__(self, copier: driver.Copier) -> None:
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
