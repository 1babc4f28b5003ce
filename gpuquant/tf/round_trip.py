"""tf.quantization's quantize_and_dequantize, and its gradient."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuquant.calibrate.min_max import extremes, range_pass
from gpuquant.core.dtypes import FLOATS, DType, arithmetic_type, float64
from gpuquant.core.operands import gradient_type, slice_along, value_type
from gpuquant.core.operation import not_twice
from gpuquant.core.options import check_choice, check_count, check_flag
from gpuquant.core.plan import Plan, plan_of, sweep
from gpuquant.core.ranges import Needs, take_range
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes import min_max
from gpuquant.schemes import quantize_and_dequantize as schemes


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
    """Round values to those that symmetric codes stand for. The gradient passes unchanged.

    Parameters
    ----------
    input : array
        Real values. float64 arrays are computed in float64.
    input_min, input_max : number or array
        With `range_given`, the range that values are clamped to. Otherwise ignored.
    signed_input : bool
        Whether the codes are signed.
    num_bits : int
        From 1 to 61, or to 62 for unsigned codes.
    range_given : bool
        If false, the range is that of the finite values, and nothing is clamped.
    round_mode : {"HALF_TO_EVEN", "HALF_UP"}
    name : str, optional
        Ignored.
    narrow_range : bool
        Leave out the lowest signed code.
    axis : int, optional
        Give each index of this axis a range of its own.
    out : array, optional
        Takes the result.

    Returns
    -------
    array
        Of the input's shape and float type.

    Raises
    ------
    ValueError
        For a given range on the host that is inverted or not finite, or for a bad option.

    Examples
    --------
    >>> gq.quantize_and_dequantize([-4, 0.9, 2.2], 0, 0, num_bits=3)
    array([-4.,  1.,  2.], dtype=float32)
    """
    options = (signed_input, num_bits, range_given, round_mode, narrow_range, axis, False)
    return _round_trip.run((input, input_min, input_max), options, out)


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
    """Round values as `quantize_and_dequantize` does, with no gradient outside a given range.

    Parameters
    ----------
    input : array
        Real values. float64 arrays are computed in float64.
    input_min, input_max : number or array
        With `range_given`, the range that values are clamped to. Otherwise ignored.
    signed_input : bool
        Whether the codes are signed.
    num_bits : int
        From 1 to 61, or to 62 for unsigned codes.
    range_given : bool
        If false, the range is that of the finite values, and nothing is clamped.
    round_mode : {"HALF_TO_EVEN", "HALF_UP"}
    name : str, optional
        Ignored.
    narrow_range : bool
        Leave out the lowest signed code.
    axis : int, optional
        Give each index of this axis a range of its own.
    out : array, optional
        Takes the result.

    Returns
    -------
    array
        Of the input's shape and float type.

    Raises
    ------
    ValueError
        For a given range on the host that is inverted or not finite, or for a bad option.

    Examples
    --------
    >>> gq.quantize_and_dequantize_v2([0.9, 7], -4, 3, num_bits=3, range_given=True)
    array([1., 3.], dtype=float32)
    """
    options = (signed_input, num_bits, range_given, round_mode, narrow_range, axis, True)
    return _round_trip.run((input, input_min, input_max), options, out)


def _accepted(input: Spec) -> tuple[DType, ...]:
    """Python's own floats count as float32, as they do in TensorFlow."""
    return FLOATS if input.scalar_type is float else (*FLOATS, float64)


@operation(QuantizeAndDequantizeV4Grad, gradient=not_twice)
def masked_gradient(
    input: Spec, gradients: Spec, input_min: Spec, input_max: Spec, *, axis: Any
) -> Plan:
    dtype, slicing = gradient_type(input, gradients, _accepted(input)), slice_along(input, axis)
    real = arithmetic_type(dtype)
    bounds, checks = take_range(input_min, input_max, slicing.slices, Needs.NOTHING, real)
    step = sweep(schemes.gradient(dtype), slicing, (input, gradients), bounds)
    return plan_of(step, slicing, *checks)


def _gradients(
    upstream: Array, operands: Sequence[Any], options: tuple[Any, ...], wanted: Sequence[bool]
) -> Sequence[Array]:
    _, _, range_given, _, _, axis, masks_gradient = options
    if not (range_given and masks_gradient):
        return (upstream,)
    return masked_gradient.run((operands[0], upstream, *operands[1:]), (axis,))


@operation(gradient=_gradients)
def _round_trip(
    input: Spec,
    input_min: Spec,
    input_max: Spec,
    sample: Spec | None = None,
    *,
    signed_input: Any,
    num_bits: Any,
    range_given: Any,
    round_mode: str,
    narrow_range: Any,
    axis: Any,
    masks_gradient: bool,
) -> Plan:
    dtype, slicing = value_type(input, _accepted(input)), slice_along(input, axis)
    check_choice("round_mode", round_mode, ("HALF_TO_EVEN", "HALF_UP"))
    scheme, is_signed = (
        schemes.round_trip(dtype, round_mode),
        check_flag("signed_input", signed_input),
    )
    options = (
        check_count("num_bits", num_bits, 1, 61 if is_signed else 62),
        is_signed,
        check_flag("narrow_range", narrow_range),
        check_flag("range_given", range_given),
    )
    if range_given:
        real = arithmetic_type(dtype)
        bounds, checks = take_range(input_min, input_max, slicing.slices, Needs.ORDER, real)
        return plan_of(sweep(scheme, slicing, (input,), (*bounds, *options)), slicing, *checks)
    found = range_pass(min_max.find(dtype, True), slicing, input, sample, (0.0,))
    step = sweep(scheme, slicing, (input,), (*found.results, *options))
    return plan_of(step, slicing, found, summary=extremes(dtype, finite_only=True))
