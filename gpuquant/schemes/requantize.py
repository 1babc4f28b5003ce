"""kernels/schemes/requantize.cuh."""

from functools import cache, partial

from gpuquant.core.dtypes import DType, qint8, qint32
from gpuquant.core.scheme import Scheme
from gpuquant.reference import requantize as reference
from gpuquant.schemes.quantize import RANGE


@cache
def used_range(code: DType) -> Scheme:
    name, formula = "RequantizationRange", reference.requantization_range
    return Scheme(
        "requantize", name, (code,), formula, code, None, RANGE, RANGE, accumulator_bytes=8
    )


@cache
def fixed_point(code: DType, output: DType) -> Scheme:
    """Takes the input's range, the output's, and whether the caller chose the latter."""
    name, formula = "RequantizeFixedPoint", partial(reference.fixed_point, dtype=output)
    parameters = (*RANGE, *RANGE, qint32)
    return Scheme("requantize", name, (code, output), formula, code, output, parameters, RANGE)


@cache
def through_float(code: DType) -> Scheme:
    """Takes the input's range and the output's."""
    name, formula = "RequantizeThroughFloat", reference.through_float
    return Scheme("requantize", name, (code,), formula, code, qint8, RANGE * 2, RANGE)
