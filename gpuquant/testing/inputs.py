"""Inputs that expose faults of rounding, saturation and indexing."""

from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuquant.testing.compare import as_arrays

BOUNDARY_SIZES = (0, 1, 2, 3, 4, 5, 15, 16, 17, 31, 33, 1023, 1025, 4095, 4096, 4097, 8191, 16385)
"""Sizes on either side of a vector, a warp and a tile."""

AWKWARD_VIEWS: dict[str, Callable[[Any], Any]] = {
    "transposed": lambda matrix: matrix.T,
    "sliced": lambda matrix: matrix[1:, 2:-1],
    "strided": lambda matrix: matrix[::2, ::3],
    "reversed": lambda matrix: matrix[::-1, ::-1],
    "misaligned": lambda matrix: matrix.reshape(-1)[1:],
    "0-d": lambda matrix: matrix[1, 1, ...],
    "empty": lambda matrix: matrix[:0],
}
"""Each takes a contiguous NumPy or CuPy matrix of at least 2 by 4 elements."""


def special_values(dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Give zeros, subnormals, the type's ends, infinities, NaN, and traps for naive rounding.

    Parameters
    ----------
    dtype : dtype
        A float type.

    Examples
    --------
    >>> np.float32(0.49999997) in gq.testing.special_values()
    True
    """
    limits = ml_dtypes.finfo(dtype)
    # float64 subnormals are outside gpuquant's promise.
    tiny = [] if limits.bits == 64 else [limits.smallest_subnormal, limits.tiny / 2]
    values = [0, *tiny, 4 * limits.tiny, 0.49999997, 0.5, 1, 2**23 + 1, 2**31, limits.max]
    magnitudes = np.array([*map(float, values), np.inf, np.nan])
    with np.errstate(over="ignore"):
        return np.concatenate([magnitudes, -magnitudes]).astype(dtype)


def every_value(dtype: DTypeLike) -> NDArray[Any]:
    """Give every bit pattern of a type.

    Parameters
    ----------
    dtype : dtype
        Of 8 or 16 bits.

    Examples
    --------
    >>> gq.testing.every_value("bfloat16").size
    65536
    """
    size = np.dtype(dtype).itemsize
    if size > 2:
        raise ValueError(f"dtype is {np.dtype(dtype)}; expected one of 8 or 16 bits")
    return np.arange(256**size).astype(f"u{size}").view(dtype)


def neighbours(values: NDArray[Any], reach: int = 2) -> NDArray[Any]:
    """Give each float with the nearest ones on either side, in one flat array.

    Parameters
    ----------
    values : NumPy array of floats
    reach : int
        How many on each side.

    Examples
    --------
    >>> gq.testing.neighbours(np.float32([0.5]), 1)
    array([0.5       , 0.49999997, 0.50000006], dtype=float32)
    """
    rungs = [values]
    for direction in (-np.inf, np.inf):
        rung = values
        for _ in range(reach):
            rung = np.nextafter(rung, values.dtype.type(direction))
            rungs.append(rung)
    return np.stack(rungs, axis=-1).ravel()


def ties(
    function: Callable[[NDArray[Any]], Any],
    low: float,
    high: float,
    count: int = 300,
    dtype: DTypeLike = np.float32,
) -> NDArray[Any]:
    """Find floats at which an elementwise function steps to its next value, with neighbours.

    Random floats almost never land there, and it is only there that roundings differ.

    Parameters
    ----------
    function : callable
        Of a NumPy array. If it returns a tuple, the first result counts.
    low, high : float
        Where to look.
    count : int
        One step is found, by bisection, in each of so many parts that has any.
    dtype : dtype
        Of the floats.

    Examples
    --------
    >>> 2.5 in gq.testing.ties(np.rint, 0, 3, 7)
    True
    """

    def output(x: NDArray[Any]) -> NDArray[Any]:
        return as_arrays(function(x))[0]

    grid = np.linspace(float(low), float(high), count + 1).astype(dtype)
    below, above = grid[:-1], grid[1:]
    start = output(below)
    has_step = start != output(above)
    below, above, start = below[has_step], above[has_step], start[has_step]
    for _ in range(np.finfo(dtype).nmant + 4):
        middle = below / 2 + above / 2
        stays = output(middle) == start
        below, above = np.where(stays, middle, below), np.where(stays, above, middle)
    return neighbours(above)


def random_ranges(rng: np.random.Generator, count: int) -> Iterator[tuple[float, float]]:
    """Yield float32 ranges of many magnitudes: around zero, symmetric, and to one side.

    Parameters
    ----------
    rng : numpy.random.Generator
    count : int

    Examples
    --------
    >>> all(low < high for low, high in gq.testing.random_ranges(np.random.default_rng(0), 9))
    True
    """
    for index in range(count):
        near, far = np.sort(10 ** rng.uniform(-4, 4) * rng.uniform(0.05, 1, 2))
        shapes = [(-near, far), (-far, near), (-far, far), (0, far), (near, far), (-far, -near)]
        low, high = np.array(shapes[index % len(shapes)], np.float32)
        yield float(low), float(high)
