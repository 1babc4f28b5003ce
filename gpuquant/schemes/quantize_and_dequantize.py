"""kernels/schemes/quantize_and_dequantize.cuh."""

from functools import cache, partial

from gpuquant.core.dtypes import DType, arithmetic_type, qint32
from gpuquant.core.scheme import Scheme
from gpuquant.reference import quantize_and_dequantize as reference
from gpuquant.schemes.quantize import TIES

_HEADER = "quantize_and_dequantize"


@cache
def round_trip(dtype: DType, round_mode: str) -> Scheme:
    """Takes the range, the bits, and whether codes are signed, narrow and in a given range."""
    real, (ties, rounding) = arithmetic_type(dtype), TIES[round_mode]
    formula = partial(reference.quantize_and_dequantize, rounding=rounding)
    parameters = (real, real, *(qint32,) * 4)
    return Scheme(_HEADER, "QuantizeAndDequantize", (real, ties), formula, dtype, dtype, parameters)


@cache
def gradient(dtype: DType) -> Scheme:
    name, bounds = "QuantizeAndDequantizeGradient", (arithmetic_type(dtype),) * 2
    return Scheme(
        _HEADER, name, bounds[:1], reference.gradient, dtype, dtype, bounds, bounds, inputs=2
    )
