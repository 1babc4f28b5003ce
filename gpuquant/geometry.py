"""The ways in which a call's elements are divided among the instances of its scheme."""

import math
import operator
from typing import Any, NamedTuple, TypeAlias

Layout: TypeAlias = tuple[int, int, int]
"""A contiguous tensor as (outer, channels, inner). A slice is all of one channel."""


class Pitched(NamedTuple):
    """One slice, written from `start` on to rows that lie `pitch` elements apart."""

    rows: int
    length: int
    pitch: int
    start: int


class Blocks(NamedTuple):
    """Blocks in kernels/job.cuh. The tensor is not empty."""

    outer: int
    length: int
    inner: int
    block_size: int

    @property
    def count_along(self) -> int:
        return ceil_div(self.length, self.block_size)


class Histogram(NamedTuple):
    """One slice, whose elements are added to the 64-bit counts in the only result."""

    size: int


class Images(NamedTuple):
    """NHWC pixels. The scheme's parameters are given once for each channel, as plain floats."""

    images: int
    plane: int
    channels: int
    planar: bool
    """Whether the output is NCHW."""


Geometry: TypeAlias = Layout | Pitched | Blocks | Histogram | Images


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def check_axis(axis: Any, rank: int) -> int:
    """The axis, counted from the front."""
    if type(axis) is not int:
        if isinstance(axis, bool) or not hasattr(axis, "__index__"):
            raise TypeError(f"axis is {axis!r}; expected an integer or None")
        axis = operator.index(axis)
    if not -rank <= axis < rank:
        accepted = f"{-rank} to {rank - 1}" if rank else "an input of rank 1 or more"
        raise ValueError(f"axis is {axis} for an input of rank {rank}; expected {accepted}")
    return axis % rank  # type: ignore[no-any-return]


def split(shape: tuple[int, ...], axis: int) -> Layout:
    if shape[axis] == 1:
        return 1, 1, math.prod(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
