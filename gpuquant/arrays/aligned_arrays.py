"""NumPy arrays whose results start on a cache line, so that TensorFlow and JAX can adopt them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import numpy_arrays
from gpuquant.arrays.library import Signature, in_order, labelled_bytes
from gpuquant.arrays.numpy_arrays import NUMPY, NumpyLibrary
from gpuquant.core.dtypes import DType, quint8
from gpuquant.core.spec import Array, Order

ALIGNMENT = 64


class Aligned(np.ndarray[Any, Any]):
    """A view of a C-ordered array. As a call's first operand, it makes the results aligned."""


class _AlignedLibrary(NumpyLibrary):
    name = "aligned NumPy"
    has_float8 = False

    def allocator(self, shape: tuple[int, ...], dtype: DType, order: Order) -> Callable[[], Array]:
        size = math.prod(shape) * dtype.itemsize + ALIGNMENT
        memory = NUMPY.allocator((size,), quint8, None)
        return in_order(lambda shape: partial(_aligned_in, memory, shape, dtype), shape, order)

    def labelled(self, codes: NDArray[Any], label: str) -> Array:
        return codes.view(labelled_bytes(label))


def _aligned_in(allocate: Callable[[], Array], shape: tuple[int, ...], dtype: DType) -> Array:
    memory = allocate()
    return np.ndarray(shape, dtype, memory, -NUMPY.address(memory) % ALIGNMENT)


ALIGNED = _AlignedLibrary()


def signature(array: Aligned) -> Signature:
    _, type, shape, layout = numpy_arrays.signature(array)
    return ALIGNED, type, shape, layout
