"""The three modes of tf.quantization.quantize."""

from collections.abc import Callable

import numpy as np

from gpuquant.core.dtypes import DType
from gpuquant.reference.arithmetic import (
    Values,
    add,
    clamp,
    code_limits,
    divide,
    fit,
    maximum,
    minimum,
    multiply,
    nan_unless,
    round_away,
    round_up,
    subtract,
    to_codes,
    to_float32,
)

Quantized = tuple[Values, Values, Values]


def min_combined(
    x: Values, low: Values, high: Values, minimum_width: Values, *, dtype: DType
) -> Quantized:
    low, high = _with_finite_width(*_stretch(low, high, minimum_width))
    lowest, _ = code_limits(dtype)
    steps = multiply(subtract(clamp(x, low, high), low), _steps_per_unit(low, high, dtype))
    whole = round_away(subtract(steps, -lowest)) if lowest else round_up(steps)
    return to_codes(whole, dtype), low, high


def min_first(
    x: Values, low: Values, high: Values, minimum_width: Values, *, dtype: DType
) -> Quantized:
    return min_first_exact(x, *_stretch(low, high, minimum_width), dtype=dtype)


def min_first_exact(x: Values, low: Values, high: Values, *, dtype: DType) -> Quantized:
    """MIN_FIRST on a range as it comes."""
    low, high = _with_finite_width(low, high)
    scale = np.where(low == high, 0, _steps_per_unit(low, high, dtype))
    first_step = np.where(low == 0, 0, round_away(multiply(low, scale)))
    offset = subtract(first_step, code_limits(dtype)[0])
    return to_codes(subtract(round_away(multiply(x, scale)), offset), dtype), low, high


def scaled(
    x: Values,
    low: Values,
    high: Values,
    minimum_width: Values,
    narrow_range: Values,
    *,
    dtype: DType,
    rounding: Callable[[Values], Values],
) -> Quantized:
    low, high = _stretch(low, high, minimum_width)
    lowest, highest = code_limits(dtype)
    lowest += int(narrow_range.any())
    scale = nan_unless(~np.isnan(low), minimum(fit(lowest, low), fit(highest, high)))
    low, high = divide(lowest, scale), divide(highest, scale)
    return to_codes(rounding(multiply(clamp(x, low, high), scale)), dtype), low, high


def _stretch(low: Values, high: Values, minimum_width: Values) -> tuple[Values, Values]:
    epsilon = multiply(maximum(1, maximum(np.abs(low), np.abs(high))), minimum_width)
    start = minimum(0, low)
    end = maximum(0, maximum(high, add(start, epsilon)))
    valid = (low <= high) & np.isfinite(start) & np.isfinite(end)
    return nan_unless(valid, start), nan_unless(valid, end)


def _with_finite_width(low: Values, high: Values) -> tuple[Values, Values]:
    valid = np.isfinite(subtract(high, low))
    return nan_unless(valid, low), nan_unless(valid, high)


def _steps_per_unit(low: Values, high: Values, dtype: DType) -> Values:
    lowest, highest = code_limits(dtype)
    return to_float32((highest - lowest) / subtract(high, low).astype(np.float64))
