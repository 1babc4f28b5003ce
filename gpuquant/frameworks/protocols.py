"""Any other value: arrays that offer DLPack or an array interface, and Python's own sequences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuquant import arrays, frameworks
from gpuquant.arrays import dlpack
from gpuquant.core.dtypes import float32, is_from_ml_dtypes
from gpuquant.core.operands import rounded_to
from gpuquant.core.operation import Operation
from gpuquant.core.spec import Array


def run(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    if isinstance(operands[0], list | tuple):
        values = frameworks.borrow(operation.operand_name(0), operands[0])
        # Python's own floats count as float32, as they do in TensorFlow.
        operands = [rounded_to(float32, values) if values.dtype == float else values, *operands[1:]]
    return frameworks.run_borrowed(None, operation, operands, options, out)


def borrow(value: Any, *, is_out: bool = False) -> Array:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("its mask would be ignored; pass array.filled(numpy.nan)")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        try:
            return dlpack.view(value, is_out=is_out)
        except BufferError:  # For example, DLPack cannot carry big-endian data.
            if is_out or not hasattr(value, "__array__"):
                raise
    if hasattr(value, "__cuda_array_interface__"):
        return dlpack.view_cuda_array(value, is_out=is_out)
    return np.asarray(value)


def as_out(value: Any) -> Array:
    is_view = isinstance(value, np.ndarray) or any(
        hasattr(value, protocol) for protocol in ("__dlpack__", "__cuda_array_interface__")
    )
    if not is_view:
        raise TypeError(
            f"out is a {type(value).__name__}; expected an array that can be written to"
        )
    return borrow(value, is_out=True)


def give_back(original: Any, borrowed: Array, results: Sequence[Array]) -> Sequence[Array]:
    """Converts results to the original's library, if that follows the array API."""
    # The owner knows nothing of our stream, and could reuse memory that a kernel is still reading.
    arrays.signature(borrowed)[0].wait()
    if isinstance(original, np.ndarray | np.generic) or not hasattr(
        original, "__array_namespace__"
    ):
        return results
    convert = original.__array_namespace__().from_dlpack
    # DLPack would drop the label of packed codes, and NumPy exports none of ml_dtypes' types.
    return [
        result if result.dtype.metadata or is_from_ml_dtypes(result.dtype) else convert(result)
        for result in results
    ]
