"""The launches of kernels/cuda/found_range.cu."""

import math

from gpuquant.backends.cuda.launches.kernel import (
    BOTH_PHASES,
    MOST_THREADS,
    Launches,
    Request,
    Tile,
    divisor,
)
from gpuquant.backends.source import spelled
from gpuquant.core.geometry import BY_ROWS, Blocks, Geometry, Layout, ceil_div

_PACK_BYTES = 16


def for_found_range(request: Request, geometry: Geometry) -> Launches | None:
    finder, scheme, tuning = request.finder, request.scheme, request.tuning
    if (
        not isinstance(geometry, Layout | Blocks)
        or finder is None
        or finder.first_parameter is None
    ):
        return None
    size, lanes, element = math.prod(geometry[:3]), request.lanes, scheme.input.itemsize
    if isinstance(geometry, Blocks):
        _, length, inner, block_size, order = geometry
        lanes = request.lanes_for(block_size * element)
        is_even = inner == 1 and lanes == block_size and length % block_size == 0
        is_even &= order.kind != "Strided"
        if not is_even or scheme.searches or size * element > tuning.most_found_bytes_in_blocks:
            return None
        options, blocks_in_row = (True, spelled(order)), geometry.count_along
    elif geometry.channels == 1:
        options, blocks_in_row = (False, spelled(BY_ROWS)), 1
    else:
        return None

    def tile_of(threads: int, packs: int) -> Tile:
        return Tile(
            threads, lanes, max(packs * _PACK_BYTES // max(lanes * element, _PACK_BYTES), 1)
        )

    tiles = [tile_of(*shape) for shape in tuning.found_tiles]
    tile = next((tile for tile in tiles if size <= request.sms * tile.elements), tiles[-1])
    if size * element <= (most := tuning.most_bytes_for_one_block):
        tile = tile_of(MOST_THREADS, most // (MOST_THREADS * _PACK_BYTES))
    blocks = max(min(ceil_div(size, tile.elements), request.sms), 1)
    batches = max(ceil_div(size, blocks * tile.elements), 1)
    batch_bytes = tile.elements * element
    staged = min(batches - 1, request.gpu.dynamic_shared_bytes // batch_bytes)
    fields = (size, batches, staged, *divisor(blocks_in_row))
    arguments = finder.first_parameter, *options
    launch = request.launch("found_range/MapFoundRange", tile, blocks, fields, *arguments)
    if blocks == 1:
        return Launches((launch._replace(fields=(0, *fields, BOTH_PHASES)),))
    launch = launch._replace(shared_bytes=staged * batch_bytes, has_phases=True)
    return Launches((launch,), blocks * finder.scheme.accumulator_bytes)
