"""Scale and zero-point quantization. FP8 and 4-bit codes are one to a byte here."""

import ml_dtypes
import numpy as np

from gpuquant.core.dtypes import DType
from gpuquant.reference.arithmetic import (
    Values,
    divide,
    multiply,
    multiply_add,
    nan_unless,
    round_away,
    round_even,
    subtract,
    to_float32,
)
from gpuquant.reference.min_max import min_max


def quantize(
    x: Values, scale: Values, zero_point: Values, *, dtype: DType, rounding: str
) -> tuple[Values]:
    scale, zero_point = _checked(nan_unless(scale != 0, scale), zero_point, dtype)
    steps, (lowest, highest) = _steps(x, scale, rounding), _limits(dtype)
    if _is_float8(dtype):
        codes = np.clip(steps, lowest, highest).astype(dtype).view(np.uint8)
        return (np.where(np.isnan(steps), 0x7F, codes),)
    whole = _whole_steps(x, scale, zero_point, rounding)
    whole = np.where(np.isnan(whole), 0, whole).astype(np.float64)
    return (np.clip(whole + zero_point, lowest, highest).astype(np.int64),)


def fake_quantize(
    x: Values, scale: Values, zero_point: Values, *, dtype: DType, rounding: str
) -> tuple[Values]:
    (codes,) = quantize(x, scale, zero_point, dtype=dtype, rounding=rounding)
    scale = nan_unless(scale != 0, scale)
    (restored,) = dequantize(_stored(codes, dtype), scale, zero_point, dtype=dtype)
    return (np.where(np.isnan(x), x, restored),)


def fake_quantize_gradients(
    x: Values, upstream: Values, scale: Values, zero_point: Values, *, dtype: DType, rounding: str
) -> tuple[Values, Values]:
    """The gradients of x and of the scale."""
    (codes,) = quantize(x, scale, zero_point, dtype=dtype, rounding=rounding)
    scale, zero_point = _checked(nan_unless(scale != 0, scale), zero_point, dtype)
    (rounded,) = dequantize(_stored(codes, dtype), np.ones_like(scale), zero_point, dtype=dtype)
    steps, (lowest, highest) = _steps(x, scale, rounding), _limits(dtype)
    whole = _whole_steps(x, scale, zero_point, rounding)
    unsaturated = steps if _is_float8(dtype) else whole + zero_point
    inside = (lowest <= unsaturated) & (unsaturated <= np.float32(highest))
    counts = inside & (abs(steps) >= 2.0**-64)
    terms = multiply(upstream, subtract(rounded, np.where(counts, steps, 0)))
    total = to_float32(terms.sum(axis=(0, 2), dtype=np.float64))[:, None] + 0
    valid = ~np.isnan(scale)
    return nan_unless(valid, np.where(inside, upstream, 0)), nan_unless(valid, total)


def dequantize(codes: Values, scale: Values, zero_point: Values, *, dtype: DType) -> tuple[Values]:
    scale, zero_point = _checked(scale, zero_point, dtype)
    return (multiply(to_float32(codes.view(dtype).astype(np.float64) - zero_point), scale),)


def dynamic(
    x: Values, *found: Values, dtype: DType, symmetric: bool
) -> tuple[Values, Values, Values]:
    """`found` is the range of the finite values, if another pass has found it."""
    low, high = found or min_max(x, finite_only=True)
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    lowest, highest = _limits(dtype)
    if symmetric:
        scale = divide(np.maximum(-low, high), highest)
    else:
        width, steps = subtract(high, low), highest - lowest
        in_parts = subtract(divide(high, steps), divide(low, steps))
        scale = np.where(np.isfinite(width), divide(width, steps), in_parts)
    scale = np.where(scale == 0, 1, scale)
    zero_point = np.clip(round_even(subtract(lowest, divide(low, scale))), lowest, highest)
    zero_point = np.zeros(low.shape, int) if symmetric else zero_point.astype(int)
    return *quantize(x, scale, zero_point, dtype=dtype, rounding="divide_even"), scale, zero_point


def from_range(low: Values, high: Values, *, dtype: DType, source: str) -> tuple[Values, Values]:
    valid = (low <= high) & np.isfinite(subtract(high, low))
    if source == "symmetric":
        scale = divide(np.maximum(-low, high), _limits(dtype)[1])
        return nan_unless(valid, np.where(scale == 0, 1, scale)), np.zeros(scale.shape, int)
    low, high = low.astype(np.float64), high.astype(np.float64)
    if source == "fake_quant":
        is_tiny = high - low < 1e-6
        low = np.where(is_tiny, np.minimum(low, -5e-7), low)
        high = np.where(is_tiny, np.maximum(high, 5e-7), high)
        exact = (high - low) / 255
        scale, zero_point = to_float32(exact), np.clip(np.floor(-low / exact + 0.5), 0, 255) - 128
    else:
        low, high = np.minimum(low, 0), np.maximum(high, 0)
        if dtype.itemsize == 2:
            scale, zero_point = (
                divide(to_float32(np.maximum(-low, high)), 32767),
                np.zeros_like(low),
            )
            scale = np.where(scale == 0, np.float32(1e-6) / 32767, scale)
        else:
            margin = np.where(high - low < 1e-6, 1e-6, 0)
            low, high = low - margin, high + margin
            scale = divide(subtract(to_float32(high), to_float32(low)), 255)
            zero_point = np.clip(round_away(to_float32(-128 - low / scale)), -128, 127)
    return nan_unless(valid, scale), np.where(valid, zero_point + 128 * (dtype.kind == "u"), 0)


def _steps(x: Values, scale: Values, rounding: str) -> Values:
    return divide(x, scale) if rounding.startswith("divide") else multiply(x, divide(1, scale))


def _whole_steps(x: Values, scale: Values, zero_point: Values, rounding: str) -> Values:
    if rounding == "fused_even":
        zero_point = to_float32(zero_point)
        return round_even(multiply_add(x, divide(1, scale), zero_point)) - zero_point
    steps = _steps(x, scale, rounding)
    return round_away(steps) if rounding.endswith("away") else round_even(steps)


def _stored(codes: Values, dtype: DType) -> Values:
    return codes if _is_float8(dtype) else codes.astype(dtype)


def _is_float8(dtype: DType) -> bool:
    return dtype.name.startswith("float8")


def _limits(dtype: DType) -> tuple[int, int]:
    limits = ml_dtypes.finfo(dtype) if _is_float8(dtype) else ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


def _checked(scale: Values, zero_point: Values, dtype: DType) -> tuple[Values, Values]:
    """The scale and the zero point, with a NaN scale for each faulty slice."""
    lowest, highest = (0, 0) if _is_float8(dtype) or dtype.itemsize == 4 else _limits(dtype)
    holds = (lowest <= zero_point) & (zero_point <= highest) & (zero_point == np.rint(zero_point))
    valid = holds & np.isfinite(scale)
    return nan_unless(valid, scale), np.where(holds, zero_point, 0).astype(np.int32)
