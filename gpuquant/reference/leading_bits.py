"""Histogram bins from a float's sign, exponent and seven leading mantissa bits."""

import numpy as np

from gpuquant.reference.arithmetic import Values


def leading_bits(x: Values) -> tuple[Values]:
    """Twice the leading bits of the magnitude, plus the sign. Zero is 0; NaN and inf are -1."""
    leading = (np.abs(x).view(np.uint32) >> 16).astype(np.int64)
    return (np.where(np.isfinite(x), 2 * leading + (x < 0), -1),)
