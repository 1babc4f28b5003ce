"""The code types, and how an array stores them."""

import math
import operator
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from gpuquant import dtypes
from gpuquant.arrays import locate
from gpuquant.dtypes import DType, qint8, quint8


@dataclass(frozen=True, eq=False)
class Code:
    dtype: DType
    struct: DType | str
    """Its name in the kernels."""
    zero_points: range
    storage: DType
    """The type of an array of codes."""
    carrier: DType
    """The type of an array of zero points. Where `storage` is only bytes, the two differ, so that
    forgetting the code type is a mismatch."""
    is_packed: bool = False
    is_float8: bool = False


def _integer(dtype: DType) -> Code:
    limits = np.iinfo(dtype)
    zero_points = range(1) if dtype.itemsize == 4 else range(limits.min, limits.max + 1)
    return Code(dtype, dtype, zero_points, dtype, dtype)


CODES = {
    code.dtype: code
    for code in (
        *map(_integer, dtypes.QUANTIZED),
        Code(np.dtype(ml_dtypes.int4), "i4", range(-8, 8), quint8, qint8, is_packed=True),
        Code(np.dtype(ml_dtypes.uint4), "u4", range(16), quint8, qint8, is_packed=True),
        Code(np.dtype(ml_dtypes.float8_e4m3fn), "e4m3", range(1), quint8, qint8, is_float8=True),
        Code(np.dtype(ml_dtypes.float8_e5m2), "e5m2", range(1), quint8, qint8, is_float8=True),
    )
}


@cache
def resolve_code(argument: str, value: Any) -> Code:
    return CODES[dtypes.resolve(argument, value, tuple(CODES))]


def named_by(zero_point: Any) -> Code | None:
    """The code type that a typed zero point names. Python's integers and int64 name none."""
    if type(zero_point) is int or zero_point is None:
        return None
    if isinstance(zero_point, (np.ndarray, np.generic)):
        return CODES.get(zero_point.dtype)
    library, array = locate("zero_point", zero_point)
    return CODES.get(library.dtype(array))


def check_agreement(code: Code, named: Code | None, source: str) -> None:
    if named is not None and named is not code and named.dtype != code.carrier:
        raise TypeError(
            f"zero_point has dtype {named.dtype}, but {source} is {code.dtype}; expected the same "
            "type or a plain integer. For 4-bit or FP8 codes in plain bytes, pass their code_type"
        )


def code_of(stored: DType, code_type: Any, zero_point: Any) -> Code:
    """What an array of dtype `stored` holds."""
    named, label = named_by(zero_point), dtypes.label_of(stored)
    if code_type is not None:
        code = resolve_code("code_type", code_type)
        # Plain uint8 is the way to say that labelled bytes have been unpacked.
        if label is not None and code.dtype not in (label, quint8):
            raise TypeError(f"code_type is {code.dtype}, but codes holds {label}")
    elif label is not None:
        code = CODES[label]
    elif stored == quint8 and named is not None and named.storage == quint8:
        code = named
    else:
        code = CODES.get(stored) or resolve_code("the dtype of codes", stored)
    check_agreement(code, named, "the code type")
    return code


def stored_shape(code: Code, shape: tuple[int, ...]) -> tuple[int, ...]:
    return ((math.prod(shape) + 1) // 2,) if code.is_packed else shape


def logical_shape(packed: Code | None, stored: tuple[int, ...], shape: Any) -> tuple[int, ...]:
    """The shape of the values in an array of codes. `packed` is their type if two share a byte."""
    if shape is None and packed:
        raise ValueError(f"shape is None; expected the shape of the packed {packed.dtype} codes")
    if shape is None:
        return stored
    wanted = tuple(map(operator.index, shape))
    found, needed = (
        ((math.prod(stored),), stored_shape(packed, wanted)) if packed else (stored, wanted)
    )
    if found != needed or min(wanted, default=0) < 0:
        raise ValueError(
            f"codes has shape {tuple(stored)}, but shape {wanted} needs {needed}; "
            "if they are 4-bit codes, see that code_type says so"
        )
    return wanted
