"""CuPy arrays."""

from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import devices
from gpuquant.arrays.gpu_library import GpuLibrary
from gpuquant.arrays.library import Signature, in_order
from gpuquant.arrays.numpy_arrays import NUMPY
from gpuquant.core.dtypes import DType, is_from_ml_dtypes, quint8
from gpuquant.core.spec import Array, Order


class CupyLibrary(GpuLibrary):
    name = "CuPy"
    address = attrgetter("data.ptr")

    def __init__(self, gpus: devices.Devices, device: int) -> None:
        self.gpus, self._cupy, self.device = gpus, gpus.cupy, device
        current_stream = gpus.cupy.cuda.get_current_stream
        self.stream = lambda: current_stream(device).ptr

    def allocator(self, shape: tuple[int, ...], dtype: DType, order: Order) -> Callable[[], Array]:
        return in_order(lambda shape: partial(self._cupy.ndarray, shape, dtype), shape, order)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        with self.current():
            values: NDArray[Any] = array.get()
        label = (array.dtype.metadata or {}).get("gpuquant")
        return NUMPY.labelled(values, label) if label else values

    def _upload_through_pinned(self, array: NDArray[Any]) -> Array:
        return self._cupy.asarray(array)

    def assign(self, target: Array, source: Array) -> None:
        with self.current():
            kind = getattr(source, "dtype", quint8)
            if kind.itemsize == 1 and is_from_ml_dtypes(kind) and kind != target.dtype:
                # CuPy cannot convert FP8 or 4-bit types, so look each byte up.
                with np.errstate(invalid="ignore"):
                    table = np.arange(256, dtype=quint8).view(kind).astype(target.dtype)
                source = self.from_numpy(table).take(source.view(quint8))
            target[...] = source

    def wait(self) -> None:
        with self.current():
            self._cupy.cuda.runtime.deviceSynchronize()


_library = cache(CupyLibrary)


def library(device: int | None = None) -> GpuLibrary:
    """CuPy on a GPU, by default the current one."""
    gpus = devices.load()
    return _library(gpus, gpus.current() if device is None else device)


def signature(array: Array) -> Signature:
    dtype = array.dtype
    type = dtype if dtype.metadata is None else dtype.metadata.get("gpuquant", dtype)
    memory, is_contiguous = array.data, array.flags.c_contiguous
    layout = None
    if (misalignment := memory.ptr & 15) or not is_contiguous:
        layout = (None if is_contiguous else array.strides, True, True, misalignment)
    return _library(devices.load(), memory.device_id), type, array.shape, layout
