"""The launches of kernels/cuda/blocks.cu."""

import math

from gpuquant.backends.cuda.launches.kernel import (
    MOST_THREADS,
    SECTOR,
    Launch,
    Launches,
    Request,
    block_grid,
    ceil_log2,
    divisor,
)
from gpuquant.core.geometry import Blocks, Tiles, ceil_div

_STATS_BYTES = 16
"""No scheme's BlockStats are larger."""
_STAGING_THREADS = 128
"""Few, so that shared memory leaves room for many thread blocks."""


def for_runs(request: Request, blocks: Blocks) -> Launches:
    if launch := for_short_runs(request, blocks):
        return Launches((launch,))
    run, slices = min(blocks.block_size, blocks.length), blocks.outer * blocks.count_along
    tile, team = request.team_for(run, MOST_THREADS)
    fits, is_ragged = (
        run // tile.lanes <= team * tile.packs,
        math.gcd(run, blocks.length) % tile.lanes != 0,
    )
    can_split = not (request.scheme.accumulator_bytes or request.scheme.searches)
    if not fits and can_split and slices < 4 * request.sms:
        return _long_runs(request, blocks)
    # Whole blocks need no division to find their place, unless it is that of their scales.
    is_even = blocks.length % run == 0 and not blocks.is_swizzled
    grid = block_grid(run if is_even else blocks.length, run)
    options = team, fits, is_ragged, blocks.is_swizzled
    count = ceil_div(slices * team, tile.threads)
    return Launches((request.launch("blocks/MapRuns", tile, count, (*grid, slices), *options),))


def for_short_runs(request: Request, blocks: Blocks) -> Launch | None:
    """None unless they are of one length, and too short for a team of their own."""
    run, lanes, widest = min(blocks.block_size, blocks.length), request.lanes, max(request.sizes)
    tile, team = request.team_for(run, MOST_THREADS)
    fills_sectors = run % lanes == 0 and team * lanes * min(request.sizes) >= SECTOR
    if (
        (fills_sectors and tile.packs >= request.tile().packs)
        or blocks.length % run
        or request.scheme.inputs > 1
    ):
        return None
    # A thread's chunk is what it would load elsewhere, or twice that if the run does not divide.
    wanted = request.tuning.load_bytes // widest
    team = math.gcd(1 << ceil_log2(ceil_div(run, wanted)), run, 32)
    if (chunk := run // team) > 2 * wanted:
        return None
    rounds = min(max(request.tuning.held_bytes // (widest * chunk), 1), 16)
    tile = request.tile()._replace(threads=_STAGING_THREADS, packs=ceil_div(chunk * rounds, lanes))
    size = blocks.outer * blocks.length
    count, fields = (
        ceil_div(size, tile.threads * chunk * rounds),
        (size, *divisor(blocks.count_along)),
    )
    options = team, chunk, rounds, blocks.is_swizzled
    return request.launch("blocks/MapShortRuns", tile, count, fields, *options)


def _long_runs(request: Request, blocks: Blocks) -> Launches:
    tile, slices = request.tile(), blocks.outer * blocks.count_along
    run = min(blocks.block_size, blocks.length)
    wanted = max(request.sms * request.tuning.row_blocks_per_sm // slices, 1)
    part_size = ceil_div(run, wanted * tile.elements) * tile.elements
    parts = ceil_div(run, part_size)
    fields = (*block_grid(blocks.length, run), part_size, *divisor(parts))
    if not request.scheme.finds_range:
        only = request.launch("blocks/MapLongRuns", tile, slices * parts, (0, *fields), False)
        return Launches((only,))
    passes = (
        request.launch("blocks/MapLongRuns", tile, slices * parts, fields, m) for m in (True, False)
    )
    return Launches(tuple(passes), slices * parts * _STATS_BYTES)


def for_tiles(request: Request, tiles: Tiles) -> Launches:
    outer, rows, columns, tile_rows, tile_columns = tiles
    tile = request.tile(math.gcd(request.lanes, columns, tile_columns))
    width = 1 << ceil_log2(tile_columns // tile.lanes)
    tile = tile._replace(threads=max(tile.threads, width))
    needed = ceil_div(tile_rows * width, tile.threads)
    fits = needed <= min(request.most_packs(tile.lanes), 16)
    tile = tile._replace(packs=needed if fits else min(tile.packs, 8))
    fields = (*block_grid(rows, tile_rows), *block_grid(columns, tile_columns))
    count = outer * math.prod(tiles.counts)
    return Launches((request.launch("blocks/MapTiles", tile, count, fields, width, fits),))
