"""The launches of kernels/cuda/image.cu."""

import math

from gpuquant.backends.cuda.launches.kernel import Launches, Request, divisor, strides
from gpuquant.core.geometry import Images, ceil_div


def for_images(request: Request, geometry: Images) -> Launches:
    images, plane, channels, planar = geometry
    pixels = images * plane
    # Blocks are long-lived, to spread the cost of their tables.
    most_blocks = request.sms * request.tuning.row_blocks_per_sm
    if planar:
        tile = request.tile(math.gcd(request.lanes, plane))
        # A thread loads one pack for each channel. Narrow ones need the depth all the same.
        tile = tile._replace(packs=tile.packs if tile.lanes < 4 else max(tile.packs // channels, 1))
        blocks = min(ceil_div(pixels, tile.elements), most_blocks)
        return Launches(
            (
                request.launch(
                    "image/ImagePlanar", tile, blocks, (pixels, *divisor(plane)), channels
                ),
            )
        )
    tile, size = request.tile(), pixels * channels
    fields = strides(size, channels, tile, min(size // tile.packs, most_blocks * tile.span))
    blocks = ceil_div(fields[1], tile.span)
    return Launches((request.launch("image/ImageInterleaved", tile, blocks, fields, channels),))
