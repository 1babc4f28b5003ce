"""The launches of kernels/cuda/image.cu."""

import math

from gpuquant.backends.cuda.launches.kernel import Launches, Request, rows, strides
from gpuquant.core.geometry import Images, ceil_div


def for_images(request: Request, geometry: Images) -> Launches:
    images, plane, channels, planar = geometry
    pixels = images * plane
    if planar and plane > 1:
        # The input is staged, so its packs depend on its own alignment alone.
        staging = request._replace(output_offset=0).tile()
        tile = staging._replace(packs=channels * ceil_div(staging.packs, channels))
        # A word to each plane: with more pixels for each thread, reads would share banks.
        aligned = request._replace(input_offset=0).lanes
        together = math.gcd(max(4 // request.sizes[1], 1), aligned, plane)
        tile_pixels = tile.elements // channels
        count, fields = ceil_div(pixels, tile_pixels), (pixels, *rows(plane, tile_pixels))
        return Launches(
            (request.launch("image/ImagePlanar", tile, count, fields, channels, together),)
        )
    # Blocks are long-lived, to spread the cost of their tables.
    most_blocks = request.sms * request.tuning.column_blocks_per_sm
    tile, size = request.tile(), pixels * channels
    fields = strides(size, channels, tile, min(size // tile.packs, most_blocks * tile.span))
    blocks = ceil_div(fields[1], tile.span)
    return Launches((request.launch("image/ImageInterleaved", tile, blocks, fields, channels),))
