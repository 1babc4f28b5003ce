"""The launches of kernels/cuda/blocks.cu."""

import math

from gpuquant.backends.cuda.launches.kernel import (
    ANY_SIZE,
    MOST_THREADS,
    SECTOR,
    WARP,
    WIDEST_ACCESS,
    Launch,
    Launches,
    Request,
    block_grid,
    ceil_log2,
    common_lanes,
    divisor,
)
from gpuquant.backends.source import spelled
from gpuquant.core.geometry import Blocks, Blocks2D, ceil_div

_STATS_BYTES = 16
"""No scheme's BlockStats are larger."""
_STAGING_THREADS = 128
"""MapShortRuns has few threads, so that shared memory has room for many thread blocks."""


def for_runs(request: Request, blocks: Blocks) -> Launches:
    if launch := for_short_runs(request, blocks):
        return Launches((launch,))
    run, slices = min(blocks.block_size, blocks.length), blocks.outer * blocks.count_along
    tile, team = request.team_for(run, blocks.outer * blocks.length, MOST_THREADS)
    fits, is_ragged = (
        run // tile.lanes <= team * tile.packs,
        common_lanes(tile.lanes, run, blocks.length) < tile.lanes,
    )
    can_split = not (request.scheme.accumulator_bytes or request.scheme.searches)
    is_plain = blocks.order.kind == "Rows"
    if not fits and can_split and is_plain and slices < 4 * request.sms:
        return _long_runs(request, blocks)
    # Whole blocks with scales in plain order can each count as a row, which saves a division.
    is_even = blocks.length % run == 0 and is_plain
    grid = block_grid(run if is_even else blocks.length, run)
    options = team, fits, is_ragged, spelled(blocks.order)
    count = ceil_div(slices * team, tile.threads)
    fields = (*grid, slices, *blocks.order.strides)
    return Launches((request.launch("blocks/MapRuns", tile, count, fields, *options),))


def for_short_runs(request: Request, blocks: Blocks) -> Launch | None:
    """A launch for runs of one length that are too short for MapRuns to keep loads in flight.

    Returns None for any other runs.
    """
    run = min(blocks.block_size, blocks.length)
    if blocks.length % run or run > request.tuning.longest_even_run:
        return None
    is_power_of_two = common_lanes(request.tuning.longest_even_run, run) == run
    if is_power_of_two and run * max(request.sizes) >= WIDEST_ACCESS:
        return _even_runs(request, blocks, int(run))
    return _staged_runs(request, blocks, run)


def _even_runs(request: Request, blocks: Blocks, run: int) -> Launch:
    tuning, (input_size, output_size) = request.tuning, request.sizes
    widest = max(input_size * request.scheme.inputs, output_size)
    # Wider packs make up for a narrow output, whose stores would otherwise be short.
    narrows = output_size < input_size or request.scheme.output is None
    lanes = min(request.lanes_for(tuning.even_pack_bytes if narrows else tuning.pack_bytes), run)
    wanted = tuning.even_held_bytes // widest if request.scheme.finds_range else lanes
    if request.scheme.finds_range and run * output_size == WIDEST_ACCESS:
        wanted = run  # A thread that has the whole run shares nothing, and still needs one store.
    held = min(max(wanted, lanes, run // WARP, 4), run)
    in_flight = tuning.even_store_bytes if output_size > input_size else tuning.even_load_bytes
    # A search keeps its threads busy, and needs its registers.
    rounds = 1 if request.scheme.searches else min(max(in_flight // (held * widest), 1), 4)
    slices, team = blocks.outer * blocks.count_along, run // held
    if slices * team < request.sms * tuning.few_threads_per_sm * rounds:
        rounds = 1
    tile = request.tile(lanes)._replace(threads=tuning.even_threads, packs=held // lanes)
    count, fields = (
        ceil_div(slices * team, tile.threads * rounds),
        (slices, *divisor(blocks.count_along), *blocks.order.strides),
    )
    return request.launch(
        "blocks/MapEvenRuns", tile, count, fields, team, rounds, spelled(blocks.order)
    )


def _staged_runs(request: Request, blocks: Blocks, run: int) -> Launch | None:
    lanes, widest = request.lanes, max(request.sizes)
    tile, team = request.team_for(run, blocks.outer * blocks.length, MOST_THREADS)
    fills_sectors = run % lanes == 0 and team * lanes * min(request.sizes) >= SECTOR
    if (
        (fills_sectors and team * tile.packs >= WARP // 4)
        or request.scheme.inputs > 1
        or request.rows
    ):
        return None
    # A thread's chunk is what it would load elsewhere, or twice that if the run does not divide.
    wanted = request.tuning.load_bytes // widest
    team = common_lanes(min(int(1 << ceil_log2(ceil_div(run, wanted))), WARP), run)
    if (chunk := run // team) > 2 * wanted:
        return None
    rounds = min(max(request.tuning.held_bytes // (widest * chunk), 1), 16)
    tile = request.tile()._replace(threads=_STAGING_THREADS, packs=ceil_div(chunk * rounds, lanes))
    size = blocks.outer * blocks.length
    count, fields = (
        ceil_div(size, tile.threads * chunk * rounds),
        (size, *divisor(blocks.count_along), *blocks.order.strides),
    )
    options = team, chunk, rounds, spelled(blocks.order)
    return request.launch("blocks/MapShortRuns", tile, count, fields, *options)


def _long_runs(request: Request, blocks: Blocks) -> Launches:
    tile, slices = request.tile(), blocks.outer * blocks.count_along
    run = min(blocks.block_size, blocks.length)
    wanted = max(request.sms * request.tuning.long_run_blocks_per_sm // slices, 1)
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


def for_blocks_2d(request: Request, tiles: Blocks2D) -> Launches:
    outer, rows, columns, tile_rows, tile_columns, spare_scales = tiles
    tile = request.tile(common_lanes(request.lanes, columns, tile_columns))
    width = int(1 << ceil_log2(tile_columns // tile.lanes))
    tile = tile._replace(threads=max(tile.threads, width))
    needed = ceil_div(tile_rows * width, tile.threads)
    fits = needed <= min(request.most_packs(tile.lanes, ANY_SIZE), 16)
    tile = tile._replace(packs=needed if fits else min(tile.packs, 8))
    fields = (
        *block_grid(rows, tile_rows),
        *block_grid(columns, tile_columns),
        tiles.counts[1] + spare_scales,
    )
    count = outer * math.prod(tiles.counts)
    return Launches((request.launch("blocks/MapBlocks2D", tile, count, fields, width, fits),))
