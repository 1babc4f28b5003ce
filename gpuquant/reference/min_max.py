"""The least and greatest value of each slice."""

import numpy as np

from gpuquant.reference.arithmetic import Operand, Values


def min_max(x: Values, if_none: Operand = 0, *, finite_only: bool = False) -> tuple[Values, Values]:
    """Shaped (channels, 1). NaN is skipped, and zero is +0."""
    counted = np.isfinite(x) if finite_only else ~np.isnan(x)
    found = np.reshape(counted.any(axis=(0, 2)), (-1, 1))
    low = np.where(counted, x, np.inf).min(axis=(0, 2), initial=np.inf)[:, None]
    high = np.where(counted, x, -np.inf).max(axis=(0, 2), initial=-np.inf)[:, None]
    return np.where(found, low + 0, if_none), np.where(found, high + 0, if_none)


def running_min_max(x: Values, low: Values, high: Values) -> tuple[Values, Values]:
    """Widens the finite extremes so far. They stay inverted infinities until there is a value."""
    least, greatest = min_max(x, np.nan, finite_only=True)
    return np.fmin(low, least) + 0, np.fmax(high, greatest) + 0
