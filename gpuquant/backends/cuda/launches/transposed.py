"""The launches of kernels/cuda/transposed.cu."""

from gpuquant.backends.cuda.launches.kernel import (
    SECTOR,
    WIDEST_ACCESS,
    Launches,
    Request,
    Tile,
    common_lanes,
    divisor,
)
from gpuquant.backends.source import spelled
from gpuquant.backends.views import Transposed, sharing_of
from gpuquant.core.geometry import Geometry, ceil_div

_COLUMNS = 128
"""MapTransposed::kColumns."""
_LINE_BYTES = 16


def for_transposed(request: Request, geometry: Geometry, view: Transposed) -> Launches | None:
    """None unless the matrices are aligned, and cut into whole squares and whole runs."""
    scheme, tuning = request.scheme, request.tuning
    element = scheme.input.base.itemsize
    in_input, side = scheme.input.itemsize // element, _LINE_BYTES // element
    if (sharing := sharing_of(scheme, geometry, view)) is None:
        return None
    strides = view.rows, view.column_stride, view.matrix_stride
    if request.input_offset or request.output_offset or common_lanes(side, *strides) < side:
        return None

    rows, threads = tuning.transposed_rows * 2 // element, tuning.transposed_threads
    kind, slice_size, slices, blocks_in_row, order = sharing
    run = int(common_lanes(_COLUMNS, slice_size, view.columns))
    if kind == "Tile":  # Two threads hold each row of a tile.
        if element != 2 or run < _COLUMNS // 2:
            return None
        run, rows, threads = _COLUMNS // 2, _COLUMNS, 2 * _COLUMNS
    if run < side:
        return None

    # A team that has several threads fills whole sectors of the output with each store.
    in_a_store = WIDEST_ACCESS * in_input // request.sizes[1]
    held = run if kind == "Tile" else min(max(in_a_store, side), run)
    pack_bytes = min(
        tuning.transposed_pack_bytes, SECTOR * scheme.input.itemsize // 2 // request.sizes[1]
    )
    lanes = min(pack_bytes // element, held)
    tile = Tile(threads, lanes // in_input, held // lanes)
    down, across = ceil_div(view.rows, rows), ceil_div(view.columns, _COLUMNS)
    divisors = [
        n for count in (down, across, slice_size, slices, blocks_in_row) for n in divisor(count)
    ]
    options = run // held, rows, f"Sharing::k{kind}", spelled(order)
    blocks, fields = view.matrices * down * across, (*view[1:], *divisors, *order.strides)
    return Launches((request.launch("transposed/MapTransposed", tile, blocks, fields, *options),))
