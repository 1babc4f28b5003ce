"""The launches of kernels/cuda/reduce.cu."""

import math

from gpuquant.backends.cuda.launches.bands import reduce_in_bands
from gpuquant.backends.cuda.launches.blocks import for_short_runs
from gpuquant.backends.cuda.launches.kernel import (
    FIRST_PHASE,
    WARP,
    Launch,
    Launches,
    Request,
    ceil_log2,
    columns,
    common_lanes,
    divisor,
)
from gpuquant.core.geometry import Blocks, Layout, ceil_div

_FEW = 64
_SHARED_BYTES = 40 << 10


def for_reduction(request: Request, layout: Layout) -> Launches:
    outer, channels, inner = layout
    tuning = request.tuning
    if (
        outer == 1
        and inner
        and (only := for_short_runs(request, Blocks(channels, inner, 1, inner)))
    ):
        return Launches((only,))
    is_short = 0 < inner < tuning.shortest_reduced_row and outer >= tuning.fewest_reduced_rows
    # With few channels, too few blocks would be left to merge a partial result for each column.
    is_short &= inner < _FEW or channels >= _FEW
    by_columns = channels > 1 and outer > 1 and (inner == 1 or is_short)
    first, parts = (_by_columns if by_columns else _by_rows)(request, layout)
    return _finished(request, first, parts, channels)


def _threads(request: Request, lanes: int) -> int:
    """The most threads for which shared memory has room for an accumulator in each lane."""
    room = _SHARED_BYTES // ((lanes + 1) * request.scheme.accumulator_bytes)
    return min(request.tuning.reducing_threads, 1 << room.bit_length() - 1)


def _by_columns(request: Request, layout: Layout) -> tuple[Launch, int]:
    """The first phase, and how many partial results it leaves for each channel, or 0 for none."""
    outer, channels, inner = layout
    lanes = request.lanes
    if inner == 1 and channels % lanes == 0 and channels >= WARP * lanes:
        launch, bands = reduce_in_bands(request, outer, channels, _threads(request, lanes))
        return launch, 0 if bands == 1 else bands
    # A stride is whole packs of whole rows. With few, odd rows that would outgrow the input.
    tile = request.tile(lanes if outer >= 4 * lanes else common_lanes(lanes, channels * inner))
    tile = tile._replace(threads=_threads(request, tile.lanes))
    full_device = request.sms * request.tuning.reducing_threads_per_sm * tile.lanes
    stride, fields = columns(layout, tile, min(math.prod(layout) // tile.packs, full_device))
    blocks = ceil_div(stride, tile.span)
    laps = blocks if channels * inner <= tile.span else stride // (channels * inner)
    return request.launch("reduce/ReduceColumns", tile, blocks, fields), laps * inner


def _by_rows(request: Request, layout: Layout) -> tuple[Launch, int]:
    outer, channels, inner = layout
    tuning = request.tuning
    largest = tuning.reducing_threads if channels == 1 else tuning.threads
    tile, team = request.team_for(inner, math.prod(layout), largest, loops_with=largest)
    pieces_per_row = max(ceil_div(inner, team * tile.lanes * tile.packs), 1)
    pieces = outer * pieces_per_row
    teams = request.sms * tuning.reducing_threads_per_sm // team
    parts = 1 if pieces <= tuning.single_block_batches else min(max(teams // channels, 1), pieces)
    parts = ceil_div(pieces, max(ceil_div(pieces, parts), 1)) or 1
    blocks = ceil_div(parts * channels * team, tile.threads)
    fields = (inner, pieces, *divisor(pieces_per_row), *divisor(channels))
    launch = request.launch(
        "reduce/ReduceRows", tile, blocks, fields, team, inner % tile.lanes != 0
    )
    return launch, 0 if parts == 1 else parts


def _finished(request: Request, first: Launch, parts: int, channels: int) -> Launches:
    """Adds the fields of Finish (kernels/cuda/finish.cuh), and scratch for partial results."""
    if not parts:
        return Launches((first._replace(fields=(0, *first.fields, 1, channels, 0, FIRST_PHASE)),))
    # A block finishes as many channels as still leaves every SM a block, or more if it takes more
    # to give every thread a part.
    width = max(channels // min(first.blocks, request.sms), first.threads // parts, 1)
    width_log2 = ceil_log2(min(width, first.threads) + 1) - 1
    launch = first._replace(fields=(*first.fields, parts, channels, width_log2), has_phases=True)
    return Launches((launch,), parts * channels * request.scheme.accumulator_bytes)
