"""Arithmetic that rounds once per operation and flushes float32 subnormals, as TensorFlow does."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import FLOATS, DType

Values: TypeAlias = NDArray[Any]
Operand: TypeAlias = Values | float


def flush(values: Values) -> Values:
    if values.dtype != np.float32:
        return values
    return np.where(np.abs(values) < np.finfo(np.float32).tiny, np.copysign(0, values), values)


def to_float32(values: Values) -> Values:
    return flush(values.astype(np.float32))


def widen(values: Values) -> Values:
    return to_float32(values) if values.dtype in FLOATS else values


def add(p: Operand, q: Operand) -> Values:
    return flush(np.add(p, q))


def subtract(p: Operand, q: Operand) -> Values:
    return flush(np.subtract(p, q))


def multiply(p: Operand, q: Operand) -> Values:
    return flush(np.multiply(p, q))


def multiply_add(p: Values, q: Values, r: Values) -> Values:
    """p * q + r in float32, rounded once."""
    product = p.astype(np.float64) * q  # Exact.
    total = product + r
    # Rounding an inexact sum to an odd last bit keeps the second rounding from seeing a false tie.
    from_r = total - product
    lost = (product - (total - from_r)) + (r - from_r)
    is_even = total.view(np.int64) % 2 == 0
    odd = np.nextafter(total, np.copysign(np.inf, lost))
    return to_float32(np.where(is_even & (np.abs(lost) > 0), odd, total))


def divide(p: Operand, q: Operand) -> Values:
    return flush(np.divide(p, q))


def minimum(p: Operand, q: Operand) -> Values:
    """p wins a tie or a NaN."""
    return np.where(q < p, q, p)


def maximum(p: Operand, q: Operand) -> Values:
    return np.where(p < q, q, p)


def clamp(values: Values, low: Operand, high: Operand) -> Values:
    return maximum(minimum(values, high), low)


def round_away(values: Values) -> Values:
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def round_even(values: Values) -> Values:
    return np.asarray(np.rint(values))


def round_up(values: Values) -> Values:
    return np.asarray(np.floor(add(values, 0.5)))


def fit(code: Operand, bound: Values) -> Values:
    """The scale that takes `bound` to `code`, if both lie on the same side of zero."""
    return np.where(multiply(code, bound) > 0, divide(code, bound), np.finfo(bound.dtype).max)


def code_limits(dtype: DType) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def to_codes(whole: Values, dtype: DType) -> Values:
    """Saturates at the highest code that a float32 holds. NaN becomes 0."""
    lowest, highest = code_limits(dtype)
    saturated = clamp(whole, lowest, min(highest, 2147483520))
    return np.where(np.isnan(whole), 0, saturated).astype(dtype)


def nan_unless(valid: Values, values: Values) -> Values:
    return np.where(valid, values, np.nan)
