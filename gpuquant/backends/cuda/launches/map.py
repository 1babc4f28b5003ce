"""The launches of kernels/cuda/map.cu."""

import math

from gpuquant.backends.cuda.launches.kernel import Launches, Request, columns, divisor
from gpuquant.core.geometry import Layout, Pitched, ceil_div


def for_map(request: Request, layout: Layout) -> Launches:
    _, channels, inner = layout
    size, tile, tuning = math.prod(layout), request.tile(), request.tuning
    tiles = ceil_div(size, tile.elements)
    if channels == 1 or size == 0:
        launch = request.launch("map/MapTensor", tile, tiles, (size, channels), tuning.backwards)
    elif inner >= tuning.shortest_row:
        row = min(inner, tile.elements)
        fields = (size, *divisor(inner), *divisor(channels), row, ceil_div(2**32, row))
        options = (tuning.backwards, tuning.shortest_row, inner % tile.lanes != 0)
        launch = request.launch("map/MapRows", tile, tiles, fields, *options)
    else:
        # Long columns spread the cost of their schemes, but not at the price of idle SMs.
        full_device = request.sms * tuning.column_blocks_per_sm * tile.span
        wanted = max(size // tuning.packs_per_column, min(size // tile.packs, full_device))
        stride, walk = columns(layout, tile, wanted)
        launch = request.launch(
            "map/MapColumns", tile, ceil_div(min(stride, size), tile.span), walk
        )
    return Launches((launch,))


def for_pitched(request: Request, geometry: Pitched) -> Launches:
    rows, length, pitch, start = geometry
    # Narrower packs where the rows demand it, so that each pack stays aligned and in one row.
    offset = request.output_offset // request.sizes[1]
    tile = request.tile(
        math.gcd(request.lanes, offset, start, *((length, pitch) if rows > 1 else ()))
    )
    fields = (*divisor(max(length, 1)), pitch - length, start, rows * length, 1)
    blocks = ceil_div(rows * length, tile.elements)
    return Launches((request.launch("map/MapPitched", tile, blocks, fields),))
