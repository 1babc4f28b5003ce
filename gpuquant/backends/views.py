"""Inputs that are not dense, but that a kernel may still read where they lie."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from gpuquant.core.capacity import LONGEST_TURNED_ROW
from gpuquant.core.dtypes import DType
from gpuquant.core.geometry import BY_ROWS, Blocks, Blocks2D, Geometry, Layout, ScaleOrder
from gpuquant.core.plan import Dense
from gpuquant.core.scheme import Scheme

_SHORTEST_ROW = 16
"""With shorter rows, most of each memory access is wasted, and a copy wastes it only once."""


class SpacedRows(NamedTuple):
    """Rows with a gap after each, as in a slice of columns. Sizes count the scheme's elements."""

    length: int
    gaps: tuple[int, ...]
    """One for each input."""


class Transposed(NamedTuple):
    """Matrices that are wanted by rows, but lie by columns. Sizes count the operand's elements."""

    matrices: int
    rows: int
    columns: int
    column_stride: int
    matrix_stride: int


View: TypeAlias = SpacedRows | Transposed


def view_of(inputs: Sequence[Dense], element: DType) -> View | None:
    """None if all are dense, or if one is neither dense nor such a view.

    `element` is the type that the scheme reads, which may be a pair of the inputs' own.
    """
    size, unit = inputs[0].dtype.itemsize, element.itemsize
    lengths, gaps = [], []
    for operand, _, order, _ in inputs:
        if operand.is_dense(order):
            gaps.append(0)
            continue
        levels = operand.levels(order)
        if len(levels) not in (2, 3) or any(stride % size for _, stride in levels):
            return None
        (rows, row_stride), (columns, column_stride) = levels[-2:]
        if row_stride == size and len(inputs) == 1:
            matrices, matrix_stride = levels[0] if len(levels) == 3 else (1, 0)
            return Transposed(matrices, rows, columns, column_stride // size, matrix_stride // size)
        is_spaced = len(levels) == 2 and column_stride == size and columns >= _SHORTEST_ROW
        if not is_spaced or columns * size % unit or row_stride % unit:
            return None
        lengths.append(columns * size // unit)
        gaps.append(row_stride // unit - lengths[-1])
    if not lengths or lengths[0] != lengths[-1]:
        return None
    return SpacedRows(lengths[0], tuple(gaps))


class Sharing(NamedTuple):
    """How a geometry's slices lie in transposed matrices: Sharing in kernels/job.cuh."""

    kind: str
    slice_size: int
    """The size of a slice in the operand's elements, or the width of a tile."""
    slices: int = 1
    """For the kind "Slice", the number of slices before they repeat."""
    blocks_in_row: int = 1
    order: ScaleOrder = BY_ROWS


def sharing_of(scheme: Scheme, geometry: Geometry, view: Transposed) -> Sharing | None:
    """How the slices lie in the view, or None if no kernel can read it without a copy."""
    element = scheme.input.base.itemsize
    in_input = scheme.input.itemsize // element
    if element not in (2, 4) or scheme.output is None or scheme.accumulator_bytes:
        return None
    match geometry:
        case Layout(_, 1, _):
            return Sharing("Slice", view.matrices * view.rows * view.columns)
        case Layout(_, channels, inner):
            return Sharing("Slice", inner * in_input, channels)
        case Blocks(_, length, 1, size, order) if length % size == 0:
            is_even = (
                LONGEST_TURNED_ROW % (size * in_input) == view.columns % (size * in_input) == 0
            )
            return Sharing("Run", size * in_input, 1, length // size, order) if is_even else None
        case Blocks2D(_, view.rows, view.columns, 128, 128, 0) if in_input == 1:
            return Sharing("Tile", 128)
    return None
