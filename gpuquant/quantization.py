"""tf.quantization's quantize and dequantize."""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpuquant import dtypes
from gpuquant.arrays import Array
from gpuquant.call import Call
from gpuquant.dtypes import FLOATS, QUANTIZED, DType, float32, qint32
from gpuquant.lazy import is_lazy, on_dask
from gpuquant.parameters import Needs, check_choice, check_flag, check_number, is_faulty, take_range
from gpuquant.reference import arithmetic
from gpuquant.reference import dequantize as dequantize_reference
from gpuquant.reference import quantize as quantize_reference
from gpuquant.scheme import Scheme

MODES = {"MIN_COMBINED": "MinCombined", "MIN_FIRST": "MinFirst", "SCALED": "Scaled"}
_ROUND_MODES = {
    "HALF_AWAY_FROM_ZERO": ("Ties::kAway", arithmetic.round_away),
    "HALF_TO_EVEN": ("Ties::kEven", arithmetic.round_even),
}
_QUANTIZE_NEEDS = dict.fromkeys(MODES, Needs.ORDER_AND_WIDTH) | {"SCALED": Needs.ORDER}
_RANGE_NAMES = ("min_range", "max_range")


class QuantizeV2(NamedTuple):
    output: Array
    output_min: Array
    output_max: Array


def quantize(
    input: Any,
    min_range: Any,
    max_range: Any,
    T: Any,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
    ensure_minimum_range: float = 0.01,
    *,
    out: Array = None,
) -> QuantizeV2:
    """Quantizes floats to codes of type `T`, as tf.quantization.quantize does.

    The range is first stretched to hold zero and to be `ensure_minimum_range` wide, relative to
    max(1, |min_range|, |max_range|). Pass the returned range, not the requested one, to dequantize.
    With an `axis`, each bound has one value for each slice. Codes saturate, and NaN becomes 0.
    `round_mode` and `narrow_range` concern SCALED alone. `name` is ignored.
    """
    if is_lazy(input):
        named = {"T": T, "mode": mode, "round_mode": round_mode, "narrow_range": narrow_range}
        named["ensure_minimum_range"] = ensure_minimum_range
        return QuantizeV2._make(on_dask(out).quantize(input, min_range, max_range, axis, **named))
    call = Call("input", input, FLOATS, axis)
    scheme = quantize_scheme(call.dtype, T, mode, round_mode)
    options = quantize_options(mode, narrow_range, ensure_minimum_range)
    parameters = (
        take_range(call, _RANGE_NAMES, min_range, max_range, _QUANTIZE_NEEDS[mode]) + options
    )
    if options[0] > 1 and is_faulty(call, scheme, parameters):
        raise ValueError(
            f"ensure_minimum_range is {ensure_minimum_range}; expected it to keep the range finite"
        )
    return QuantizeV2._make(call.export(call.run(scheme, parameters, out), out))


def dequantize(
    input: Any,
    min_range: Any,
    max_range: Any,
    mode: str = "MIN_COMBINED",
    name: str | None = None,
    axis: int | None = None,
    narrow_range: bool = False,
    dtype: Any = float32,
    *,
    out: Array = None,
) -> Array:
    """Turns codes back into floats, as tf.quantization.dequantize does.

    The input's integer dtype names its quantized type. The range is used as given. A float16 or
    bfloat16 `dtype` gets the float32 result, rounded to nearest even. `name` is ignored.
    """
    if is_lazy(input):
        named = {"mode": mode, "narrow_range": narrow_range, "dtype": dtype}
        return on_dask(out).dequantize(input, min_range, max_range, axis, **named)
    call = Call("input", input, QUANTIZED, axis)
    scheme = _dequantize_scheme(call.dtype, dtype, mode)
    narrow = check_flag("narrow_range", narrow_range)
    if mode == "SCALED":
        low, high = take_range(call, _RANGE_NAMES, min_range, max_range, Needs.NOTHING)
        parameters: tuple[Any, ...] = (low, high, narrow)
    else:
        parameters = take_range(call, _RANGE_NAMES, min_range, max_range, Needs.FINITE_WIDTH)
    return call.export(call.run(scheme, parameters, out), out)[0]


def least_width(code: DType) -> float:
    """The `ensure_minimum_range` that keeps a step at 2^-125 or more, and affects nothing else.

    In a narrower range the step would be subnormal, and so count as zero.
    """
    return np.iinfo(code).max * 2.0**-124


def quantize_options(
    mode: str, narrow_range: bool, ensure_minimum_range: float
) -> tuple[float, ...]:
    """The parameters of quantize_scheme that follow the range."""
    narrow = check_flag("narrow_range", narrow_range)
    minimum_width = check_number("ensure_minimum_range", ensure_minimum_range)
    return (minimum_width, narrow) if mode == "SCALED" else (minimum_width,)


@cache
def quantize_scheme(input: DType, code_type: Any, mode: str, round_mode: str) -> Scheme:
    code = dtypes.resolve("T", code_type, QUANTIZED)
    check_choice("mode", mode, MODES)
    check_choice("round_mode", round_mode, _ROUND_MODES)
    reference = partial(getattr(quantize_reference, mode.lower()), dtype=code)
    template_arguments: tuple[DType | str, ...] = (code,)
    parameters: tuple[DType, ...] = (float32,) * 3
    if mode == "SCALED":
        ties, rounding = _ROUND_MODES[round_mode]
        reference = partial(reference, rounding=rounding)
        template_arguments += (ties,)
        parameters += (qint32,)
    elif round_mode == "HALF_TO_EVEN":
        raise ValueError(f"round_mode is 'HALF_TO_EVEN' in mode {mode}; only SCALED accepts it")
    name = f"Quantize{MODES[mode]}"
    reports = (float32, float32)
    return Scheme("quantize", name, template_arguments, reference, input, code, parameters, reports)


@cache
def _dequantize_scheme(code: DType, output_type: Any, mode: str) -> Scheme:
    output = dtypes.resolve("dtype", output_type, FLOATS)
    check_choice("mode", mode, MODES)
    reference = getattr(dequantize_reference, mode.lower())
    parameters = (float32, float32, qint32) if mode == "SCALED" else (float32, float32)
    name = f"Dequantize{MODES[mode]}"
    return Scheme("dequantize", name, (code,), reference, code, output, parameters)
