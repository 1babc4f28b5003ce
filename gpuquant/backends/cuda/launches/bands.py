"""The launches of kernels/cuda/bands.cu."""

import math

from gpuquant.backends.cuda.launches.kernel import (
    WARP,
    Launch,
    Launches,
    Request,
    block_grid,
    ceil_log2,
    common_lanes,
    divisor,
)
from gpuquant.core.geometry import Blocks, ceil_div

_NARROWEST_STRIP = 8
"""A strip is at least this many packs wide, which is one 128-byte line of each row."""
_MOST_PACKS = 8


def for_bands(request: Request, blocks: Blocks, *, share_slices: bool = False) -> Launches:
    """With `share_slices`, each column is one slice, and the blocks only divide the work."""
    measures, tuning = request.scheme.finds_range and not share_slices, request.tuning
    rows = min(blocks.block_size, blocks.length)
    lanes = request.lanes if measures else min(request.lanes, tuning.band_lanes)
    tile = request.tile(common_lanes(lanes, blocks.inner))
    if measures:  # The band stays in registers, so a taller one gets a narrower strip.
        packs = min(request.most_packs(tile.lanes, math.prod(blocks[:3])), _MOST_PACKS, rows)
        down = min(1 << ceil_log2(ceil_div(rows, packs)), tile.threads // _NARROWEST_STRIP)
    else:  # Each thread takes many rows, since it has to fetch a scheme for each lane.
        tile = tile._replace(threads=tuning.band_threads)
        in_flight = tuning.load_bytes // (tile.lanes * request.sizes[0] * request.scheme.inputs)
        packs = min(max(in_flight, 1), _MOST_PACKS, rows)
        down = min(1 << ceil_log2(ceil_div(rows, tuning.band_rows)), tile.threads // WARP)
    across = blocks.inner // tile.lanes
    width = int(min(1 << ceil_log2(across), tile.threads // down, WARP))
    tile = tile._replace(threads=int(max(width * down, WARP)), packs=int(packs))
    fits, strips = rows <= packs * tile.threads // width, ceil_div(across, width)
    fields = (*block_grid(blocks.length, rows), blocks.inner, *divisor(strips))
    count = blocks.outer * blocks.count_along * strips
    return Launches(
        (request.launch("bands/MapBands", tile, count, fields, width, fits, share_slices),)
    )


def reduce_in_bands(request: Request, rows: int, columns: int, threads: int) -> tuple[Launch, int]:
    """The first phase, and how many partial results it leaves for each column."""
    tile, width = request.tile()._replace(threads=threads), request.tuning.reduced_band_width
    strips, batch_rows = ceil_div(columns, width * tile.lanes), threads // width * tile.packs
    resident = request.sms * request.tuning.reducing_threads_per_sm // threads
    height = ceil_div(rows, max(resident // strips, 1) * batch_rows) * batch_rows
    bands = ceil_div(rows, height)
    fields = (*block_grid(rows, height), columns, *divisor(strips))
    return request.launch("bands/ReduceBands", tile, bands * strips, fields, width), bands
