"""The three modes of tf.quantization.dequantize."""

import numpy as np

from gpuquant.reference.arithmetic import (
    Values,
    add,
    code_limits,
    divide,
    maximum,
    multiply,
    nan_unless,
    round_away,
    subtract,
    to_float32,
)


def min_combined(codes: Values, low: Values, high: Values) -> tuple[Values]:
    lowest, highest = code_limits(codes.dtype)
    step = divide(_finite_width(low, high), highest - lowest)
    return (add(multiply(add(to_float32(codes), -lowest), step), low),)


def min_first(codes: Values, low: Values, high: Values) -> tuple[Values]:
    lowest, highest = code_limits(codes.dtype)
    step = to_float32(_finite_width(low, high).astype(np.float64) / (highest - lowest))
    origin = subtract(snap(low, step), multiply(lowest, step))
    return (add(origin, multiply(to_float32(codes), step)),)


def scaled(codes: Values, low: Values, high: Values, narrow_range: Values) -> tuple[Values]:
    lowest, highest = code_limits(codes.dtype)
    step = divide(high, highest)
    if lowest:
        step = maximum(divide(low, lowest + int(narrow_range.any())), step)
    step = nan_unless(np.isfinite(low) & np.isfinite(high), step)
    return (multiply(to_float32(codes), step),)


def snap(low: Values, step: Values) -> Values:
    return np.where(step == 0, low, multiply(round_away(divide(low, step)), step))


def _finite_width(low: Values, high: Values) -> Values:
    width = subtract(high, low)
    return nan_unless(np.isfinite(width), width)
