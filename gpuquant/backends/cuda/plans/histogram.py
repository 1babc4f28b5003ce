"""Plans kernels/cuda/histogram.cu."""

from dataclasses import replace

from gpuquant.backends.cuda.plans.kernel import MOST_THREADS, Plan, Request, strides
from gpuquant.geometry import Histogram, ceil_div


def plan_histogram(request: Request, geometry: Histogram) -> Plan:
    # Few, large blocks, since each clears a window of its own and adds it to the counts.
    tile = replace(request.tile(), threads=MOST_THREADS)
    blocks = min(ceil_div(geometry.size, tile.elements), 2 * request.sms)
    # A block counts in 32 bits.
    blocks = max(blocks, ceil_div(geometry.size, 2**31), 1)
    fields = strides(geometry.size, 1, tile, blocks * tile.span)
    return Plan((request.launch("histogram/Histogram", tile, blocks, fields),))
