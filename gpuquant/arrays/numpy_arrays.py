"""NumPy arrays."""

import math
import os
from collections.abc import Sequence
from ctypes import c_size_t
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import host_memory
from gpuquant.arrays.library import Library
from gpuquant.dtypes import DType, labelled_bytes

# PyArray_DATA: the first field after the object header, which NumPy's ABI fixes. The usual
# `array.ctypes.data` takes 1.4 microseconds, and a call needs four addresses.
_DATA_OFFSET = object.__basicsize__
_word_at = c_size_t.from_address


class NumpyLibrary(Library):
    name = "NumPy"
    empty = staticmethod(np.empty)  # type: ignore[assignment]

    def empty_output(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        if size < host_memory.LARGE or os.name != "posix":
            return np.empty(shape, dtype)
        return host_memory.recycled(size).view(dtype).reshape(shape)

    def address(self, array: NDArray[Any]) -> int:
        return _word_at(id(array) + _DATA_OFFSET).value

    def addresses(self, arrays: Sequence[NDArray[Any]]) -> list[int]:
        return [_word_at(id(array) + _DATA_OFFSET).value for array in arrays]

    def dense(self, array: NDArray[Any], dtype: DType) -> NDArray[Any]:
        flags = array.flags
        if array.dtype == dtype and flags.c_contiguous and flags.aligned:
            return array
        with np.errstate(over="ignore", invalid="ignore"):
            return array.astype(dtype, order="C")

    def holds(self, array: NDArray[Any], shape: tuple[int, ...], dtype: DType) -> bool:
        flags = array.flags
        return (
            array.shape == shape and array.dtype == dtype and flags.c_contiguous and flags.aligned
        )

    def typed(self, codes: NDArray[Any], code: DType, shape: tuple[int, ...]) -> NDArray[Any]:
        return codes.view(code if code.name.startswith("float8") else labelled_bytes(code))

    def to_numpy(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def from_numpy(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def is_writable(self, array: NDArray[Any]) -> bool:
        return array.flags.writeable


NUMPY = NumpyLibrary()
