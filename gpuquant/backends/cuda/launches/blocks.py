"""The launches of kernels/cuda/blocks.cu."""

import math

from gpuquant.backends.cuda.launches.kernel import (
    MOST_THREADS,
    WARP,
    Launch,
    Launches,
    Request,
    ceil_log2,
    divisor,
)
from gpuquant.core.geometry import Blocks, Tiles, ceil_div

_NARROWEST_STRIP = 8
"""In packs: one 128-byte line of each row."""


def for_blocks(request: Request, blocks: Blocks) -> Launches:
    grid = (blocks.length, blocks.block_size, *divisor(blocks.count_along))
    return Launches(((_runs if blocks.inner == 1 else _bands)(request, blocks, grid),))


def for_tiles(request: Request, tiles: Tiles) -> Launches:
    outer, rows, columns, tile_rows, tile_columns = tiles
    tile = request.tile(math.gcd(request.lanes, columns, tile_columns))
    width_log2 = ceil_log2(tile_columns // tile.lanes)
    tile = tile._replace(threads=max(tile.threads, 1 << width_log2))
    needed = ceil_div(tile_rows << width_log2, tile.threads)
    # As much as a thread's registers hold: 128 x 128 in 16 bits then fits.
    most = 128 // (tile.lanes * request.sizes[0] * request.scheme.inputs)
    fits = needed <= min(most, 16)
    tile = tile._replace(packs=1 << ceil_log2(needed)) if fits else tile
    down, across = tiles.counts
    fields = (rows, tile_rows, *divisor(down), columns, tile_columns, *divisor(across), width_log2)
    return Launches((request.launch("blocks/MapTiles", tile, outer * down * across, fields, fits),))


def _runs(request: Request, blocks: Blocks, grid: tuple[int, ...]) -> Launch:
    run = min(blocks.block_size, blocks.length)
    boundaries = math.gcd(run, blocks.length)
    tile, (input_size, output_size) = request.tile(), request.sizes
    # A small team's narrow stores would each fill part of a sector, so it takes wider packs.
    wide = min(16 // output_size, request.tuning.load_bytes // input_size)
    if run < request.tuning.shortest_reduced_row and boundaries % wide == 0 and wide > tile.lanes:
        tile = request.tile(wide)
        tile = tile._replace(packs=1) if run <= 2 * wide else tile
    elif run > tile.elements and tile.inputs_aligned:
        # As much as the registers of the largest block hold.
        tile = tile._replace(packs=max(128 // (tile.lanes * input_size * request.scheme.inputs), 1))

    team_log2 = ceil_log2(min(ceil_div(run, tile.lanes * tile.packs), MOST_THREADS))
    tile = tile._replace(threads=max(tile.threads, 1 << team_log2))
    fits, is_ragged = run <= tile.lanes * tile.packs << team_log2, boundaries % tile.lanes != 0
    slices = blocks.outer * blocks.count_along
    count = ceil_div(slices << team_log2, tile.threads)
    return request.launch(
        "blocks/MapRuns",
        tile,
        count,
        (*grid, slices, team_log2),
        fits,
        is_ragged,
        blocks.is_swizzled,
    )


def _bands(request: Request, blocks: Blocks, grid: tuple[int, ...]) -> Launch:
    rows = min(blocks.block_size, blocks.length)
    tile = request.tile(math.gcd(request.lanes, blocks.inner))
    packs_across = blocks.inner // tile.lanes
    widest_that_fits = tile.threads * tile.packs >> ceil_log2(rows)
    width_log2 = ceil_log2(min(max(widest_that_fits, _NARROWEST_STRIP), packs_across, WARP))
    needed = 1 << width_log2 + ceil_log2(ceil_div(rows, tile.packs))
    tile = tile._replace(threads=min(max(needed, WARP), tile.threads))
    fits = rows <= tile.threads * tile.packs >> width_log2
    strips = ceil_div(packs_across, 1 << width_log2)
    fields = (*grid, blocks.inner, width_log2, *divisor(strips))
    return request.launch(
        "blocks/MapBands", tile, blocks.outer * blocks.count_along * strips, fields, fits
    )
