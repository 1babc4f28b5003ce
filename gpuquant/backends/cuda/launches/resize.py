"""The launches of kernels/cuda/resize.cu."""

from gpuquant.backends.cuda.launches.kernel import Launches, Request, Tile
from gpuquant.backends.source import sampler_of
from gpuquant.core.geometry import Pictures, ceil_div

_SIDE = 32


def for_pictures(request: Request, batch: Pictures) -> Launches:
    tile = Tile(request.tuning.threads)
    blocks = batch.images * ceil_div(batch.height, _SIDE) * ceil_div(batch.width, _SIDE)
    sampler, forms = sampler_of(batch), (batch.channels, batch.source == "NV12")
    if not batch.is_antialiased:
        only = request.launch("resize/ResizeBilinear", tile, blocks, batch.words, sampler, *forms)
        return Launches((only,))
    sizes = batch.images if batch.stacked is None else 1
    passes = (
        request.launch("resize/MakeWeights", tile, 2 * sizes, batch.words, sampler, forms[0]),
        request.launch("resize/ResizeAntialiased", tile, blocks, batch.words, *forms),
    )
    # WeightTable::room in kernels/samplers.cuh, for both axes of each size.
    words = 4 * batch.lengths + sizes * (2 + 8 * (batch.height + batch.width))
    return Launches(passes, 4 * words)
