"""TensorFlow's operations from wide codes to 8-bit ones."""

import math
from functools import cache, partial
from typing import Any, NamedTuple

from gpuquant import dtypes
from gpuquant.arrays import Array
from gpuquant.backends.protocol import Parameter
from gpuquant.call import Call
from gpuquant.dtypes import DType, float32, qint8, qint16, qint32, quint8, quint16
from gpuquant.lazy import is_lazy, on_dask
from gpuquant.parameters import Needs, is_faulty, take_range
from gpuquant.reference import requantize as reference
from gpuquant.scheme import Scheme

_WIDE_CODES = (qint32, qint16, quint16)
_INPUT_NAMES = ("input_min", "input_max")
_REQUESTED_NAMES = ("requested_output_min", "requested_output_max")
_RANGE = (float32, float32)
_TOO_NARROW = "too narrow beside the input range for TensorFlow's 64-bit fixed point"


class RequantizationRange(NamedTuple):
    output_min: Array
    output_max: Array


class Requantize(NamedTuple):
    output: Array
    output_min: Array
    output_max: Array


class QuantizeDownAndShrinkRange(NamedTuple):
    output: Array
    output_min: Array
    output_max: Array


def requantization_range(
    input: Any, input_min: Any, input_max: Any, name: str | None = None
) -> RequantizationRange:
    """The part of the input range that the codes occupy, extended down to zero.

    Takes qint32, qint16 or quint16 codes. An empty input gives (0, 0).
    """
    call = Call("input", input, _WIDE_CODES)
    input_range = take_range(call, _INPUT_NAMES, input_min, input_max, Needs.FINITE_WIDTH)
    return RequantizationRange._make(call.export(call.run(_range_scheme(call.dtype), input_range)))


def requantize(
    input: Any,
    input_min: Any,
    input_max: Any,
    requested_output_min: Any,
    requested_output_max: Any,
    out_type: Any,
    name: str | None = None,
    *,
    out: Array = None,
) -> Requantize:
    """Moves qint32, qint16 or quint16 codes to qint8 or quint8 codes in the requested range.

    That range must start at or below zero, and is returned unchanged.
    """
    call = Call("input", input, _WIDE_CODES)
    scheme = _requantize_scheme(call.dtype, out_type)
    input_range = take_range(call, _INPUT_NAMES, input_min, input_max, Needs.FINITE_WIDTH)
    low, high = take_range(
        call, _REQUESTED_NAMES, requested_output_min, requested_output_max, Needs.ORDER_AND_WIDTH
    )
    if type(low) is float and low > 0:
        raise ValueError(f"requested_output_min is {low}; expected 0 or less")
    parameters: tuple[Parameter, ...] = (*input_range, low, high)
    if scheme.output is quint8:
        if _may_overflow(*parameters) and is_faulty(call, scheme, (*parameters, 1.0)):
            raise ValueError(f"the requested output range [{low}, {high}] is {_TOO_NARROW}")
        parameters += (1.0,)
    return Requantize._make(call.export(call.run(scheme, parameters, out), out))


def quantize_down_and_shrink_range(
    input: Any,
    input_min: Any,
    input_max: Any,
    out_type: Any,
    name: str | None = None,
    *,
    out: Array = None,
) -> QuantizeDownAndShrinkRange:
    """Requantizes qint32, qint16 or quint16 codes to 8 bits over the range that they occupy.

    A qint8 code is the quint8 code minus 128. The range never visits the host.
    """
    if is_lazy(input):
        lazy = on_dask(out).shrink(input, input_min, input_max, out_type)
        return QuantizeDownAndShrinkRange._make(lazy)
    call = Call("input", input, _WIDE_CODES)
    scheme = _fixed_point_scheme(call.dtype, out_type)
    input_range = take_range(call, _INPUT_NAMES, input_min, input_max, Needs.FINITE_WIDTH)
    used = call.run(_range_scheme(call.dtype), input_range)
    results = call.export(call.run(scheme, (*input_range, *used, 0.0), out), out)
    if call.home.device is None and math.isnan(results[1]):
        raise ValueError(f"the range that input occupies is {_TOO_NARROW}")
    return QuantizeDownAndShrinkRange._make(results)


def shrink_to(
    out_type: DType, input: Any, input_min: Any, input_max: Any, low: Any, high: Any
) -> Array:
    """The codes of a shrink whose range was found over more data than this input."""
    call = Call("input", input, _WIDE_CODES)
    input_range = take_range(call, _INPUT_NAMES, input_min, input_max, Needs.FINITE_WIDTH)
    used = take_range(call, ("output_min", "output_max"), low, high, Needs.NOTHING)
    return call.export(
        call.run(_fixed_point_scheme(call.dtype, out_type), (*input_range, *used, 0.0))
    )[0]


def _may_overflow(input_low: Any, input_high: Any, low: Any, high: Any) -> bool:
    """A quick screen for host ranges, which spares ordinary ones the exact test."""
    if not type(input_low) is type(input_high) is type(low) is type(high) is float:
        return False
    return not abs(input_low) + abs(input_high) + abs(low) + 1e-20 < (high - low) * 2**20


@cache
def _range_scheme(code: DType) -> Scheme:
    return Scheme(
        "requantize",
        "RequantizationRange",
        (code,),
        reference.requantization_range,
        code,
        output=None,
        parameters=_RANGE,
        reports=_RANGE,
        tally_size=8,
    )


@cache
def _fixed_point_scheme(code: DType, out_type: Any) -> Scheme:
    output = dtypes.resolve("out_type", out_type, (quint8, qint8))
    return Scheme(
        "requantize",
        "RequantizeFixedPoint",
        (code, output),
        partial(reference.fixed_point, dtype=output),
        code,
        output,
        parameters=(*_RANGE, *_RANGE, qint32),
        reports=_RANGE,
    )


@cache
def _requantize_scheme(code: DType, out_type: Any) -> Scheme:
    if dtypes.resolve("out_type", out_type, (quint8, qint8)) is quint8:
        return _fixed_point_scheme(code, quint8)
    return Scheme(
        "requantize",
        "RequantizeThroughFloat",
        (code,),
        reference.through_float,
        code,
        qint8,
        parameters=(*_RANGE, *_RANGE),
        reports=_RANGE,
    )
