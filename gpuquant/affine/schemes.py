"""The schemes of kernels/schemes/affine.cuh."""

from functools import cache, partial
from typing import Any

from gpuquant import dtypes
from gpuquant.affine.codes import Code
from gpuquant.dtypes import FLOATS, DType, float32
from gpuquant.parameters import check_choice
from gpuquant.reference import affine as reference
from gpuquant.scheme import Scheme

_ROUNDINGS = {
    "divide_even": ("DivideBy", "Ties::kEven"),
    "reciprocal_even": ("TimesReciprocal", "Ties::kEven"),
    "divide_away": ("DivideBy", "Ties::kAway"),
}


def quantizer(code: Code, rounding: str) -> tuple[tuple[DType | str, ...], Any]:
    """The template arguments of AffineQuantize, and its reference."""
    check_choice("rounding", rounding, _ROUNDINGS)
    if code.is_float8 and rounding == "divide_away":
        raise ValueError(f"rounding is 'divide_away', but {code.dtype} rounds ties to even")
    formula = partial(reference.quantize, dtype=code.dtype, rounding=rounding)
    return (code.struct, *_ROUNDINGS[rounding]), formula


@cache
def quantize_scheme(input: DType, code: Code, rounding: str) -> Scheme:
    parameters = (float32, code.carrier)
    return Scheme(
        "affine", "AffineQuantize", *quantizer(code, rounding), input, code.storage, parameters
    )


@cache
def dequantize_scheme(code: Code, output_dtype: Any) -> Scheme:
    output = dtypes.resolve("output_dtype", output_dtype, FLOATS)
    formula = partial(reference.dequantize, dtype=code.dtype)
    parameters = (float32, code.carrier)
    return Scheme(
        "affine", "AffineDequantize", (code.struct,), formula, code.storage, output, parameters
    )


@cache
def dynamic_schemes(input: DType, code: Code, symmetric: float) -> tuple[Scheme, Scheme]:
    """One that surveys its slice, and one that is told the slice's range."""
    if symmetric and code.dtype.name.startswith("u"):
        raise ValueError(
            f"dtype is {code.dtype}, which has no negative codes; pass symmetric=False"
        )
    if not symmetric and len(code.zero_points) == 1:
        raise ValueError(f"symmetric is False, but {code.dtype} has no zero point other than 0")
    arguments = (code.struct, code.carrier, "Peak" if symmetric else "Reach")
    formula = partial(reference.dynamic, dtype=code.dtype, symmetric=bool(symmetric))
    make = partial(Scheme, "affine", "DynamicQuantize", arguments, formula, input, code.storage)
    reports = (float32, code.carrier)
    return make((), reports), make((float32, float32), reports)
