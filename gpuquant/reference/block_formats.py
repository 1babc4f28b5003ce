"""Block formats: kernels/schemes/block_formats.cuh."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from gpuquant.core.dtypes import DType, float16, float32
from gpuquant.core.geometry import ceil_div
from gpuquant.reference import affine
from gpuquant.reference.arithmetic import Values, add, divide, flush, multiply, subtract
from gpuquant.reference.min_max import min_max

NF4_LEVELS = np.array(
    [
        *(-1, -0.6961928010, -0.5250730515, -0.3949174881, -0.2844413817, -0.1847734302),
        *(-0.0910500363, 0, 0.0795802996, 0.1609302014, 0.2461123019, 0.3379152417),
        *(0.4407098293, 0.5626170039, 0.7229568362, 1),
    ],
    float32,
)
_E2M1, _E4M3 = np.dtype(ml_dtypes.float4_e2m1fn), np.dtype(ml_dtypes.float8_e4m3fn)
_STEPS = {
    "int8": 127.5,
    "int4": 7.5,
    "nf4": 1,
    "e2m1": 6,
    "float8_e4m3fn": 448,
    "float8_e5m2": 57344,
}
_MANTISSA_BITS = {"e2m1": 1, "float8_e4m3fn": 3, "float8_e5m2": 2}
_LARGEST = np.float32(2.0**126)


class _Choice(NamedTuple):
    codes: Values
    restored: Values
    stored: Values
    zero_point: Values


def quantize(
    x: Values,
    *parameters: Values,
    code: str,
    rule: str,
    scale_type: DType,
    searches: bool,
    restores: bool,
) -> tuple[Values, ...]:
    """The parameters are a range, or else the global scale and a search's units and margin."""
    low, high = parameters if len(parameters) == 2 else min_max(x, finite_only=True)
    whole, units, margin = (1, 1, 1) if len(parameters) == 2 else parameters
    below, above = np.maximum(-low, 0), np.maximum(high, 0)
    unit = divide(units, np.maximum(below, above).clip(2.0**-100))
    choices, errors = [], []
    for candidate in range((2 if scale_type.name == "float8_e8m0fnu" else 8) if searches else 1):
        bounds = np.minimum(below, _LARGEST), np.minimum(above, _LARGEST)
        choices.append(choice := _choose(x, *bounds, whole, candidate, code, rule, scale_type))
        error = multiply(subtract(choice.restored, x), unit)
        squares = np.where((square := multiply(error, error)) < 2.0**31, square, 0).astype(int)
        errors.append(squares.sum(axis=(0, 2))[:, None] + (margin if candidate else 0))
    best = np.argmin(errors, axis=0)
    codes, restored, stored, zero_point = (
        np.choose(best, field) for field in zip(*choices, strict=True)
    )
    if restores:
        return (np.where(np.isnan(x), x, restored),)
    return (codes, stored, zero_point)[: 3 if code == "uint4" else 2]


def dequantize(
    codes: Values,
    stored: Values,
    zero_point: Values,
    whole: Values,
    *,
    code: str,
    scale_type: DType,
) -> tuple[Values]:
    scale = multiply(whole, _scale_of(stored, scale_type))
    if code not in ("e2m1", "nf4"):
        return affine.dequantize(codes, scale, zero_point, dtype=np.dtype(code))
    return (multiply(_decode(codes, code), np.where(np.isfinite(scale), scale, np.nan)),)


def within_float16(restore: Callable[..., tuple[Values]], *arguments: Values) -> tuple[Values]:
    return (restore(*arguments)[0].clip(-65504, 65504),)


def global_scale(x: Values) -> tuple[Values]:
    low, high = min_max(x, finite_only=True)
    return (np.maximum(divide(np.maximum(-low, high).clip(0, _LARGEST), 448 * 6), 2.0**-120),)


def swizzled_shape(rows: int, blocks: int) -> tuple[int, int]:
    return ceil_div(rows, 128) * 128, ceil_div(blocks, 4) * 4


def swizzled_places(rows: int, blocks: int) -> Values:
    """Where each block's scale lies, among tiles of 128 rows and 4 blocks."""
    down, across = ceil_div(rows, 128), ceil_div(blocks, 4)
    places = np.arange(down * across * 512).reshape(down, across, 32, 4, 4).transpose(0, 3, 2, 1, 4)
    return places.reshape(swizzled_shape(rows, blocks))[:rows, :blocks].ravel()


def _choose(
    x: Values,
    below: Values,
    above: Values,
    whole: Any,
    candidate: int,
    code: str,
    rule: str,
    scale_type: DType,
) -> _Choice:
    peak, zero_point = np.maximum(below, above), np.zeros(below.shape, float32)
    share: Any = {0: 1, 1: 1.035}.get(candidate, np.float32(1.03) - np.float32(0.03) * candidate)
    if scale_type.name == "float8_e8m0fnu":
        exponent = np.maximum(_exponent(peak, code, rule), 1) + candidate
        stored, scale = np.where(peak == 0, 0, exponent), _scale_of(exponent, scale_type)
        steps = divide(x, scale)
    elif scale_type == _E4M3:
        standard = divide(divide(peak, 6), whole).clip(2.0**-6, 448).astype(_E4M3).view(np.uint8)
        stored = (standard.astype(int) + (-1 if candidate == 7 else candidate)).clip(0x08, 0x7E)
        own = _scale_of(stored, _E4M3)
        scale, steps = multiply(whole, own), multiply(x, divide(divide(1, whole), own))
    else:
        if code == "uint4":
            below = multiply(below, share)
            peak = add(below, multiply(above, share))
            exact = divide(peak, 15)
        else:
            exact = divide(multiply(peak, share), _STEPS[code])
        if rule == "rceil":
            fraction, exponent = np.frexp(exact)
            exact = np.ldexp(np.sign(exact), exponent - (fraction == 0.5))
            exact = exact.clip(max=2.0**15) if scale_type == float16 else exact
        limits = (2.0**-24, 65504) if scale_type == float16 else (2.0**-126, _LARGEST)
        rounded = np.where(peak == 0, float(ml_dtypes.finfo(scale_type).eps), exact.clip(*limits))
        stored = rounded.astype(scale_type).view(f"u{scale_type.itemsize}")
        scale = _scale_of(stored, scale_type)
        steps = multiply(x, divide(1, scale)) if code == "nf4" else divide(x, scale)
    if code == "uint4":
        signed = np.rint(np.minimum(subtract(divide(below, scale), 8), 7))
        codes = (
            np.rint(add(np.where(np.isnan(steps), 0, steps), signed)).clip(-8, 7).astype(int) + 8
        )
        zero_point = signed + 8
    else:
        codes = _encode(steps, code)
    restored = multiply(subtract(_decode(codes, code), zero_point), scale)
    return _Choice(codes, restored, stored, zero_point.astype(int))


def _exponent(peak: Values, code: str, rule: str) -> Any:
    """With the bias of 127, or 0 or less for a scale that would be subnormal."""
    if rule == "rceil":
        fraction, exponent = np.frexp(quotient := divide(peak, _STEPS[code]))
        return np.where(quotient == 0, 0, exponent + 127 - (fraction == 0.5))
    fraction, exponent = np.frexp(peak)
    rounds_up = (rule == "even") & (fraction >= 1 - 2.0 ** -(_MANTISSA_BITS[code] + 2))
    return np.where(peak == 0, 0, exponent + rounds_up + 127 - np.frexp(_STEPS[code])[1])


def _scale_of(stored: Values, scale_type: DType) -> Values:
    return flush(stored.astype(f"u{scale_type.itemsize}").view(scale_type).astype(float32))


def _encode(steps: Values, code: str) -> Values:
    numbers = np.where(np.isnan(steps), 0, steps)
    if code == "nf4":
        return np.searchsorted((NF4_LEVELS[1:] + NF4_LEVELS[:-1]) / 2, numbers)
    if code == "e2m1":
        return numbers.clip(-6, 6).astype(_E2M1).view(np.uint8)
    one, zero = np.ones(1, float32), np.zeros(1, int)
    return affine.quantize(steps, one, zero, dtype=np.dtype(code), rounding="divide_even")[0]


def _decode(codes: Values, code: str) -> Values:
    if code == "nf4":
        return NF4_LEVELS.take(codes)
    if "int" in code:
        return codes.astype(float32)
    return codes.astype(np.uint8).view(_E2M1 if code == "e2m1" else code).astype(float32)
