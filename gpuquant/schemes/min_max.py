"""kernels/schemes/min_max.cuh and leading_bits.cuh."""

from functools import cache, partial

from gpuquant.core.dtypes import DType, arithmetic_type, int64, qint32
from gpuquant.core.scheme import Scheme
from gpuquant.reference import min_max as reference
from gpuquant.reference.leading_bits import leading_bits
from gpuquant.schemes.quantize import RANGE


@cache
def find(input: DType, finite_only: bool) -> Scheme:
    """Takes what to report for a slice with no value. Integer codes are reported as int32."""
    kind = qint32 if input.kind in "iu" else arithmetic_type(input)
    formula = partial(reference.min_max, finite_only=finite_only)
    types = (input, None, (kind,), (kind, kind))
    size = 2 * kind.itemsize
    return Scheme(
        "min_max", "FindMinMax", (kind, finite_only), formula, *types, accumulator_bytes=size
    )


@cache
def running(input: DType) -> Scheme:
    """Takes and reports the finite extremes so far, which start as (inf, -inf)."""
    formula = reference.running_min_max
    return Scheme(
        "min_max", "RunningMinMax", (), formula, input, None, RANGE, RANGE, accumulator_bytes=8
    )


@cache
def histogram_bins(input: DType) -> Scheme:
    return Scheme("leading_bits", "LeadingBits", (), leading_bits, input, None, (), (int64,))
