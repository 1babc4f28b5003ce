"""NumPy arrays whose results start on a cache line, so that TensorFlow and JAX can adopt them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import numpy_arrays
from gpuquant.arrays.library import Signature, labelled_bytes
from gpuquant.arrays.numpy_arrays import NUMPY, NumpyLibrary
from gpuquant.core.dtypes import DType, quint8
from gpuquant.core.spec import Array, Order

ALIGNMENT = 64


class Aligned(np.ndarray[Any, Any]):
    """A view of a C-ordered array. As a call's first operand, it gets such results."""


class _AlignedLibrary(NumpyLibrary):
    name = "aligned NumPy"

    def allocator(self, shape: tuple[int, ...], dtype: DType, order: Order) -> Callable[[], Array]:
        assert order is None
        size = math.prod(shape) * dtype.itemsize + ALIGNMENT
        empty, address = NUMPY.allocator((size,), quint8, None), self.address
        return lambda: np.ndarray(shape, dtype, (memory := empty()), -address(memory) % ALIGNMENT)

    def labelled(self, codes: NDArray[Any], label: str) -> Array:
        return codes.view(labelled_bytes(label))


ALIGNED = _AlignedLibrary()


def signature(array: Aligned) -> Signature:
    _, type, shape, layout = numpy_arrays.signature(array)
    return ALIGNED, type, shape, layout
