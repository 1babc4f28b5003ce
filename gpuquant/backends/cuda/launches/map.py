"""The launches of kernels/cuda/map.cu."""

import math

from gpuquant.backends.cuda.launches.bands import for_bands
from gpuquant.backends.cuda.launches.blocks import for_runs
from gpuquant.backends.cuda.launches.kernel import (
    WARP,
    Launches,
    Request,
    columns,
    common_lanes,
    divisor,
    rows,
)
from gpuquant.core.geometry import Blocks, Layout, Pitched, ceil_div


def for_map(request: Request, layout: Layout) -> Launches:
    outer, channels, inner = layout
    size, tile, tuning = math.prod(layout), request.tile(), request.tuning
    is_plain = not (request.scheme.finds_range or request.scheme.reports)
    if channels == 1 or size == 0:
        tiles = ceil_div(size, tile.elements)
        launch = request.launch("map/MapTensor", tile, tiles, (size, channels), tuning.backwards)
    elif outer == 1 and inner >= tuning.shortest_reduced_row and inner % tile.lanes and is_plain:
        # These long rows are not whole packs, so each gets a team that handles its ragged ends.
        return for_runs(request, Blocks(channels, inner, 1, inner))
    elif inner >= tuning.shortest_row:
        # A ragged pack fetches a scheme for each lane, which takes registers.
        is_ragged = inner % tile.lanes != 0
        tile = tile._replace(packs=ceil_div(tile.packs, 1 + (is_ragged and request.sizes[0] > 1)))
        fields = (size, *rows(inner, tile.elements), *divisor(channels))
        options = (tuning.backwards, tuning.shortest_row, is_ragged)
        launch = request.launch(
            "map/MapRows", tile, ceil_div(size, tile.elements), fields, *options
        )
    elif inner == 1 and channels % tile.lanes == 0 and channels >= WARP * tile.lanes:
        # Bands are as tall as still gives every SM its thread blocks, up to a few batches a thread.
        threads_down = tuning.band_threads // WARP
        full_device = request.sms * tuning.column_blocks_per_sm
        packs = min(max(size // (full_device * tile.span), tile.packs), tuning.packs_per_column)
        bands = Blocks(1, outer, channels, packs * threads_down)
        return for_bands(request, bands, share_slices=True)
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
    count, length, pitch, start = geometry
    # Narrower packs where the rows demand it, so that each pack stays aligned and in one row.
    tile = request.tile(common_lanes(request.lanes, start, *((length, pitch) if count > 1 else ())))
    fields = (*rows(max(length, 1), tile.elements), pitch - length, start, count * length, 1)
    blocks = ceil_div(count * length, tile.elements)
    return Launches((request.launch("map/MapPitched", tile, blocks, fields),))
