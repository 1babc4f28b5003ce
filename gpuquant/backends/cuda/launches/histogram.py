"""The launches of kernels/cuda/histogram.cu."""

from gpuquant.backends.cuda.launches.kernel import MOST_THREADS, Launches, Request, strides
from gpuquant.core.geometry import Histogram, ceil_div


def for_histogram(request: Request, geometry: Histogram) -> Launches:
    assert request.finder is not None, "a histogram is only made beside the extremes"
    # One large block for each SM, since each has counters of its own to clear and to add up.
    tile = request.tile()._replace(threads=MOST_THREADS)
    blocks = min(ceil_div(geometry.size, tile.elements), request.sms)
    # A block counts in 32 bits.
    blocks = max(blocks, ceil_div(geometry.size, 2**31), 1)
    fields = strides(geometry.size, 1, tile, blocks * tile.span)
    launch = request.launch("histogram/Histogram", tile, blocks, fields)._replace(has_phases=True)
    return Launches((launch,), blocks * request.finder.scheme.accumulator_bytes)
