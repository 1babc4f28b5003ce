"""Which tensors to quantize, and along which axis. docs/command-line.md has the measurements.

Each `reason_...` function returns why a tensor should stay as it is, or None.
"""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuquant.checkpoints.header import FLOAT_DTYPES
from gpuquant.checkpoints.settings import Settings

Ranges: TypeAlias = tuple[NDArray[Any], NDArray[Any]]
"""The least and the greatest value of each slice."""

# Below this the saving is 3 KB at most, and such tensors are often tables that every layer uses.
_FEWEST_VALUES = 1024
# A range takes 8 bytes, so with fewer values it adds over a quarter to the size of the codes.
_FEWEST_VALUES_PER_RANGE = 32
_RANGE_BYTES = 8
# Masks hold -10,000 or less, which bfloat16 rounds to this.
_LEAST_MASK_VALUE = 9984
# Beyond this the width of a range, or its outermost code, may overflow float32.
_LARGEST_VALUE = 2.0**126
_SCALE_NAME = re.compile(r"(^|[._/])(scales?|scale_inv|var|variance|exp_avg_sq)$")


def matching(option: str, patterns: Sequence[str], names: Sequence[str]) -> set[str]:
    """The names that the patterns select. One that selects nothing is a mistake, and raises."""
    selected: set[str] = set()
    for pattern in patterns:
        # A name may itself hold brackets.
        found = {name for name in names if name == pattern or fnmatchcase(name, pattern)}
        if not found:
            raise ValueError(
                f"{option} {pattern!r} matches no tensor; a pattern must match the whole name, "
                "so put * around a part of one"
            )
        selected |= found
    return selected


def reason_from_type(tensor: NDArray[Any]) -> str | None:
    """Keeps tensors that codes cannot stand for. Raises if the output cannot hold their type."""
    if tensor.dtype.kind in "biu" or tensor.dtype == np.complex64:
        return "not real floats" if tensor.dtype.kind == "c" else "not floats"
    if tensor.dtype.name not in FLOAT_DTYPES:
        raise ValueError(f"its dtype is {tensor.dtype}; expected floats, integers or booleans")
    if not tensor.size:
        return "empty"
    return None if is_finite(tensor) else "NaN or infinity"


def is_finite(tensor: NDArray[Any]) -> bool:
    # np.isfinite is slow on 16-bit floats. As integers, the bits of infinity and NaN come after
    # those of all numbers: the positive ones last if signed, and the negative ones if unsigned.
    infinities = np.array([np.inf, -np.inf], tensor.dtype)
    kinds = f"i{tensor.itemsize}", f"u{tensor.itemsize}"
    return all(tensor.view(k).max(initial=0) < infinities.view(k)[n] for n, k in enumerate(kinds))


def reason_from_role(name: str, tensor: NDArray[Any]) -> str | None:
    """Keeps tensors that are no matrix or kernel of weights.

    No sum averages out the error of a bias, a gain or a variance: it moves a whole channel.
    """
    if tensor.size == 1:
        return "scalar"
    if len(_long_axes(tensor)) == 1:
        return "vector"
    if tensor.size < _FEWEST_VALUES:
        return "tiny"
    return "scales or variances" if _SCALE_NAME.search(name) else None


def reason_from_size(tensor: NDArray[Any], axis: int | None, settings: Settings) -> str | None:
    ranges = 1 if axis is None else tensor.shape[axis]
    if settings.axis == "auto" and tensor.size < ranges * _FEWEST_VALUES_PER_RANGE:
        return "short rows"
    stored = tensor.size * np.dtype(settings.code_dtype).itemsize + ranges * _RANGE_BYTES
    return "no smaller" if stored >= tensor.nbytes else None


def reason_from_rows(rows: NDArray[Any]) -> str | None:
    return "short rows" if rows.shape[1] < _FEWEST_VALUES_PER_RANGE else None


def reason_from_magnitude(tensor: NDArray[Any], abs_max: float, least_width: float) -> str | None:
    """Keeps tensors whose values float32 arithmetic would overflow, or flush to zero."""
    if abs_max > _LARGEST_VALUE:
        return "too large"
    return "too small" if abs_max < least_width and tensor.any() else None


def is_mask(tensor: NDArray[Any], abs_max: float) -> bool:
    """Whether some values are huge, and far from all others, which their step would erase."""
    if not _LEAST_MASK_VALUE <= abs_max < np.inf:
        return False
    magnitudes = np.abs(tensor)
    return not ((magnitudes > abs_max / 100) & (magnitudes < abs_max / 4)).any()


def reason_from_result(
    tensor: NDArray[Any], restored: Callable[[], NDArray[Any]], least: float
) -> str | None:
    """Keeps tensors whose round trip shows damage that weights would not suffer."""
    # A look at the first values spares ordinary weights a whole pass.
    if _is_whole(tensor.flat[:64]) and _is_whole(tensor) and (restored() != tensor).any():
        return "whole numbers"
    # Evenly spread values lose 0.4% to zero. Far more means that they span orders of magnitude.
    if least >= 0 and np.count_nonzero(restored()) < 0.95 * np.count_nonzero(tensor):
        return "scales or variances"
    return None


def choose_axis(
    tensor: NDArray[Any], settings: Settings, ranges_along: Callable[[int], Ranges]
) -> int | None:
    """The axis whose indices each get a range, or None for one range."""
    axes = _long_axes(tensor)
    if settings.axis is None or len(axes) < 2:
        return None
    if settings.axis != "auto":
        return settings.axis if -tensor.ndim <= settings.axis < tensor.ndim else None
    first, last = axes[0], axes[-1]
    if len(axes) == 2 and tensor.shape[first] < _FEWEST_VALUES_PER_RANGE:
        return first  # With so few rows, some column would be narrow by chance.
    # PyTorch puts channels first, but GPT-2, Keras and Flax put them last, and no file says so.
    # The last axis wins only where the first would blur a column, and it blurs no row itself.
    rows, columns = ranges_along(first), ranges_along(last)
    return (
        last if _fewest_steps(columns, rows) < 32 and _fewest_steps(rows, columns) >= 64 else first
    )


def _fewest_steps(slices: Ranges, across: Ranges) -> float:
    """How many typical 8-bit steps the narrowest slice spans, if the other axis sets the steps."""
    low, high = np.array(slices, np.float64)
    abs_max = np.abs(np.array(across, np.float64)).max(axis=0)
    step = np.sqrt(np.mean(abs_max**2)) / 127
    if not 0 < step < np.inf:
        return np.inf
    # Slices of zeros come back exactly, whatever the step.
    return float(np.min(high - low, where=(low != 0) | (high != 0), initial=np.inf) / step)


def _long_axes(tensor: NDArray[Any]) -> list[int]:
    return [axis for axis, length in enumerate(tensor.shape) if length > 1]


def _is_whole(values: NDArray[Any]) -> bool:
    # From 2^24 on, every float32 is whole.
    return bool((values == np.rint(values)).all()) and float(np.abs(values).max()) < 2**24
