"""The launches of kernels/cuda/transposed.cu."""

from gpuquant.backends.cuda.launches.kernel import (
    SECTOR,
    Launches,
    Request,
    Tile,
    common_lanes,
    divisor,
)
from gpuquant.backends.views import Transposed
from gpuquant.core.geometry import Blocks, Geometry, Layout, Tiles, ceil_div

_COLUMNS = 128
"""MapTransposed::kColumns."""
_LINE_BYTES = 16


def for_transposed(request: Request, geometry: Geometry, view: Transposed) -> Launches | None:
    """None unless the matrices are aligned, and cut into whole squares and whole runs."""
    scheme, tuning = request.scheme, request.tuning
    element = scheme.input.base.itemsize
    in_input, side = scheme.input.itemsize // element, _LINE_BYTES // element
    if element not in (2, 4) or scheme.output is None or scheme.accumulator_bytes:
        return None
    strides = view.rows, view.column_stride, view.matrix_stride
    if request.input_offset or request.output_offset or common_lanes(side, *strides) < side:
        return None

    rows, threads = tuning.transposed_rows * 2 // element, tuning.transposed_threads
    slices, blocks_in_row, is_swizzled = 1, 1, False
    match geometry:
        case Layout(_, channels, inner):
            sharing, slice_size, slices = "Slice", inner * in_input, channels
            if channels == 1:
                slice_size = view.matrices * view.rows * view.columns
        case Blocks(_, length, 1, block_size) if length % block_size == 0:
            sharing, slice_size = "Run", block_size * in_input
            blocks_in_row, is_swizzled = geometry.count_along, geometry.is_swizzled
            if _COLUMNS % slice_size or view.columns % slice_size:
                return None
        case Tiles(_, view.rows, view.columns, 128, 128) if element == 2 and in_input == 1:
            sharing, slice_size, rows, threads = "Tile", 64, 128, 256
        case _:
            return None
    run = int(common_lanes(_COLUMNS, slice_size, view.columns))
    if run < side or (sharing == "Tile" and run != slice_size):
        return None

    # A team that has several threads fills whole sectors of the output with each store.
    held = run if sharing == "Tile" else min(tuning.transposed_held_bytes // element, run)
    pack_bytes = min(
        tuning.transposed_pack_bytes, SECTOR * scheme.input.itemsize // 2 // scheme.output.itemsize
    )
    lanes = min(pack_bytes // element, held)
    tile = Tile(threads, lanes // in_input, held // lanes)
    down, across = ceil_div(view.rows, rows), ceil_div(view.columns, _COLUMNS)
    divisors = [
        n for count in (down, across, slice_size, slices, blocks_in_row) for n in divisor(count)
    ]
    options = run // held, rows, f"Sharing::k{sharing}", is_swizzled
    blocks, fields = view.matrices * down * across, (*view[1:], *divisors)
    return Launches((request.launch("transposed/MapTransposed", tile, blocks, fields, *options),))
