"""Copies of a call's operands and results between the host and a GPU."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import Library
from gpuquant.arrays.gpu_library import INLINE_BYTES, GpuLibrary
from gpuquant.core.dtypes import DType, is_from_ml_dtypes, quint8
from gpuquant.core.spec import Array, Order, Spec


def uploader(
    library: Library, shape: tuple[int, ...], dtype: DType, order: Order, *, is_ours: bool
) -> Callable[[NDArray[Any]], Array]:
    """A function that uploads a dense NumPy array in the order of its memory.

    An array that is not ours is copied first, since its owner may change it after the call.
    """
    assert isinstance(library, GpuLibrary)
    # FP8 and 4-bit codes go as uint8, since CuPy has no type for them.
    dtype = quint8 if dtype.itemsize == 1 and is_from_ml_dtypes(dtype) else dtype
    if math.prod(shape) * dtype.itemsize <= INLINE_BYTES:
        return partial(library.upload_inline, library.allocator(shape, dtype, order))
    return partial(_upload_large, library, dtype, is_ours)


def _upload_large(library: Library, dtype: DType, is_ours: bool, dense: NDArray[Any]) -> Array:
    memory = dense if dense.flags.c_contiguous else dense.ravel("K")
    return library.from_numpy((memory if is_ours else memory.copy()).view(dtype))


def move_with_strides(operand: Spec, library: Library, array: Array) -> Array:
    """Uploads a strided array of bytes with its gaps, so that its strides still hold.

    The result starts at the array's first element.
    """
    begin, end = operand.extent
    memory = np.zeros(end - begin, quint8)
    copy = np.ndarray(operand.shape, quint8, memory, -begin, operand.strides)
    copy[...] = operand.library.to_numpy(array)
    return library.from_numpy(memory)[-begin:]


def move(source: Library, target: Library, array: Array) -> Array:
    return target.from_numpy(np.array(source.to_numpy(array), order="C"))
