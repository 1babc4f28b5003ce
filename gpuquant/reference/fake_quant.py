"""tf.quantization.fake_quant_with_min_max_*, and their gradients."""

import numpy as np

from gpuquant.reference.arithmetic import (
    Values,
    clamp,
    divide,
    multiply,
    nan_unless,
    round_away,
    round_up,
    subtract,
    to_float32,
)


def fake_quant(
    x: Values, low: Values, high: Values, bits: Values, narrow_range: Values, *, divides: bool
) -> tuple[Values]:
    low, high, step, scale = _nudge(low, high, bits, narrow_range)
    zero = round_up(multiply(-low, scale))
    above_low = subtract(clamp(x, low, high), low)
    steps = divide(above_low, step) if divides else multiply(above_low, scale)
    return (np.where(step == 0, 0, multiply(round_up(subtract(steps, zero)), step)),)


def range_gradient(
    x: Values, upstream: Values, low: Values, high: Values, bits: Values, narrow_range: Values
) -> tuple[Values, Values, Values]:
    low, high, step, _ = _nudge(low, high, bits, narrow_range)
    valid = ~np.isnan(step)

    def masked(mask: Values) -> Values:
        return multiply(upstream, mask.astype(np.float32))

    def total(mask: Values) -> Values:
        sums = to_float32(masked(mask).sum(axis=(0, 2), dtype=np.float64))[:, None] + 0
        return nan_unless(valid, np.where(step == 0, 0, sums))

    inside = np.where(step == 0, upstream, masked((low <= x) & (x <= high)))
    return nan_unless(valid, inside), total(x < low), total(x > high)


def gradient(*arguments: Values) -> tuple[Values]:
    return range_gradient(*arguments)[:1]


def _nudge(low: Values, high: Values, bits: Values, narrow_range: Values) -> tuple[Values, ...]:
    """The range shifted so that zero falls on a code, its step, and its scale."""
    lowest, highest = int(narrow_range.any()), 2 ** int(bits.max()) - 1
    width = subtract(high, low)
    width = nan_unless((low <= high) & np.isfinite(width), width)
    step, scale = divide(width, highest - lowest), divide(highest - lowest, width)
    zero = round_away(clamp(subtract(lowest, divide(low, step)), lowest, highest))
    return multiply(lowest - zero, step), multiply(highest - zero, step), step, scale
