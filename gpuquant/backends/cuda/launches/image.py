"""The launches of kernels/cuda/image.cu."""

from gpuquant.backends.cuda.launches.kernel import (
    WARP,
    Launches,
    Request,
    common_lanes,
    rows,
    strides,
)
from gpuquant.core.geometry import Images, ceil_div


def for_images(request: Request, geometry: Images) -> Launches:
    images, plane, channels, planar = geometry
    pixels, tuning = images * plane, request.tuning
    most_blocks = request.sms * tuning.image_blocks_per_sm
    if planar and plane > 1:
        lanes = common_lanes(min(request.lanes, tuning.image_lanes), plane)
        can_realign = request.sizes[1] == 1 and request._replace(output_offset=0).lanes >= 4
        realigns = lanes < 4 and can_realign
        lanes = 4 if realigns else lanes
        # A narrow pack still takes a register.
        packs = tuning.image_load_bytes // (max(lanes * request.sizes[0], 8) * channels)
        tile = request.tile(lanes)._replace(
            threads=tuning.image_threads, resident=tuning.image_blocks_per_sm, packs=max(packs, 1)
        )
        tile_pixels = tile.elements // WARP * (WARP - realigns)
        blocks = _evenly(ceil_div(pixels, tile_pixels), most_blocks)
        fields = (pixels, *rows(plane, tile_pixels))
        return Launches(
            (request.launch("image/ImagePlanar", tile, blocks, fields, channels, realigns),)
        )
    tile = request.tile()._replace(
        threads=tuning.image_threads, resident=tuning.image_blocks_per_sm
    )
    size = pixels * channels
    fields = strides(size, channels, tile, min(size // tile.packs, most_blocks * tile.span))
    blocks = ceil_div(fields[1], tile.span)
    return Launches((request.launch("image/ImageInterleaved", tile, blocks, fields, channels),))


def _evenly(tiles: int, most_blocks: int) -> int:
    """As few thread blocks as take the tiles in the fewest rounds."""
    return ceil_div(tiles, max(ceil_div(tiles, most_blocks), 1))
