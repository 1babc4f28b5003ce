"""kernels/schemes/quantize.cuh and dequantize.cuh."""

from functools import cache, partial

from gpuquant.core.dtypes import DType, float32, qint32
from gpuquant.core.scheme import Scheme
from gpuquant.reference import arithmetic
from gpuquant.reference import dequantize as dequantize_reference
from gpuquant.reference import quantize as quantize_reference

MODES = {"MIN_COMBINED": "MinCombined", "MIN_FIRST": "MinFirst", "SCALED": "Scaled"}
TIES = {
    "HALF_AWAY_FROM_ZERO": ("Ties::kAway", arithmetic.round_away),
    "HALF_TO_EVEN": ("Ties::kEven", arithmetic.round_even),
    "HALF_UP": ("Ties::kUp", arithmetic.round_up),
}
RANGE = (float32, float32)


@cache
def quantize(input: DType, code: DType, mode: str, round_mode: str) -> Scheme:
    """Takes the range and its least width, and for SCALED whether the range is narrow."""
    reference = partial(getattr(quantize_reference, mode.lower()), dtype=code)
    arguments: tuple[DType | str, ...] = (code,)
    parameters: tuple[DType, ...] = (*RANGE, float32)
    if mode == "SCALED":
        ties, rounding = TIES[round_mode]
        reference = partial(reference, rounding=rounding)
        arguments, parameters = (code, ties), (*parameters, qint32)
    name = f"Quantize{MODES[mode]}"
    return Scheme("quantize", name, arguments, reference, input, code, parameters, RANGE)


@cache
def dequantize(code: DType, output: DType, mode: str) -> Scheme:
    """Takes the range, and for SCALED whether it is narrow."""
    reference = getattr(dequantize_reference, mode.lower())
    parameters = (*RANGE, qint32) if mode == "SCALED" else RANGE
    name = f"Dequantize{MODES[mode]}"
    return Scheme("dequantize", name, (code,), reference, code, output, parameters)
