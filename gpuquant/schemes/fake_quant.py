"""kernels/schemes/fake_quant.cuh. All take the range, the bits, and whether the range is narrow."""

from functools import cache, partial

from gpuquant.core.dtypes import DType, qint32
from gpuquant.core.scheme import Scheme
from gpuquant.reference import fake_quant as reference
from gpuquant.schemes.quantize import RANGE

_PARAMETERS = (*RANGE, qint32, qint32)


@cache
def fake_quant(dtype: DType, divides: bool) -> Scheme:
    formula = partial(reference.fake_quant, divides=divides)
    return Scheme("fake_quant", "FakeQuant", (divides,), formula, dtype, dtype, _PARAMETERS)


@cache
def gradient(dtype: DType, for_range_too: bool) -> Scheme:
    types = (dtype, dtype, _PARAMETERS)
    if not for_range_too:
        return Scheme("fake_quant", "FakeQuantGradient", (), reference.gradient, *types, inputs=2)
    name, formula = "FakeQuantRangeGradient", reference.range_gradient
    return Scheme("fake_quant", name, (), formula, *types, RANGE, inputs=2, accumulator_bytes=16)
