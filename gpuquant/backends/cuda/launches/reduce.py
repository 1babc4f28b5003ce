"""The launches of kernels/cuda/reduce.cu."""

import math

from gpuquant.backends.cuda.launches.blocks import for_short_runs
from gpuquant.backends.cuda.launches.kernel import (
    Launch,
    Launches,
    Request,
    Tile,
    columns,
    divisor,
)
from gpuquant.core.geometry import Blocks, Layout, ceil_div

_FEW = 64
_SHARED_BYTES = 32 << 10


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
    if not parts:
        return Launches((first,))
    scratch_bytes = parts * channels * request.scheme.accumulator_bytes
    return Launches((first, _finish(request, channels, parts)), scratch_bytes)


def _by_columns(request: Request, layout: Layout) -> tuple[Launch, int]:
    """The first pass, and how many partial results it leaves for each channel."""
    outer, channels, inner = layout
    # A stride is whole packs of whole rows. With few, odd rows that would outgrow the input.
    lanes = (
        request.lanes if outer >= 4 * request.lanes else math.gcd(request.lanes, channels * inner)
    )
    tile = request.tile(lanes)
    tile = tile._replace(
        threads=min(tile.threads, _SHARED_BYTES // (lanes * request.scheme.accumulator_bytes))
    )
    full_device = request.sms * request.tuning.column_blocks_per_sm * tile.span
    stride, fields = columns(layout, tile, min(math.prod(layout) // tile.packs, full_device))
    blocks = ceil_div(stride, tile.span)
    laps = blocks if channels * inner <= tile.span else stride // (channels * inner)
    return request.launch("reduce/ReduceColumns", tile, blocks, fields), laps * inner


def _by_rows(request: Request, layout: Layout) -> tuple[Launch, int]:
    """As above, with 0 parts if the first pass finishes by itself."""
    outer, channels, inner = layout
    tuning = request.tuning
    tile, team = request.team_for(inner, tuning.threads)
    pieces_per_row = max(ceil_div(inner, team * tile.lanes * tile.packs), 1)
    pieces = outer * pieces_per_row
    teams = request.sms * tuning.row_blocks_per_sm * tile.threads // team
    parts = 1 if pieces <= tuning.single_block_batches else min(max(teams // channels, 1), pieces)
    blocks = ceil_div(parts * channels * team, tile.threads)
    no_scratch = (0,) if parts == 1 else ()
    fields = (*no_scratch, inner, pieces, parts, *divisor(pieces_per_row), *divisor(channels))
    launch = request.launch(
        "reduce/ReduceRows", tile, blocks, fields, team, inner % tile.lanes != 0
    )
    return launch, 0 if parts == 1 else parts


def _finish(request: Request, channels: int, parts: int) -> Launch:
    threads = request.tuning.threads
    # As many channels to a block as still gives every SM a block, or every thread a part.
    width = max(channels // request.sms, threads // parts, 1)
    width_log2 = min(width, threads).bit_length() - 1
    blocks = ceil_div(channels, 1 << width_log2)
    return request.launch("reduce/Finish", Tile(threads), blocks, (parts, channels, width_log2))
