"""Inputs that expose rounding faults, and a bit-exact assertion, for equivalence tests."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuquant.frameworks import locate

__all__ = [
    "AWKWARD_VIEWS",
    "BOUNDARY_SIZES",
    "Mismatch",
    "assert_same_bits",
    "every_value",
    "find_mismatch",
    "neighbours",
    "random_ranges",
    "special_values",
    "ties",
]

BOUNDARY_SIZES = (0, 1, 2, 3, 4, 5, 15, 16, 17, 31, 33, 1023, 1025, 4095, 4096, 4097, 8191, 16385)
"""Either side of a vector, a warp and a tile."""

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
    """Zeros, subnormals, the ends of the type, infinities, NaN, and traps for naive rounding."""
    limits = ml_dtypes.finfo(dtype)
    # float64 subnormals are outside gpuquant's promise.
    tiny = [] if limits.bits == 64 else [limits.smallest_subnormal, limits.tiny / 2]
    values = [0, *tiny, 4 * limits.tiny, 0.49999997, 0.5, 1, 2**23 + 1, 2**31, limits.max]
    magnitudes = np.array([*map(float, values), np.inf, np.nan])
    with np.errstate(over="ignore"):
        return np.concatenate([magnitudes, -magnitudes]).astype(dtype)


def every_value(dtype: DTypeLike) -> NDArray[Any]:
    """Every bit pattern of an 8-bit or 16-bit type."""
    size = np.dtype(dtype).itemsize
    if size > 2:
        raise ValueError(f"dtype is {np.dtype(dtype)}; expected one of 8 or 16 bits")
    return np.arange(256**size).astype(f"u{size}").view(dtype)


def neighbours(values: NDArray[Any], reach: int = 2) -> NDArray[Any]:
    """The floats with the `reach` nearest on either side of each."""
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
    """Floats at which an elementwise function steps to its next value, with their neighbours.

    Random floats almost never land there, and it is only there that roundings differ. One step is
    found, by bisection, in each of `count` parts of [low, high] that has any. Of a tuple of
    results, the first counts.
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
    """Ordered float32 ranges over many magnitudes: around zero, symmetric, and to one side."""
    for index in range(count):
        near, far = np.sort(10 ** rng.uniform(-4, 4) * rng.uniform(0.05, 1, 2))
        shapes = [(-near, far), (-far, near), (-far, far), (0, far), (near, far), (-far, -near)]
        low, high = np.array(shapes[index % len(shapes)], np.float32)
        yield float(low), float(high)


@dataclass(frozen=True)
class Mismatch:
    """The first difference between two results."""

    description: str
    field: int = 0
    """Which array of a tuple."""
    index: tuple[int, ...] | None = None
    """Which element, unless type or shape differ."""


def find_mismatch(actual: Any, expected: Any) -> Mismatch | None:
    """Compares arrays of any supported library, or tuples of them. Any NaN equals any NaN."""
    actuals, expecteds = as_arrays(actual), as_arrays(expected)
    if len(actuals) != len(expecteds):
        return Mismatch(f"{len(actuals)} results, expected {len(expecteds)}")
    names = getattr(expected, "_fields", [f"result {n}" for n in range(len(actuals))])
    for field, (name, got, want) in enumerate(zip(names, actuals, expecteds, strict=True)):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            found = f"{got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
            return Mismatch(f"{name} is {found}", field)
        with np.errstate(invalid="ignore"):
            differs = (_bits(got) != _bits(want)) & ~((got != got) & (want != want))
        if differs.any():
            index = tuple(map(int, np.unravel_index(np.argmax(differs), differs.shape)))
            found = f"{show(got[index])}, expected {show(want[index])}"
            extent = f"{np.count_nonzero(differs)} of {differs.size} differ"
            return Mismatch(f"{name}{list(index)} is {found}; {extent}", field, index)
    return None


def assert_same_bits(actual: Any, expected: Any) -> None:
    """Raises AssertionError unless types, shapes and bits agree, as find_mismatch compares them."""
    __tracebackhide__ = True
    if mismatch := find_mismatch(actual, expected):
        raise AssertionError(mismatch.description)


def as_arrays(result: Any) -> list[NDArray[Any]]:
    parts = result if isinstance(result, tuple) else [result]
    return [spec.library.to_numpy(array) for spec, array in map(partial(locate, "result"), parts)]


def show(value: Any) -> str:
    return f"{value!s} (0x{int(_bits(np.asarray(value))):0{2 * value.itemsize}x})"


def _bits(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(f"u{values.itemsize}")
