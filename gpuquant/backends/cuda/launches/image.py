"""The launches of kernels/cuda/image.cu."""

import math

from gpuquant.backends.cuda.launches.kernel import (
    WARP,
    Launch,
    Launches,
    Request,
    Tile,
    common_lanes,
    rows,
    strides,
)
from gpuquant.core.geometry import DensePixels, ceil_div

_REALIGNED_LANES, _LARGEST_REALIGNED_PLANE = 4, 2**28


def for_dense_pixels(request: Request, geometry: DensePixels) -> Launches:
    is_planar = geometry.planar and geometry.plane > 1
    return Launches(((_planar if is_planar else _interleaved)(request, geometry),))


def _tile(request: Request, lanes: int) -> Tile:
    threads, resident = request.tuning.image_threads, request.tuning.image_blocks_per_sm
    return request.tile(lanes)._replace(threads=threads, resident=resident)


def _interleaved(request: Request, geometry: DensePixels) -> Launch:
    tile, channels, size = _tile(request, request.lanes), geometry.channels, math.prod(geometry[:3])
    full_device = request.sms * tile.resident * tile.span
    fields = strides(size, channels, tile, min(size // tile.packs, full_device))
    blocks = ceil_div(fields[1], tile.span)
    return request.launch("image/ImageInterleaved", tile, blocks, fields, channels)


def _planar(request: Request, geometry: DensePixels) -> Launch:
    (images, plane, channels, _), tuning = geometry, request.tuning
    lanes = common_lanes(min(request.lanes, tuning.image_lanes), plane)
    can_realign = request._replace(output_offset=0).lanes >= _REALIGNED_LANES
    can_realign = can_realign and plane <= _LARGEST_REALIGNED_PLANE
    realigns = lanes < _REALIGNED_LANES and request.sizes[1] == 1 and can_realign
    lanes = _REALIGNED_LANES if realigns else lanes
    # A pack counts as at least 8 bytes, since even a narrow one takes registers.
    packs = tuning.image_load_bytes // (max(lanes * request.sizes[0], 8) * channels)
    tile = _tile(request, lanes)._replace(packs=max(packs, 1))
    pixels, tile_pixels = images * plane, tile.elements // WARP * (WARP - realigns)
    # Use the fewest thread blocks that still get through the tiles in the fewest rounds.
    tiles = ceil_div(pixels, tile_pixels)
    blocks = ceil_div(tiles, max(ceil_div(tiles, request.sms * tile.resident), 1))
    # A thread that realigns also looks at the groups on either side of the tile.
    fields = (pixels, *rows(plane, tile_pixels + 2 * lanes * realigns))
    return request.launch("image/ImagePlanar", tile, blocks, fields, channels, realigns)
