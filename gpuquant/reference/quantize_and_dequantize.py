"""tf.quantization.quantize_and_dequantize, in float32 or float64, and its gradient."""

from collections.abc import Callable

import numpy as np

from gpuquant.reference.arithmetic import Values, clamp, divide, fit, minimum, multiply, nan_unless


def quantize_and_dequantize(
    x: Values,
    low: Values,
    high: Values,
    bits: Values,
    is_signed: Values,
    narrow_range: Values,
    range_given: Values,
    *,
    rounding: Callable[[Values], Values],
) -> tuple[Values]:
    codes = 2 ** int(bits.max())
    limits = (
        (-codes // 2 + int(narrow_range.any()), codes // 2 - 1)
        if is_signed.any()
        else (0, codes - 1)
    )
    lowest, highest = np.array(limits).astype(x.dtype)

    low_decides = fit(lowest, low) < fit(highest, high)
    code = np.asarray(np.where(low_decides, lowest, highest))
    bound = np.where(low_decides, low, high)
    scale = minimum(fit(code, bound), np.finfo(x.dtype).max)
    step = divide(bound, code)
    is_degenerate = code == 0
    valid = np.full(low.shape, True)
    if range_given.any():
        floor = np.where(low_decides, low, multiply(lowest, step))
        ceiling = np.where(low_decides, multiply(highest, step), high)
        y = multiply(rounding(multiply(clamp(x, floor, ceiling), scale)), step)
        valid = (low <= high) & np.isfinite(low) & np.isfinite(high)
    else:
        y = multiply(rounding(multiply(x, scale)), step)
        is_degenerate |= ~((multiply(lowest, low) > 0) | (multiply(highest, high) > 0))
    return (nan_unless(valid & ~np.isnan(x), np.where(is_degenerate, 0, y)),)


def gradient(x: Values, upstream: Values, low: Values, high: Values) -> tuple[Values, ...]:
    valid = np.isfinite(low) & np.isfinite(high)
    mask = ((low <= x) & (x <= high)).astype(x.dtype)
    none = nan_unless(valid, np.zeros_like(low))
    return nan_unless(valid, multiply(upstream, mask)), none, none
