"""CuPy arrays."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import devices
from gpuquant.arrays.library import Library, Signature, in_order
from gpuquant.arrays.numpy_arrays import NUMPY
from gpuquant.core.dtypes import DType, is_from_ml_dtypes, quint8
from gpuquant.core.spec import Array, Order


class CupyLibrary(Library):
    name = "CuPy"
    device: int
    address = attrgetter("data.ptr")

    def __init__(self, gpus: devices.Devices, device: int) -> None:
        self._gpus, self._cupy, self.device = gpus, gpus.cupy, device

    def allocator(self, shape: tuple[int, ...], dtype: DType, order: Order) -> Callable[[], Array]:
        return in_order(lambda shape: partial(self._cupy.ndarray, shape, dtype), shape, order)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        with self.current():
            values: NDArray[Any] = array.get()
        label = (array.dtype.metadata or {}).get("gpuquant")
        return NUMPY.labelled(values, label) if label else values

    def from_numpy(self, array: NDArray[Any]) -> Array:
        with self.current():
            # Flat, because CuPy uploads a 0-d array by filling it, which loses the sign of -0.
            return self._cupy.asarray(array.reshape(-1)).reshape(array.shape)

    def assign(self, target: Array, source: Array) -> None:
        with self.current():
            kind = getattr(source, "dtype", quint8)
            if kind.itemsize == 1 and is_from_ml_dtypes(kind) and kind != target.dtype:
                # CuPy cannot convert FP8 or 4-bit types, so look each byte up.
                with np.errstate(invalid="ignore"):
                    table = np.arange(256, dtype=quint8).view(kind).astype(target.dtype)
                source = self.from_numpy(table).take(source.view(quint8))
            target[...] = source

    def current(self) -> AbstractContextManager[Any]:
        return self._gpus.on(self.device)

    def wait(self) -> None:
        with self.current():
            self._cupy.cuda.runtime.deviceSynchronize()


_library = cache(CupyLibrary)


def library(device: int | None = None) -> Library:
    """CuPy on a GPU, by default the current one."""
    gpus = devices.load()
    return _library(gpus, gpus.current() if device is None else device)


def signature(array: Array) -> Signature:
    dtype = array.dtype
    type = dtype if dtype.metadata is None else dtype.metadata.get("gpuquant", dtype)
    layout = None if array.flags.c_contiguous else (array.strides, True, True)
    return _library(devices.load(), array.data.device_id), type, array.shape, layout
