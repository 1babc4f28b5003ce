"""tf.quantization.quantized_concat."""

import numpy as np

from gpuquant.reference import dequantize, quantize
from gpuquant.reference.arithmetic import (
    Values,
    code_limits,
    maximum,
    minimum,
    nan_unless,
    subtract,
)


def range_union(
    codes: Values, low: Values, high: Values, other_low: Values, other_high: Values
) -> quantize.Quantized:
    valid = np.isfinite(subtract(high, low)) & np.isfinite(subtract(other_high, other_low))
    union = minimum(low, other_low), maximum(high, other_high)
    return codes, nan_unless(valid, union[0]), nan_unless(valid, union[1])


def concat(
    codes: Values, low: Values, high: Values, union_low: Values, union_high: Values
) -> quantize.Quantized:
    start, end = minimum(0, union_low), union_high
    if code_limits(codes.dtype)[0] < 0:
        end = np.maximum(np.abs(start), np.abs(end))
        start = -end
    (values,) = dequantize.min_first(codes, low, high)
    moved, start, end = quantize.min_first_exact(values, start, end, dtype=codes.dtype)
    return np.where((low == start) & (high == end), codes, moved), start, end
