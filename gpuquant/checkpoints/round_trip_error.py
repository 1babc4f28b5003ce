"""How far a restored tensor is from its original."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_VALUES_AT_ONCE = 1 << 13
"""So few stay in the cache, and BLAS starts no threads for them."""


def largest(tensor: NDArray[Any], restored: NDArray[Any]) -> float:
    pieces = _pieces(tensor, restored, np.promote_types(tensor.dtype, np.float32))
    return float(max(np.abs(y - x).max() for x, y in pieces))


def relative(tensor: NDArray[Any], restored: NDArray[Any]) -> float:
    """The norm of the error over that of the tensor."""
    error = signal = 0.0
    for x, y in _pieces(tensor, restored, np.float64):
        difference = y - x
        error, signal = error + difference @ difference, signal + x @ x
    return float(np.sqrt(error / signal)) if signal else 0.0


def _pieces(tensor: NDArray[Any], restored: NDArray[Any], dtype: Any) -> Any:
    flags: Any = ["buffered", "external_loop", "zerosize_ok"]
    return np.nditer([tensor, restored], flags, op_dtypes=[dtype] * 2, buffersize=_VALUES_AT_ONCE)
