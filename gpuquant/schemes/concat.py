"""kernels/schemes/concat.cuh."""

from functools import cache

from gpuquant.core.dtypes import DType, quint8
from gpuquant.core.scheme import Scheme
from gpuquant.reference import concat as reference
from gpuquant.schemes.quantize import RANGE

RANGE_UNION = Scheme(
    "concat", "RangeUnion", (), reference.range_union, quint8, quint8, RANGE * 2, RANGE
)


@cache
def concat(code: DType) -> Scheme:
    """Takes an input's own range, and the union of all the inputs' ranges."""
    return Scheme("concat", "Concat", (code,), reference.concat, code, code, RANGE * 2, RANGE)
