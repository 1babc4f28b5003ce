"""Chooses a range from a histogram, on the host."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

BINS = 1 << 16
"""A value's bin is twice the leading 15 bits of its magnitude, plus its sign.

kernels/schemes/leading_bits.cuh computes it.
"""
_Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Distribution:
    """The occupied bins, in ascending order of value."""

    values: _Floats
    """The middle of each bin, which is within 2^-8 of all that it holds."""
    widths: _Floats
    counts: NDArray[np.int64]
    low: float
    high: float

    @classmethod
    def of(cls, counts: NDArray[np.int64], low: float, high: float) -> Self:
        bins = np.flatnonzero(counts)
        leading = (bins >> 1 << 16).astype(np.uint32)
        starts, middles = (
            bits.view(np.float32).astype(np.float64) for bits in (leading, leading | 0x8000)
        )
        values = np.clip(np.where(bins & 1, -middles, middles) * (bins > 0), low, high)
        order = np.argsort(values)
        return cls(values[order], 2 * (middles - starts)[order], counts[bins][order], low, high)


def percentile(data: Distribution, p: float) -> float:
    """Interpolated between two neighbouring ranks, as numpy.percentile does."""
    ends = data.counts.cumsum()
    last = int(ends[-1]) - 1

    def at(rank: int) -> float:
        if not 0 < rank < last:
            return data.high if rank else data.low
        return float(data.values[np.searchsorted(ends, rank, "right")])

    rank, fraction = divmod(last * p / 100, 1)
    return at(int(rank)) * (1 - fraction) + at(int(rank) + 1) * fraction


def least_squared_error(data: Distribution, levels: int) -> tuple[float, float]:
    """Improves each end in turn, over all its candidates, until neither moves."""
    sides = [_Side(data, -1), _Side(data, 1)]
    ends = [float(side.candidates[-1]) for side in sides]
    for _ in range(32):
        before = list(ends)
        for this, other in ((0, 1), (1, 0)):
            reach = sides[this].candidates
            step = (reach + ends[other]) / (levels - 1)
            errors = sides[this].error(reach, step) + sides[other].error(
                np.array(ends[other]), step
            )
            ends[this] = float(reach[np.argmin(errors)])
        if ends == before:
            break
    return -ends[0], ends[1]


class _Side:
    """The magnitudes on one side of zero. Zero itself always has a code, and no error."""

    def __init__(self, data: Distribution, sign: int) -> None:
        chosen = sign * data.values > 0
        self._magnitudes = (sign * data.values[chosen])[::sign]
        self.candidates = np.append(self._magnitudes, max(data.high if sign > 0 else -data.low, 0))
        moments = data.counts[chosen][::sign] * self._magnitudes ** np.arange(3)[:, None]
        self._below = np.pad(moments.cumsum(axis=1), ((0, 0), (1, 0)))
        self._above = np.pad(moments[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))

    def error(self, reach: _Floats, step: _Floats) -> _Floats:
        inside = np.searchsorted(self._magnitudes, reach, "right")
        count, total, squares = self._above[:, inside]
        clipping = squares - 2 * reach * total + reach**2 * count
        # What lies within half a step of zero becomes zero. The rest is off by step^2 / 12.
        zeroed = np.minimum(np.searchsorted(self._magnitudes, step / 2), inside)
        rounded = self._below[0, inside] - self._below[0, zeroed]
        return np.asarray(clipping + self._below[2, zeroed] + rounded * step**2 / 12)


def least_divergence(data: Distribution, levels: int) -> tuple[float, float]:
    """Compares the clipped magnitudes with what `levels` codes keep of them, for each threshold.

    Zeros are left out: they are exact at any threshold, and would drown all else.
    """
    nonzero = data.values != 0
    order = np.argsort(np.abs(data.values[nonzero]))
    magnitudes, widths, counts = (
        a[nonzero][order] for a in (np.abs(data.values), data.widths, data.counts)
    )
    if not magnitudes.size:
        return 0.0, 0.0
    share = counts / counts.sum()
    levels //= 2 if data.low < 0 < data.high else 1

    def divergence(last: int) -> float:
        kept, width = share[: last + 1], widths[: last + 1]
        level = np.minimum(magnitudes[: last + 1] / magnitudes[last] * levels, levels - 1).astype(
            int
        )
        # A level spreads its share evenly over the occupied bins that it covers.
        quantized = np.bincount(level, kept)[level] * width / np.bincount(level, width)[level]
        clipped = np.append(kept[:-1], share[last:].sum())
        return float(clipped @ np.log(clipped * kept.sum() / quantized))

    # Clipping nearly everything to one value would look lossless too, so at most 0.1% may go.
    first = int(np.searchsorted(share.cumsum(), 0.999))
    candidates = np.unique(np.linspace(first, magnitudes.size - 1, 256).astype(int))
    best = min(candidates[::-1], key=divergence)
    threshold = float(magnitudes[best] + widths[best] / 2) if best < magnitudes.size - 1 else np.inf
    return -threshold, threshold
