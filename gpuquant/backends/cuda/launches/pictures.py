"""The launches of kernels/cuda/antialiased.cu and bilinear.cu."""

from gpuquant.backends.cuda.launches.kernel import Launches, Request, Tile, divisor
from gpuquant.backends.source import sampler_of
from gpuquant.core.geometry import Pictures, ceil_div

_SIDE, _THREADS = 32, 256
_MOST_SQUARES = 7
"""ResizeBilinear has a thread for each row of them, and for each column."""


def for_pictures(request: Request, batch: Pictures) -> Launches:
    sampler, forms = sampler_of(batch), (batch.channels, batch.source == "NV12")
    tuning = request.tuning
    if not batch.is_antialiased:
        blocks, grid = _square_grid(batch, request.sms * tuning.bilinear_blocks_per_sm)
        tile = Tile(_THREADS, 1, tuning.bilinear_rows, resident=tuning.bilinear_resident)
        launch = request.launch(
            "bilinear/ResizeBilinear", tile, blocks, grid, sampler, *forms, batch.planar
        )
        return Launches((launch,))

    blocks, grid = _square_grid(batch, request.sms * tuning.antialiased_blocks_per_sm)
    sizes, output_size = batch.images if batch.stacked is None else 1, request.sizes[1]
    is_aligned = batch.width % 4 == 0 and request.output_offset % (4 * output_size) == 0
    options = (*forms, batch.like == "torchvision", batch.planar)
    passes = (
        request.launch(
            "antialiased/MakeTables", Tile(_THREADS), 2 * sizes + 1, batch.words, sampler, forms[0]
        ),
        request.launch(
            "antialiased/ResizeAntialiased",
            Tile(_THREADS, 4 if is_aligned else 1, resident=tuning.antialiased_resident),
            blocks,
            grid,
            *options,
        ),
    )
    # Tables in antialiased.cu: the results of all bytes, then QuadTable::room for each axis.
    room = batch.lengths + sizes * (2 + 5 * (batch.height + batch.width))
    return Launches(passes, batch.channels * 256 * output_size + 16 * room)


def _square_grid(batch: Pictures, wanted_blocks: int) -> tuple[int, tuple[int, ...]]:
    """The number of thread blocks, and SquareGrid in kernels/cuda/squares.cuh."""
    across, squares = ceil_div(batch.width, _SIDE), ceil_div(batch.height, _SIDE)
    most = min(max(batch.images * across * squares // wanted_blocks, 1), _MOST_SQUARES)
    down = ceil_div(squares, most)
    height = ceil_div(squares, down) * _SIDE
    return batch.images * across * down, (*batch.words, *divisor(across), *divisor(down), height)
