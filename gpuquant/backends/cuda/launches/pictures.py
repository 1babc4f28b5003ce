"""The launches of kernels/cuda/antialiased.cu and bilinear.cu."""

from gpuquant.backends.cuda.launches.kernel import Launches, Request, Tile, common_lanes, divisor
from gpuquant.backends.source import arrangement_of, colours_of, sampler_of
from gpuquant.core.geometry import ceil_div
from gpuquant.core.pictures import ResizeBatch

_SIDE, _THREADS = 32, 256
_MOST_SQUARES = 7
"""The most squares in a thread block. ResizeBilinear needs a thread for each of their rows and
columns."""


def for_resize_batch(request: Request, batch: ResizeBatch) -> Launches:
    sampler, forms = sampler_of(batch), (batch.channels, colours_of(batch))
    tuning, arrangement, radius = request.tuning, arrangement_of(batch), batch.sampler.radius
    if not radius:
        blocks, grid = _square_grid(batch, request.sms * tuning.bilinear_blocks_per_sm)
        tile = Tile(_THREADS, 1, tuning.bilinear_rows, resident=tuning.bilinear_resident)
        launch = request.launch(
            "bilinear/ResizeBilinear", tile, blocks, grid, sampler, *forms, arrangement
        )
        return Launches((launch,))

    blocks, grid = _square_grid(batch, request.sms * tuning.antialiased_blocks_per_sm)
    sizes, output_size = batch.images if batch.stacked is None else 1, request.sizes[1]
    # A window spans 2 * radius steps, each of at least one source index. It takes a unit of memory
    # for every four of those, up to two more for its ragged ends, and one for its bounds.
    per_source, per_result = room = ceil_div(radius, 2), ceil_div(radius, 2) + 3
    fields = (*room, *batch.words)
    passes = (
        request.launch(
            "antialiased/MakeTables", Tile(_THREADS), 2 * sizes + 1, fields, sampler, forms[0]
        ),
        request.launch(
            "antialiased/ResizeAntialiased",
            Tile(_THREADS, _lanes(request, batch), resident=tuning.antialiased_resident),
            blocks,
            (*room, *grid),
            *(*forms, batch.like == "torchvision", arrangement),
        ),
    )
    # Tables in antialiased.cu: the results of all bytes and of the padding, then each axis's room.
    units = per_source * batch.lengths + sizes * (2 + per_result * (batch.height + batch.width))
    return Launches(passes, batch.channels * 256 * output_size + 16 * (1 + units))


def _lanes(request: Request, batch: ResizeBatch) -> int:
    """How many neighbouring results every thread can store at once."""
    lanes = common_lanes(batch.width_unit, request.output_offset // request.sizes[1])
    if patches := batch.patches:
        return common_lanes(lanes, patches.side) if patches.stride("W", batch.channels) == 1 else 1
    return lanes if batch.planar or lanes == 4 else 1


def _square_grid(batch: ResizeBatch, wanted_blocks: int) -> tuple[int, tuple[int, ...]]:
    """The number of thread blocks, and SquareGrid in kernels/cuda/squares.cuh."""
    across, squares = ceil_div(batch.width, _SIDE), ceil_div(batch.height, _SIDE)
    most = min(max(batch.images * across * squares // wanted_blocks, 1), _MOST_SQUARES)
    down = ceil_div(squares, most)
    height = ceil_div(squares, down) * _SIDE
    return batch.images * across * down, (*batch.words, *divisor(across), *divisor(down), height)
