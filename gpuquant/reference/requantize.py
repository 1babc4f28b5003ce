"""From codes in one range to codes in another."""

import numpy as np

from gpuquant.core.dtypes import DType, qint8, qint32
from gpuquant.reference import dequantize, quantize
from gpuquant.reference.arithmetic import (
    Values,
    add,
    code_limits,
    minimum,
    multiply,
    nan_unless,
    round_away,
    subtract,
    to_float32,
)
from gpuquant.reference.min_max import min_max


def requantization_range(codes: Values, low: Values, high: Values) -> tuple[Values, Values]:
    width = subtract(high, low)
    step = width.astype(np.float64) * (2**32 / (2**32 - 1)) / 2**32
    start = dequantize.snap(low, to_float32(step))
    least, greatest = (
        np.where(low == high, low, to_float32(start + (code.astype(np.float64) + 2**31) * step))
        for code in min_max(to_float32(_to_qint32(codes)))
    )
    used = (minimum(0, least), greatest) if codes.size else (np.zeros_like(low),) * 2
    return nan_unless(np.isfinite(width), used[0]), nan_unless(np.isfinite(width), used[1])


def through_float(
    codes: Values, input_low: Values, input_high: Values, low: Values, high: Values
) -> quantize.Quantized:
    (values,) = dequantize.min_first(_to_qint32(codes), input_low, input_high)
    valid = _can_be_requested(low, high) & np.isfinite(subtract(input_high, input_low))
    return quantize.min_first_exact(values, nan_unless(valid, low), high, dtype=qint8)


def fixed_point(
    codes: Values,
    input_low: Values,
    input_high: Values,
    low: Values,
    high: Values,
    is_requested: Values,
    *,
    dtype: DType,
) -> quantize.Quantized:
    input_width, width = subtract(input_high, input_low), subtract(high, low)
    wide = width.astype(np.float64)
    middle = multiply(add(input_low, input_high), 0.5)
    gain, centre, origin = (
        np.where(width == 0, 0, constant)
        for constant in (
            255 * 65536 * input_width.astype(np.float64) / wide,
            multiply(multiply(middle, to_float32(255 / wide)), 65536),
            round_away(65536 * (low.astype(np.float64) * 255) / wide),
        )
    )
    valid = np.isfinite(input_width) & np.isfinite(width)
    valid &= (np.abs(gain) < 2**62) & (np.abs(centre) < 2**62)
    valid &= (is_requested == 0) | _can_be_requested(low, high)
    gain, centre, origin = (np.where(valid, c, 0).astype(np.int64) for c in (gain, centre, origin))

    rounded = to_float32(_to_qint32(codes)).astype(np.int64)
    scaled = rounded * (gain >> 32) + (rounded * (gain % 2**32) >> 32)
    unsigned = np.clip((scaled + centre - origin + 32768) >> 16, 0, 255)
    output = np.where(valid, unsigned + code_limits(dtype)[0], 0).astype(dtype)
    return output, nan_unless(valid, low), nan_unless(valid, high)


def _to_qint32(codes: Values) -> Values:
    if codes.dtype == qint32:
        return codes
    return ((codes.astype(np.int64) - code_limits(codes.dtype)[0]) * 65537 - 2**31).astype(qint32)


def _can_be_requested(low: Values, high: Values) -> Values:
    return (low <= 0) & (low <= high)
