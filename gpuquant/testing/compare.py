"""Compares results bit for bit, whichever library holds them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.formats.quantized import ARRAYS, Quantized
from gpuquant.frameworks import locate
from gpuquant.frameworks.containers import as_bytes

_SETTINGS = ("format", "shape", "block", "is_swizzled", "has_column_major_scales")


@dataclass(frozen=True)
class Mismatch:
    """The first difference between two results."""

    description: str
    field: int = 0
    """The position of the differing array in a tuple of results."""
    index: tuple[int, ...] | None = None
    """The index of the first differing element, or None if the types or shapes differ."""


def find_mismatch(actual: Any, expected: Any) -> Mismatch | None:
    """Give the first difference that `assert_same_bits` would report, or None.

    Parameters
    ----------
    actual, expected
        As in `assert_same_bits`.

    Examples
    --------
    >>> gq.testing.find_mismatch(np.float32([1, -0.0]), np.float32([1, 0])).index
    (1,)
    """
    if isinstance(actual, Quantized) and isinstance(expected, Quantized):
        for name in _SETTINGS:
            if (ours := getattr(actual, name)) != (theirs := getattr(expected, name)):
                return Mismatch(f"{name} is {ours!r}, expected {theirs!r}")
    actuals, expecteds = as_arrays(actual), as_arrays(expected)
    if len(actuals) != len(expecteds):
        return Mismatch(f"{len(actuals)} results, expected {len(expecteds)}")
    names = [name or f"result {n}" for n, (name, _) in enumerate(_named_parts(expected))]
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
            largest = largest_difference(got[differs], want[differs])
            text = f"{name}{list(index)} is {found}; {extent}, by at most {largest:.7g}"
            return Mismatch(text, field, index)
    return None


def assert_same_bits(actual: Any, expected: Any) -> None:
    """Raise AssertionError unless types, shapes and bits agree. Any NaN equals any NaN.

    The message gives the first difference, how many there are, and the largest.

    Parameters
    ----------
    actual, expected : array, Quantized, or a tuple of them
        Of any supported library, on any device.

    Examples
    --------
    >>> gq.testing.assert_same_bits(np.int8([1, 2, 9]), np.int8([1, 3, 4]))
    Traceback (most recent call last):
    AssertionError: result 0[1] is 2 (0x02), expected 3 (0x03); 2 of 3 differ, by at most 5
    """
    __tracebackhide__ = True
    if mismatch := find_mismatch(actual, expected):
        raise AssertionError(mismatch.description)


def largest_difference(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest absolute difference, which is infinite if any value is NaN."""
    wide = np.complex128 if actual.dtype.kind == "c" else np.float64
    with np.errstate(invalid="ignore", over="ignore"):
        differences = np.abs(actual.astype(wide) - expected.astype(wide))
    return float(np.where(np.isnan(differences), np.inf, differences).max())


def as_arrays(result: Any) -> list[NDArray[Any]]:
    """The arrays in a result, on the host. Column-major arrays stay column-major."""
    located = [locate("result", as_bytes(part)) for _, part in _named_parts(result)]
    arrays = [(spec.library.to_numpy(array), spec.order) for spec, array in located]
    return [np.asfortranarray(array) if order == (1, 0) else array for array, order in arrays]


def _named_parts(result: Any, name: str = "") -> list[tuple[str, Any]]:
    if isinstance(result, Quantized):
        return [(n, array) for n in ARRAYS if (array := getattr(result, n)) is not None]
    if not isinstance(result, tuple):
        return [(name, result)]
    names = getattr(result, "_fields", [""] * len(result))
    return [part for pair in zip(result, names, strict=True) for part in _named_parts(*pair)]


def show(value: Any) -> str:
    return f"{value!s} (0x{int(_bits(np.asarray(value))):0{2 * value.itemsize}x})"


def _bits(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(f"u{values.itemsize}")
