"""The launches of kernels/cuda/bands.cu."""

import math

from gpuquant.backends.cuda.launches.kernel import (
    WARP,
    Launches,
    Request,
    block_grid,
    ceil_log2,
    divisor,
)
from gpuquant.core.geometry import Blocks, ceil_div

_NARROWEST_STRIP = 8
"""In packs: one 128-byte line of each row."""
_MOST_PACKS = 8


def for_bands(request: Request, blocks: Blocks, *, share_slices: bool = False) -> Launches:
    """With `share_slices`, each column is one slice, and the blocks only divide the work."""
    measures = request.scheme.finds_range and not share_slices
    rows = min(blocks.block_size, blocks.length)
    tile = request.tile(math.gcd(request.lanes, blocks.inner))
    if measures:  # It holds the band, in a strip as narrow as that needs.
        packs = min(request.most_packs(tile.lanes), _MOST_PACKS, rows)
        down = min(1 << ceil_log2(ceil_div(rows, packs)), tile.threads // _NARROWEST_STRIP)
    else:  # Each thread takes many rows, since it has to fetch a scheme for each lane.
        in_flight = request.tuning.load_bytes // (
            tile.lanes * request.sizes[0] * request.scheme.inputs
        )
        packs = min(max(in_flight, 1), _MOST_PACKS, rows)
        down = min(1 << ceil_log2(ceil_div(rows, 2 * _MOST_PACKS)), tile.threads // WARP)
    across = blocks.inner // tile.lanes
    width = min(1 << ceil_log2(across), tile.threads // down, WARP)
    tile = tile._replace(threads=max(width * down, WARP), packs=packs)
    fits, strips = rows <= packs * tile.threads // width, ceil_div(across, width)
    fields = (*block_grid(blocks.length, rows), blocks.inner, *divisor(strips))
    count = blocks.outer * blocks.count_along * strips
    return Launches(
        (request.launch("bands/MapBands", tile, count, fields, width, fits, share_slices),)
    )
