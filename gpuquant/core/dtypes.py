"""Element types, and the many ways in which callers name them."""

from functools import lru_cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

# Codes are plain integer arrays, so a quantized type is simply its integer dtype.
qint8: DType = np.dtype(np.int8)
quint8: DType = np.dtype(np.uint8)
qint16: DType = np.dtype(np.int16)
quint16: DType = np.dtype(np.uint16)
qint32: DType = np.dtype(np.int32)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
int64: DType = np.dtype(np.int64)

QUANTIZED = (qint8, quint8, qint16, quint16, qint32)
FLOATS = (float32, float16, bfloat16)

_QUANTIZED_BY_NAME = {f"q{dtype.name}": dtype for dtype in QUANTIZED}


@lru_cache(typed=True)
def resolve(argument: str, value: Any, accepted: tuple[DType, ...]) -> DType:
    """The dtype that a name, or a NumPy, torch, JAX or TensorFlow type, stands for."""
    name = name_of(value)
    for dtype in accepted:
        if dtype.name == name or dtype is _QUANTIZED_BY_NAME.get(name):
            return dtype
    raise TypeError(f"{argument} is {value!r}; expected {describe(accepted)}")


def describe(dtypes: tuple[DType, ...]) -> str:
    return " or ".join(
        f"{dtype.name} (q{dtype.name})" if dtype in QUANTIZED else dtype.name for dtype in dtypes
    )


def arithmetic_type(dtype: DType) -> DType:
    """The type in which a float input is computed."""
    return float64 if dtype == float64 else float32


def is_real(dtype: DType) -> bool:
    return is_from_ml_dtypes(dtype) or bool(np.can_cast(dtype, np.longdouble, "same_kind"))


def is_from_ml_dtypes(dtype: DType) -> bool:
    """bfloat16, FP8 or a 4-bit integer: a type that NumPy itself does not define."""
    return dtype.isbuiltin == 2


def name_of(value: Any) -> str:
    """The name that `resolve` knows a type by."""
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, np.dtype) and value.names:  # TensorFlow's qint8.as_numpy_dtype.
        return str(value.names[0])
    return str(getattr(value, "name", value)).removeprefix("torch.")
