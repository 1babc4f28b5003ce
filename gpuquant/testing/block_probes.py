"""The matrices with which check_format tries a function, one row for each block."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import DType, float32

QUIET = 0.45
"""If a kernel misses a block's peak, values below this share of it change the scale in any rule."""
_MANTISSAS = (1, 1.5, 1.75, 1.875, 1.9375, 127 / 64, 127.5 / 64)
"""Peaks at which some rule's power of two steps up, or a scale is a power of two and has ties."""


def usual_peaks(rng: np.random.Generator, count: int, dtype: DType) -> NDArray[Any]:
    """Random peaks, within a range that every type of scale holds, even NVFP4's."""
    special = nudged(rng, rng.choice(_MANTISSAS, count).astype(dtype), 1).astype(float32)
    mantissas = np.where(rng.random(count) < 0.5, special, rng.uniform(1, 2, count))
    return np.ldexp(mantissas, rng.integers(0, 8, count))


def every_magnitude(rng: np.random.Generator, count: int, dtype: DType) -> NDArray[Any]:
    """Rising peaks over the type's range, without float32's subnormals, which GPUs often flush."""
    limits = ml_dtypes.finfo(dtype)
    least, most = max(float(limits.smallest_subnormal), 2.0**-126), min(float(limits.max), 2.0**120)
    peaks = np.geomspace(least, most, count) * rng.uniform(0.75, 1.25, count)
    return np.concatenate([[least], peaks[1:-1].clip(least, most), [most]])


def around(rng: np.random.Generator, peaks: NDArray[Any], size: int, dtype: DType) -> NDArray[Any]:
    """Blocks with those peaks, of either sign, in the first, the last or any other place."""
    count, number = len(peaks), rng.permutation(8 * len(peaks))[: len(peaks), None]
    shares = rng.uniform(-1, 1, (count, size)) * np.where(number % 2, 1, QUIET)
    shares = np.where(number % 16 == 6, np.abs(shares), shares) * (rng.random(shares.shape) > 0.02)
    shares[np.arange(count), places(rng, np.full(count, size), rng.integers(4, size=count))] = 1
    return (shares * (peaks * rng.choice([-1, 1], count))[:, None]).astype(dtype)  # type: ignore[no-any-return]


def places(rng: np.random.Generator, lengths: NDArray[Any], turn: NDArray[Any]) -> NDArray[Any]:
    """An index below each length: by `turn`, the last, a random one, the first, a random one."""
    return np.choose(turn % 4, [lengths - 1, anywhere := rng.integers(lengths), 0, anywhere])


def on_ties(
    rng: np.random.Generator, blocks: NDArray[Any], ties: NDArray[Any], scales: NDArray[Any]
) -> NDArray[Any]:
    """Moves values onto or beside ties, but keeps each block's extremes, and so its scale."""
    wide = blocks.astype(float32)
    low, high = wide.min(1, keepdims=True), wide.max(1, keepdims=True)
    moved = nudged(rng, (ties * scales).astype(blocks.dtype), 2)
    is_inside = (low < moved.astype(float32)) & (moved.astype(float32) < high)
    return np.where(is_inside & (low < wide) & (wide < high), moved, blocks)


def nudged(rng: np.random.Generator, values: NDArray[Any], reach: int) -> NDArray[Any]:
    """Moves up to half of the floats by at most `reach` units in the last place. Zeros stay."""
    bits = values.view(f"i{values.itemsize}")
    moves = rng.integers(-reach, reach + 1, values.shape) * rng.integers(2, size=values.shape)
    return (bits + moves.astype(bits.dtype) * (values != 0)).view(values.dtype)  # type: ignore[no-any-return]
