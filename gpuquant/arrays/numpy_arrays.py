"""NumPy arrays."""

import math
from collections.abc import Callable
from ctypes import c_uint64
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import host_memory
from gpuquant.arrays.library import Library, Signature, in_order
from gpuquant.core.dtypes import DType
from gpuquant.core.spec import Array, Order

# An array's address is PyArray_DATA, the first field after the object header, which NumPy's ABI
# fixes. This views all of memory as words, shifted by that header, so that an object's id leads
# straight to the field. `array.ctypes.data` takes twenty times as long, and a call needs four.
_FIRST_FIELDS = (
    memoryview((c_uint64 * 2**59).from_address(object.__basicsize__)).cast("B").cast("Q")
)


class NumpyLibrary(Library):
    name = "NumPy"
    has_float8 = True

    @staticmethod
    def address(array: NDArray[Any]) -> int:
        return _FIRST_FIELDS[id(array) >> 3]

    def allocator(self, shape: tuple[int, ...], dtype: DType, order: Order) -> Callable[[], Array]:
        is_large = math.prod(shape) * dtype.itemsize >= host_memory.LARGE
        empty = host_memory.recycled if is_large else np.empty
        return in_order(lambda shape: partial(empty, shape, dtype), shape, order)

    def decode_type(self, type: Any) -> tuple[DType, str | None]:
        # TensorFlow's quantized types are records of one field, and so are some codes in Dask.
        if isinstance(type, np.dtype) and type.names and len(type.names) == 1:
            return type[0], type.names[0]
        return super().decode_type(type)

    def labelled(self, codes: NDArray[Any], label: str) -> Array:
        return codes.view(label) if label.startswith("float8") else super().labelled(codes, label)

    def assign(self, target: NDArray[Any], source: Any) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            target[...] = source

    def to_numpy(self, array: NDArray[Any]) -> NDArray[Any]:
        if not (names := array.dtype.names):
            return array
        return array[names[0]] if names[0].startswith("q") else self.labelled(array, names[0])

    def from_numpy(self, array: NDArray[Any]) -> NDArray[Any]:
        return array


NUMPY = NumpyLibrary()


def signature(array: NDArray[Any]) -> Signature:
    dtype, flags = array.dtype, array.flags
    type = dtype if dtype.metadata is None else dtype.metadata.get("gpuquant", dtype)
    if flags.carray:
        return NUMPY, type, array.shape, None
    strides = None if flags.c_contiguous else array.strides
    return NUMPY, type, array.shape, (strides, flags.aligned, flags.writeable, 0)
