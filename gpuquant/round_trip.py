"""tf.quantization's quantize_and_dequantize, and its gradient."""

from functools import cache, partial
from typing import Any, NamedTuple

from gpuquant.arrays import Array
from gpuquant.call import Call
from gpuquant.dtypes import FLOATS, DType, arithmetic_type, float64, qint32
from gpuquant.gradients import gradient_call, is_tracked, track
from gpuquant.parameters import Needs, check_choice, check_count, check_flag, take_range
from gpuquant.ranges import min_max_scheme
from gpuquant.reference import arithmetic
from gpuquant.reference import quantize_and_dequantize as reference
from gpuquant.scheme import Scheme

_WITH_FLOAT64 = (*FLOATS, float64)
_NAMES = ("input_min", "input_max")
_ROUND_MODES = {
    "HALF_TO_EVEN": ("Ties::kEven", arithmetic.round_even),
    "HALF_UP": ("Ties::kUp", arithmetic.round_up),
}


class QuantizeAndDequantizeV4Grad(NamedTuple):
    input_backprop: Array
    input_min_backprop: Array
    input_max_backprop: Array


def quantize_and_dequantize(
    input: Any,
    input_min: Any,
    input_max: Any,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
    *,
    out: Array = None,
) -> Array:
    """Rounds to the values that symmetric `num_bits` codes can hold, and keeps the input's type.

    Unless `range_given`, the bounds are ignored and the range is that of the finite values, in
    all or in each slice along `axis`. The gradient passes unchanged. `name` is ignored.
    """
    options = (signed_input, num_bits, range_given, round_mode, narrow_range, axis)
    if is_tracked(input, None, None):
        forward = partial(_round_trip, *options, None)
        return track(forward, _straight_through, out, input, input_min, input_max)
    return _round_trip(*options, out, input, input_min, input_max)


def quantize_and_dequantize_v2(
    input: Any,
    input_min: Any,
    input_max: Any,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
    *,
    out: Array = None,
) -> Array:
    """quantize_and_dequantize, with a gradient that is zero outside [input_min, input_max].

    Unless `range_given`, nothing is clamped, and the gradient passes unchanged.
    """
    options = (signed_input, num_bits, range_given, round_mode, narrow_range, axis)
    if is_tracked(input, input_min, input_max):
        forward = partial(_round_trip, *options, None)
        backward: Any = partial(gradient, axis=axis) if range_given else _straight_through
        return track(forward, backward, out, input, input_min, input_max)
    return _round_trip(*options, out, input, input_min, input_max)


def gradient(
    gradients: Any, input: Any, input_min: Any, input_max: Any, axis: int | None, out: Array = None
) -> QuantizeAndDequantizeV4Grad:
    call, upstream = gradient_call("input", input, gradients, _accepted(input), axis)
    scheme = _gradient_scheme(call.dtype)
    bounds = take_range(call, _NAMES, input_min, input_max, Needs.NOTHING, scheme.parameters[0])
    return QuantizeAndDequantizeV4Grad._make(
        call.export(call.run(scheme, bounds, out, upstream), out)
    )


def _straight_through(upstream: Any, *operands: Any) -> tuple[Any]:
    return (upstream,)


def _round_trip(
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    round_mode: str,
    narrow_range: bool,
    axis: int | None,
    out: Array,
    input: Any,
    low: Any,
    high: Any,
) -> Array:
    call = Call("input", input, _accepted(input), axis)
    scheme = _scheme(call.dtype, round_mode)
    is_signed = check_flag("signed_input", signed_input)
    bits = check_count("num_bits", num_bits, 1, 61 if is_signed else 62)
    narrow, is_given = (
        check_flag("narrow_range", narrow_range),
        check_flag("range_given", range_given),
    )
    if is_given:
        low, high = take_range(call, _NAMES, low, high, Needs.ORDER, scheme.parameters[0])
    else:
        low, high = call.run(min_max_scheme(call.dtype, True))
    return call.export(call.run(scheme, (low, high, bits, is_signed, narrow, is_given), out), out)[
        0
    ]


def _accepted(input: Any) -> tuple[DType, ...]:
    """Python's own floats become float32, as they do in TensorFlow."""
    return _WITH_FLOAT64 if hasattr(input, "dtype") else FLOATS


@cache
def _scheme(dtype: DType, round_mode: str) -> Scheme:
    check_choice("round_mode", round_mode, _ROUND_MODES)
    ties, rounding = _ROUND_MODES[round_mode]
    real = arithmetic_type(dtype)
    return Scheme(
        "quantize_and_dequantize",
        "QuantizeAndDequantize",
        (real, ties),
        partial(reference.quantize_and_dequantize, rounding=rounding),
        dtype,
        dtype,
        parameters=(real, real, *(qint32,) * 4),
    )


@cache
def _gradient_scheme(dtype: DType) -> Scheme:
    real = arithmetic_type(dtype)
    return Scheme(
        "quantize_and_dequantize",
        "QuantizeAndDequantizeGradient",
        (real,),
        reference.gradient,
        dtype,
        dtype,
        parameters=(real, real),
        reports=(real, real),
        inputs=2,
    )
