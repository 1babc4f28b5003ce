"""The least and greatest value of each slice."""

import numpy as np

from gpuquant.reference.arithmetic import Values


def extremes(values: Values, counted: Values) -> tuple[Values, Values]:
    """Shaped (channels, 1). Zero is +0, and a slice with nothing counted gets (0, 0)."""
    over = {"axis": (0, 2), "where": counted}
    found = counted.any(axis=(0, 2))
    low = np.where(found, np.min(values, initial=np.inf, **over), 0)  # type: ignore[call-overload]
    high = np.where(found, np.max(values, initial=-np.inf, **over), 0)  # type: ignore[call-overload]
    return low[:, None] + 0, high[:, None] + 0


def min_max(x: Values, *, finite_only: bool = False) -> tuple[Values, Values]:
    return extremes(x, np.isfinite(x) if finite_only else ~np.isnan(x))


def running_min_max(
    x: Values, low: Values, high: Values, *, finite_only: bool
) -> tuple[Values, Values]:
    """Widens the extremes found so far. They stay inverted infinities until there is a value."""
    counted = np.isfinite(x) if finite_only else ~np.isnan(x)
    found = np.reshape(counted.any(axis=(0, 2)), (-1, 1))
    least, greatest = extremes(x, counted)
    return (
        np.where(found, np.minimum(low, least), low) + 0,
        np.where(found, np.maximum(high, greatest), high) + 0,
    )
