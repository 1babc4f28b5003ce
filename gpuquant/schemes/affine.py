"""kernels/schemes/affine.cuh, normalize.cuh and from_range.cuh."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from gpuquant.core.codes import CODES, Code
from gpuquant.core.dtypes import DType, float32, qint32, quint8
from gpuquant.core.options import check_choice
from gpuquant.core.scheme import Scheme
from gpuquant.reference import affine as reference
from gpuquant.reference import normalize as normalize_reference
from gpuquant.schemes.quantize import RANGE

_ROUNDINGS = {
    "divide_even": ("DivideBy", "Ties::kEven"),
    "reciprocal_even": ("TimesReciprocal", "Ties::kEven"),
    "divide_away": ("DivideBy", "Ties::kAway"),
    "reciprocal_away": ("TimesReciprocal", "Ties::kAway"),
    "fused_even": ("FusedReciprocal", "Ties::kEven"),
}
_SOURCES = {
    "calibration": "FromCalibration",
    "fake_quant": "FromFakeQuant",
    "symmetric": "FromMagnitude",
}


def roundings_of(code: Code) -> tuple[str, ...]:
    """FP8 rounds ties to even, and has no zero point to fuse."""
    return ("divide_even", "reciprocal_even") if code.is_float8 else tuple(_ROUNDINGS)


@cache
def quantize(input: DType, code: Code, rounding: str) -> Scheme:
    check_choice("rounding", rounding, _ROUNDINGS)
    if rounding not in roundings_of(code):
        accepted = " or ".join(map(repr, roundings_of(code)))
        raise ValueError(f"rounding is {rounding!r}, but {code.dtype} has only {accepted}")
    formula = partial(reference.quantize, dtype=code.dtype, rounding=rounding)
    arguments, parameters = (code.dtype, *_ROUNDINGS[rounding]), (float32, code.zero_point_dtype)
    return Scheme("affine", "AffineQuantize", arguments, formula, input, code.storage, parameters)


@cache
def dequantize(code: Code, output: DType) -> Scheme:
    formula = partial(reference.dequantize, dtype=code.dtype)
    types = (code.storage, output, (float32, code.zero_point_dtype))
    return Scheme("affine", "AffineDequantize", (code.dtype,), formula, *types)


@cache
def fake_quantize(dtype: DType, code: Code, rounding: str) -> Scheme:
    formula = partial(reference.fake_quantize, dtype=code.dtype, rounding=rounding)
    like = quantize(dtype, code, rounding)
    return replace(like, name="AffineFakeQuantize", reference=formula, output=dtype)


@cache
def fake_quantize_gradient(dtype: DType, code: Code, rounding: str, for_scale_too: bool) -> Scheme:
    both = partial(reference.fake_quantize_gradients, dtype=code.dtype, rounding=rounding)
    like = replace(fake_quantize(dtype, code, rounding), inputs=2)
    if not for_scale_too:
        return replace(like, name="AffineFakeQuantizeGradient", reference=lambda *a: both(*a)[:1])
    name = "AffineScaleGradient"
    return replace(like, name=name, reference=both, reports=(float32,), accumulator_bytes=8)


@cache
def with_zero_points_in(dtype: DType, scheme: Scheme) -> Scheme:
    """The same affine scheme, reading its zero points from an array of that type."""
    return scheme if dtype == scheme.parameters[1] else replace(scheme, parameters=(float32, dtype))


@cache
def dynamic(input: DType, code: Code, symmetric: bool, *, takes_range: bool) -> Scheme:
    """Reports a scale and a zero point. Unless it takes its slice's range, it finds it."""
    arguments = (code.dtype, code.zero_point_dtype, "AbsMax" if symmetric else "MinMaxWithZero")
    formula = partial(reference.dynamic, dtype=code.dtype, symmetric=symmetric)
    types = (input, code.storage, RANGE if takes_range else (), (float32, code.zero_point_dtype))
    return Scheme("affine", "DynamicQuantize", arguments, formula, *types, finds_range=True)


@cache
def normalize(input: DType, result: DType, rounding: str) -> Scheme:
    """Takes a factor, a divisor, a mean, a deviation, a scale and a zero point."""
    then = quantize(float32, CODES[result], rounding) if result in CODES else None
    formula = partial(normalize_reference.normalize, then.reference if then else None)
    output, parameters = then.output if then else result, (*(float32,) * 5, qint32)
    arguments = (then or "Unquantized",)
    return Scheme("normalize", "Normalize", arguments, formula, input, output, parameters)


@cache
def rescale_and_normalize(result: DType, rounding: str) -> Scheme:
    """For bytes. Takes a factor, an offset, a mean, two deviations, a scale and a zero point."""
    plain = normalize(quint8, result, rounding)
    formula = partial(normalize_reference.rescale_and_normalize, *plain.reference.args)  # type: ignore[attr-defined]
    parameters = np.dtype(np.float64), *plain.parameters
    return replace(plain, name="RescaleAndNormalize", reference=formula, parameters=parameters)


@cache
def from_range(code: DType, source: str, *, gives_scale: bool) -> Scheme:
    """Maps the two bounds to the scale, or else to the zero point."""
    both = partial(reference.from_range, dtype=code, source=source)
    return Scheme(
        "from_range",
        "FromRange",
        (code, _SOURCES[source], gives_scale),
        lambda low, high: (both(low, high)[0 if gives_scale else 1],),
        float32,
        float32 if gives_scale else CODES[code].zero_point_dtype,
        inputs=2,
    )
