"""The values with which check_quantizer tries a function. Each kind exposes faults of its own."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gpuquant.core.codes import Code
from gpuquant.core.dtypes import DType, float32
from gpuquant.testing.inputs import BOUNDARY_SIZES, every_value, neighbours

_SCALES = (1.0, 0.1, 2 / 255, 0.0187, 0.5, 3.0, 7.3, 1.9999999, 0.37, 1e-4, 0.0611, 41.0)
_MOST_STEPS = 256
SIZES = sorted({*range(34), *BOUNDARY_SIZES, 65_537, 2**20 + 3})
_NEAR_A_TIE = 0.01
"""A value is a tie if it is this close to one, as a share of the step between two codes."""


def limits(code: Code) -> tuple[int, int]:
    ends = ml_dtypes.finfo(code.dtype) if code.is_float8 else ml_dtypes.iinfo(code.dtype)
    return int(ends.min), int(ends.max)


def parameters(code: Code, symmetric: bool) -> Iterator[tuple[float, int]]:
    """Scales and zero points, the plainest first. An odd zero point can turn ties."""
    points = range(1) if symmetric else code.zero_points
    middle = (points[0] + points[-1] + 1) // 2
    wanted = (middle, middle + 3, 0, points[0], points[-1], middle - 2, 1)
    for index, scale in enumerate(_SCALES * 2):
        zero_point = wanted[index % len(wanted)]
        if index < len(_SCALES) or len(points) > 1:
            yield float(np.float32(scale)), zero_point if zero_point in points else 0


def values(code: Code, scale: float, zero_point: int, dtype: DType) -> dict[str, NDArray[Any]]:
    """Values clear of any tie, ties with their neighbours, and values past the last codes."""
    if dtype == float32:
        return _chosen_values(code, scale, zero_point)
    wide = (every := every_value(dtype)).astype(float32)
    order = np.argsort(np.abs(wide))[: np.count_nonzero(wide == wide)]
    every, steps = every[order], wide[order].astype(np.float64) / scale
    lowest, highest = (end - zero_point for end in limits(code))
    is_inside = (lowest <= steps) & (steps <= highest)
    steps = steps.clip(lowest, highest)
    if code.is_float8:
        lower, upper = _adjacent_steps(code, zero_point)
        at = np.searchsorted(upper, steps)
        share = (steps - lower[at]) / (upper - lower)[at]
    else:
        share = steps % 1
    is_tie = np.abs(share - 0.5) < _NEAR_A_TIE
    return {
        "values": every[is_inside & ~is_tie],
        "ties": every[is_inside & is_tie],
        "ends": every[~is_inside],
    }


def _chosen_values(code: Code, scale: float, zero_point: int) -> dict[str, NDArray[Any]]:
    lower, upper = _adjacent_steps(code, zero_point)
    between = lower[:, None] + (upper - lower)[:, None] * [0, 0.25, 0.4, 0.6, 0.75, 1]
    past = np.array([0.25, 0.5, 0.75, 1, 2, 3, 100, 300, 2**15, 2**16 + 1, 2**24, 3e9, 1e20])
    lowest, highest = (end - zero_point for end in limits(code))
    huge = np.array([np.finfo(np.float32).max, np.inf])
    beyond = np.concatenate([(highest + past) * scale, (lowest - past) * scale, huge, -huge])
    # Near the ends of int32, a float32 is too coarse to be clearly inside or outside the range.
    if code.dtype.itemsize == 4:
        beyond = beyond[np.abs(beyond) > 2**31 * 1.001 * scale]
    return {
        "values": np.unique(between * scale).astype(np.float32),
        "ties": neighbours(((lower + upper) / 2 * scale).astype(np.float32)),
        "ends": beyond.astype(np.float32),
    }


def _adjacent_steps(code: Code, zero_point: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Pairs of neighbouring codes, as distances from the zero point."""
    if code.is_float8:
        levels = every_value(code.dtype).astype(np.float32)
        levels = np.unique(levels[np.isfinite(levels)]).astype(np.float64)
        return levels[:-1], levels[1:]
    # Further out, a float32 has too few bits left to lie clear of a tie.
    lowest, highest = (min(max(end - zero_point, -(2**16)), 2**16) for end in limits(code))
    spread = np.linspace(lowest, highest - 1, _MOST_STEPS).round()
    lower = np.unique(np.clip([*spread, *range(-32, 32)], lowest, highest - 1))
    return lower, lower + 1
