"""The code types of scale and zero-point quantization, and how an array stores them."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np

from gpuquant.core import dtypes
from gpuquant.core.dtypes import DType, qint8, quint8


@dataclass(frozen=True, eq=False)
class Code:
    dtype: DType
    zero_points: range
    storage: DType
    """The type in which kernels read and write codes."""
    zero_point_dtype: DType
    """The same for zero points. Where `storage` is only bytes the two differ, so that such a zero
    point does not pass for that of uint8 codes."""
    is_packed: bool = False
    is_float8: bool = False


def _integer(dtype: DType) -> Code:
    limits = np.iinfo(dtype)
    zero_points = range(1) if dtype.itemsize == 4 else range(limits.min, limits.max + 1)
    return Code(dtype, zero_points, dtype, dtype)


CODES = {
    code.dtype: code
    for code in (
        *map(_integer, dtypes.QUANTIZED),
        Code(np.dtype(ml_dtypes.int4), range(-8, 8), quint8, qint8, is_packed=True),
        Code(np.dtype(ml_dtypes.uint4), range(16), quint8, qint8, is_packed=True),
        Code(np.dtype(ml_dtypes.float8_e4m3fn), range(1), quint8, qint8, is_float8=True),
        Code(np.dtype(ml_dtypes.float8_e5m2), range(1), quint8, qint8, is_float8=True),
    )
}


@lru_cache(typed=True)
def resolve_code(argument: str, value: Any) -> Code:
    return CODES[dtypes.resolve(argument, value, tuple(CODES))]
