"""tf.quantization's quantize and dequantize."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuquant.core import dtypes
from gpuquant.core.dtypes import FLOATS, QUANTIZED, DType, float32
from gpuquant.core.operands import are_readable, code_type, slice_along, value_type
from gpuquant.core.options import check_choice, check_flag, check_number
from gpuquant.core.plan import HostCall, Plan, plan_of, sweep
from gpuquant.core.ranges import Needs, take_range
from gpuquant.core.scheme import Scheme
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes import is_faulty
from gpuquant.schemes import quantize as schemes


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
    """Quantize real values to integer codes, as tf.quantization.quantize does.

    Parameters
    ----------
    input : array
        Real values. Those outside the range saturate, and NaN becomes code 0.
    min_range, max_range : number or array
        The range, with one value for each slice if there is an `axis`. It is stretched to hold 0.
    T : dtype
        qint8, quint8, qint16, quint16 or qint32.
    mode : {"MIN_COMBINED", "MIN_FIRST", "SCALED"}
        The first two spread the codes over the range. SCALED is symmetric around zero.
    round_mode : {"HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"}
        Only SCALED accepts the second.
    name : str, optional
        Ignored.
    narrow_range : bool
        In SCALED, leave out the lowest code.
    axis : int, optional
        Give each index of this axis a range of its own.
    ensure_minimum_range : float
        The least width of the range, relative to max(1, |min_range|, |max_range|).
    out : array, optional
        Takes the codes.

    Returns
    -------
    output : array of T
    output_min, output_max : float32 arrays
        The range that was used. Pass this one to `dequantize`, not the requested one.

    Raises
    ------
    ValueError
        For a range on the host that is inverted or not finite, a wrong shape, or a bad option.
    TypeError
        For an argument of the wrong type.

    Examples
    --------
    >>> gq.quantize([-1, 0.25, 2], -1, 2, gq.quint8).output
    array([  0, 106, 255], dtype=uint8)
    """
    options = (T, mode, round_mode, narrow_range, axis, ensure_minimum_range)
    return _quantize.run((input, min_range, max_range), options, out)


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
    """Turn codes back into real values, as tf.quantization.dequantize does.

    Parameters
    ----------
    input : array
        Codes. Their integer dtype names their quantized type.
    min_range, max_range : number or array
        The range that `quantize` returned. It is used as given.
    mode, axis, narrow_range
        As they were given to `quantize`.
    name : str, optional
        Ignored.
    dtype : dtype
        float32, or float16 or bfloat16 for the float32 result rounded to nearest even.
    out : array, optional
        Takes the result.

    Returns
    -------
    array of `dtype`

    Raises
    ------
    ValueError
        For a range on the host that is not finite, a wrong shape, or a bad option.
    TypeError
        If `input` does not hold codes of a quantized type.

    Examples
    --------
    >>> gq.dequantize(np.uint8([0, 85, 255]), -1, 2)
    array([-1.,  0.,  2.], dtype=float32)
    """
    return _dequantize.run((input, min_range, max_range), (mode, axis, narrow_range, dtype), out)


def least_width(code: DType) -> float:
    """The `ensure_minimum_range` that keeps a step at 2^-125 or more, and affects nothing else.

    In a narrower range the step would be subnormal, and so count as zero.
    """
    return np.iinfo(code).max * 2.0**-124


def quantize_scheme(
    input: DType, T: Any, mode: str, round_mode: str, narrow_range: Any, minimum_width: Any
) -> tuple[Scheme, list[float]]:
    """The scheme, and its parameters that follow the range."""
    code = dtypes.resolve("T", T, QUANTIZED)
    check_choice("mode", mode, schemes.MODES)
    check_choice("round_mode", round_mode, ("HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"))
    if round_mode == "HALF_TO_EVEN" and mode != "SCALED":
        raise ValueError(f"round_mode is 'HALF_TO_EVEN' in mode {mode}; only SCALED accepts it")
    narrow = check_flag("narrow_range", narrow_range)
    width = check_number("ensure_minimum_range", minimum_width)
    scheme = schemes.quantize(input, code, mode, round_mode)
    return scheme, [width, narrow] if mode == "SCALED" else [width]


@operation(QuantizeV2, has_quantized_results=True)
def _quantize(
    input: Spec,
    min_range: Spec,
    max_range: Spec,
    *,
    T: Any,
    mode: str,
    round_mode: str,
    narrow_range: Any,
    axis: Any,
    minimum_width: Any,
) -> Plan:
    dtype, slicing = value_type(input), slice_along(input, axis)
    scheme, options = quantize_scheme(dtype, T, mode, round_mode, narrow_range, minimum_width)
    needs = Needs.ORDER if mode == "SCALED" else Needs.ORDER_AND_WIDTH
    bounds, checks = take_range(min_range, max_range, slicing.slices, needs)
    parameters = (*bounds, *options)
    if options[0] > 1 and are_readable(bounds):
        checks.append(HostCall(partial(_check_stretched_range, scheme), parameters))
    return plan_of(sweep(scheme, slicing, (input,), parameters), slicing, *checks)


def _check_stretched_range(scheme: Scheme, *parameters: Any) -> None:
    if is_faulty(scheme, *parameters):
        raise ValueError(
            f"ensure_minimum_range is {parameters[2]}; expected it to keep the range finite"
        )


@operation()
def _dequantize(
    input: Spec,
    min_range: Spec,
    max_range: Spec,
    *,
    mode: str,
    axis: Any,
    narrow_range: Any,
    dtype: Any,
) -> Plan:
    code, slicing = code_type(input, QUANTIZED), slice_along(input, axis)
    check_choice("mode", mode, schemes.MODES)
    scheme = schemes.dequantize(code, dtypes.resolve("dtype", dtype, FLOATS), mode)
    narrow = check_flag("narrow_range", narrow_range)
    needs = Needs.NOTHING if mode == "SCALED" else Needs.FINITE_WIDTH
    bounds, checks = take_range(min_range, max_range, slicing.slices, needs)
    parameters = (*bounds, narrow) if mode == "SCALED" else bounds
    return plan_of(sweep(scheme, slicing, (input,), parameters), slicing, *checks)
