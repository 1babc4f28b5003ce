"""TensorFlow's operations from wide codes to 8-bit ones."""

import math
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpuquant.calibrate.min_max import extremes, range_pass
from gpuquant.core import dtypes
from gpuquant.core.dtypes import qint8, qint16, qint32, quint8, quint16
from gpuquant.core.geometry import Slicing
from gpuquant.core.operands import are_readable, code_type
from gpuquant.core.plan import HostCall, Plan, plan_of, sweep
from gpuquant.core.ranges import Needs, take_range
from gpuquant.core.scheme import Scheme
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes import is_faulty
from gpuquant.schemes import requantize as schemes

_WIDE_CODES = (qint32, qint16, quint16)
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
    """Find the part of a range that codes occupy, extended down to zero.

    Parameters
    ----------
    input : array
        qint32, qint16 or quint16 codes.
    input_min, input_max : numbers or arrays of one value
        The values of the lowest and the highest code of that type.
    name : str, optional
        Ignored.

    Returns
    -------
    output_min, output_max : float32 arrays
        (0, 0) for an empty input.

    Raises
    ------
    TypeError
        If the codes have another type.
    ValueError
        If a range on the host is not finite.

    Examples
    --------
    >>> tuple(gq.requantization_range(np.int32([-(2**30), 2**29]), -1, 1))
    (array(-0.5, dtype=float32), array(0.25, dtype=float32))
    """
    return _requantization_range.run((input, input_min, input_max), ())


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
    """Move wide codes to 8-bit codes in a requested range.

    Parameters
    ----------
    input : array
        qint32, qint16 or quint16 codes.
    input_min, input_max : numbers or arrays of one value
        Their range.
    requested_output_min, requested_output_max : numbers or arrays of one value
        The new range, which must start at or below zero.
    out_type : dtype
        qint8 or quint8.
    name : str, optional
        Ignored.
    out : array, optional
        Takes the codes.

    Returns
    -------
    output : array of `out_type`
    output_min, output_max : float32 arrays
        The requested range.

    Raises
    ------
    TypeError
        For codes of another type.
    ValueError
        If a range on the host is not finite, or the new one is inverted, starts above zero, or is
        some 2^38 times narrower than the old.

    Examples
    --------
    >>> gq.requantize(np.int32([0, 2**30]), -1, 1, 0, 0.5, gq.quint8).output
    array([  0, 255], dtype=uint8)
    """
    operands = (input, input_min, input_max, requested_output_min, requested_output_max)
    return _requantize.run(operands, (out_type,), out)


def quantize_down_and_shrink_range(
    input: Any,
    input_min: Any,
    input_max: Any,
    out_type: Any,
    name: str | None = None,
    *,
    out: Array = None,
) -> QuantizeDownAndShrinkRange:
    """Move wide codes to 8-bit codes over the range that they occupy.

    That range is found on the input's device, and never visits the host.

    Parameters
    ----------
    input : array
        qint32, qint16 or quint16 codes.
    input_min, input_max : numbers or arrays of one value
        Their range.
    out_type : dtype
        quint8, or qint8 for the same codes minus 128.
    name : str, optional
        Ignored.
    out : array, optional
        Takes the codes.

    Returns
    -------
    output : array of `out_type`
    output_min, output_max : float32 arrays
        What `requantization_range` gives.

    Raises
    ------
    TypeError
        For codes of another type.
    ValueError
        On the host, if the range is not finite, or the occupied part is some 2^38 times narrower.

    Examples
    --------
    >>> codes, low, high = gq.quantize_down_and_shrink_range(np.int32([0, 2**30]), -1, 1, gq.quint8)
    >>> codes, float(high)
    (array([  0, 255], dtype=uint8), 0.5)
    """
    return _shrink.run((input, input_min, input_max), (out_type,), out)


@operation(RequantizationRange)
def _requantization_range(
    input: Spec, input_min: Spec, input_max: Spec, sample: Spec | None = None
) -> Plan:
    code, slicing = code_type(input, _WIDE_CODES), Slicing(input.shape)
    bounds, checks = take_range(input_min, input_max, (), Needs.FINITE_WIDTH)
    step = range_pass(schemes.used_range(code), slicing, input, sample, bounds)
    return plan_of(step, slicing, *checks, summary=extremes(code, finite_only=False))


@operation(Requantize, has_quantized_results=True)
def _requantize(
    input: Spec,
    input_min: Spec,
    input_max: Spec,
    requested_output_min: Spec,
    requested_output_max: Spec,
    *,
    out_type: Any,
) -> Plan:
    code, slicing = code_type(input, _WIDE_CODES), Slicing(input.shape)
    is_unsigned = dtypes.resolve("out_type", out_type, (quint8, qint8)) is quint8
    bounds, checks = take_range(input_min, input_max, (), Needs.FINITE_WIDTH)
    wanted, more = take_range(requested_output_min, requested_output_max, (), Needs.ORDER_AND_WIDTH)
    if are_readable(wanted[:1]):
        more.append(HostCall(_check_start, wanted[:1]))
    scheme = schemes.fixed_point(code, quint8) if is_unsigned else schemes.through_float(code)
    if is_unsigned and are_readable((*bounds, *wanted)):
        more.append(HostCall(partial(_check_fixed_point, scheme), (*bounds, *wanted)))
    step = sweep(scheme, slicing, (input,), (*bounds, *wanted, *[1.0] * is_unsigned))
    return plan_of(step, slicing, *checks, *more)


def _check_start(low: float) -> None:
    if low > 0:
        raise ValueError(f"requested_output_min is {low}; expected 0 or less")


def _check_fixed_point(
    scheme: Scheme, input_low: float, input_high: float, low: float, high: float
) -> None:
    # The comparison spares ordinary ranges the exact test.
    is_ordinary = abs(input_low) + abs(input_high) + abs(low) + 1e-20 < (high - low) * 2**20
    if not is_ordinary and is_faulty(scheme, input_low, input_high, low, high, 1):
        raise ValueError(f"the requested output range [{low}, {high}] is {_TOO_NARROW}")


@operation(QuantizeDownAndShrinkRange, has_quantized_results=True)
def _shrink(
    input: Spec, input_min: Spec, input_max: Spec, sample: Spec | None = None, *, out_type: Any
) -> Plan:
    first = _requantization_range.planner(input, input_min, input_max, sample)
    found: Any = first.steps[-1]
    output, slicing = dtypes.resolve("out_type", out_type, (quint8, qint8)), Slicing(input.shape)
    scheme = schemes.fixed_point(found.scheme.input, output)
    step = sweep(scheme, slicing, (input,), (*found.parameters, *first.reports, 0.0))
    plan = plan_of(step, slicing, *first.steps, summary=first.summary)
    if input.library.device is not None:
        return plan
    return plan._replace(steps=(*plan.steps, HostCall(_check_shrunk, plan.reports[:1])))


def _check_shrunk(low: NDArray[Any]) -> None:
    if math.isnan(low):
        raise ValueError(f"the range that input occupies is {_TOO_NARROW}")
