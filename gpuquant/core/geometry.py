"""The ways in which a step's elements are divided among the instances of its scheme."""

import math
from typing import NamedTuple, TypeAlias

from gpuquant.core import capacity
from gpuquant.core.pictures import ResizeBatch


class Layout(NamedTuple):
    """A dense tensor as three axes. A slice is all of one channel, and has a scheme of its own."""

    outer: int
    channels: int
    inner: int


class Pitched(NamedTuple):
    """One slice, written from `start` on to rows that lie `pitch` elements apart."""

    rows: int
    length: int
    pitch: int
    start: int


class ScaleOrder(NamedTuple):
    """How the parameters and reports of blocks lie: see kernels/job.cuh."""

    kind: str = "Rows"
    """Or "Swizzled", or "Strided"."""
    strides: tuple[int, int] = (0, 0)
    """For "Strided", the strides of a row and of a block."""


BY_ROWS = ScaleOrder()


class Blocks(NamedTuple):
    """Quantization blocks, as in kernels/job.cuh. The tensor is not empty."""

    outer: int
    length: int
    inner: int
    block_size: int
    order: ScaleOrder = BY_ROWS
    """Any order but BY_ROWS requires that `inner` is 1."""

    @property
    def count_along(self) -> int:
        return ceil_div(self.length, self.block_size)


class Blocks2D(NamedTuple):
    """Blocks with two sides, which users call tiles: see kernels/job.cuh. It is never empty."""

    outer: int
    rows: int
    columns: int
    tile_rows: int
    tile_columns: int
    spare_scales: int = 0
    """The number of unused scales after those of each row of tiles."""

    @property
    def counts(self) -> tuple[int, int]:
        """The number of tiles down and across one matrix."""
        return ceil_div(self.rows, self.tile_rows), ceil_div(self.columns, self.tile_columns)


class Histogram(NamedTuple):
    """One slice, whose elements are added to the 64-bit counts in the only result."""

    size: int


class DensePixels(NamedTuple):
    """NHWC images that keep their size, with a scheme for each channel. See also ResizeBatch."""

    images: int
    plane: int
    channels: int
    planar: bool
    """Whether the output is NCHW."""


class Pieces(NamedTuple):
    """Many tensors, each one slice. The input is a table of their pieces: see kernels/job.cuh."""

    tensors: int
    pieces: int
    size: int
    """The size of the flat output, in which each tensor starts at a multiple of 16 elements."""
    is_aligned: bool
    """Whether every tensor starts at a multiple of 16 bytes."""


Geometry: TypeAlias = (
    Layout | Pitched | Blocks | Blocks2D | Histogram | DensePixels | Pieces | ResizeBatch
)


class Slicing(NamedTuple):
    """Which elements of a tensor share a range or a scale, in the caller's own terms."""

    shape: tuple[int, ...]
    axis: int | None = None
    """The axis of the slices or blocks, counted from the front."""
    block_size: int | None = None
    is_packed: bool = False
    """Whether the tensor's codes are flat, two to a byte."""
    block_rows: int | None = None
    """A block's length along the axis before, if it has two sides. `axis` is then the last."""

    @property
    def block_shape(self) -> tuple[int, ...]:
        sides = {
            self.axis: self.block_size,
            len(self.shape) - 2 if self.block_rows else None: self.block_rows,
        }
        return tuple(sides.get(axis) or 1 for axis in range(len(self.shape)))

    @property
    def slices(self) -> tuple[int, ...]:
        """The shape of an array with one value for each slice or block."""
        shape, axis, block_size, *_ = self
        if axis is None:
            return ()
        if block_size is None:
            return (shape[axis],)
        return tuple(
            n if side == 1 else ceil_div(n, side)
            for n, side in zip(shape, self.block_shape, strict=True)
        )

    def permuted(self, order: tuple[int, ...]) -> "Slicing | None":
        """The same slices with the axes in that order, or None if no Slicing describes them."""
        shape, axis, size, is_packed, rows = self
        moved = tuple(shape[n] for n in order)
        if is_packed or axis is None:
            return None if is_packed else Slicing(moved)
        if not rows:
            return Slicing(moved, order.index(axis), size)
        if {*order[-2:]} != {axis - 1, axis}:
            return None
        return Slicing(
            moved, axis, *((size, False, rows) if order[-1] == axis else (rows, False, size))
        )

    @property
    def geometry(self) -> Layout | Blocks | Blocks2D:
        """The simplest geometry that has these slices, in this order."""
        shape, axis, block_size, _, block_rows = self
        if axis is None or (block_size is None and shape[axis] == 1):
            return Layout(1, 1, math.prod(shape))
        outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        if block_size is None:
            return Layout(outer, length, inner)
        if 0 in shape:
            return Layout(1, 0, 0)
        size = min(block_size, length)
        if block_rows:
            return Blocks2D(
                math.prod(shape[:-2]), shape[-2], length, min(block_rows, shape[-2]), size
            )
        if inner == 1 and length % size == 0 and size >= capacity.SHORTEST_ROW:
            return Layout(1, outer * length // size, size)  # Whole blocks along the last axis.
        if outer == 1 and size == length > capacity.LONGEST_BAND:
            return Layout(length, inner, 1)  # One block down each column.
        return Blocks(outer, length, inner, size)

    @property
    def in_one_pass(self) -> Blocks | Blocks2D | None:
        """The slices as blocks, if each is small enough to be read, measured and then converted."""
        geometry = self.geometry
        if isinstance(geometry, Blocks | Blocks2D):
            return geometry
        outer, channels, inner = geometry
        is_held = outer == 1 and channels and 0 < inner <= capacity.LONGEST_HELD_ROW
        return Blocks(channels, inner, 1, inner) if is_held else None


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
