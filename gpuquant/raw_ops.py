"""The quantization entries of tf.raw_ops: keywords only, and here axis=-1 means per tensor."""

from typing import Any

from gpuquant import quantization, requantization, round_trip
from gpuquant.arrays import Array
from gpuquant.dtypes import float32

__all__ = [
    "Dequantize",
    "QuantizeAndDequantizeV2",
    "QuantizeAndDequantizeV3",
    "QuantizeAndDequantizeV4",
    "QuantizeAndDequantizeV4Grad",
    "QuantizeDownAndShrinkRange",
    "QuantizeV2",
    "RequantizationRange",
    "Requantize",
]

# These three have no axis, and so differ in name alone.
QuantizeDownAndShrinkRange = requantization.quantize_down_and_shrink_range
RequantizationRange = requantization.requantization_range
Requantize = requantization.requantize


def QuantizeV2(
    *,
    input: Any,
    min_range: Any,
    max_range: Any,
    T: Any,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int = -1,
    ensure_minimum_range: float = 0.01,
    name: str | None = None,
    out: Array = None,
) -> quantization.QuantizeV2:
    """See gpuquant.quantize."""
    options = (mode, round_mode, name, narrow_range, _axis(axis), ensure_minimum_range)
    return quantization.quantize(input, min_range, max_range, T, *options, out=out)


def Dequantize(
    *,
    input: Any,
    min_range: Any,
    max_range: Any,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: Any = float32,
    name: str | None = None,
    out: Array = None,
) -> Array:
    """See gpuquant.dequantize."""
    options = (mode, name, _axis(axis), narrow_range, dtype)
    return quantization.dequantize(input, min_range, max_range, *options, out=out)


def _round_trip_op(function: Any) -> Any:
    def op(
        *,
        input: Any,
        input_min: Any,
        input_max: Any,
        signed_input: bool = True,
        num_bits: int = 8,
        range_given: bool = False,
        round_mode: str = "HALF_TO_EVEN",
        narrow_range: bool = False,
        axis: int = -1,
        name: str | None = None,
        out: Array = None,
    ) -> Array:
        options = (signed_input, num_bits, range_given, round_mode, name, narrow_range, _axis(axis))
        return function(input, input_min, input_max, *options, out=out)

    op.__doc__ = f"See gpuquant.{function.__name__}."
    return op


QuantizeAndDequantizeV2 = _round_trip_op(round_trip.quantize_and_dequantize)
QuantizeAndDequantizeV4 = _round_trip_op(round_trip.quantize_and_dequantize_v2)


def QuantizeAndDequantizeV3(
    *,
    input: Any,
    input_min: Any,
    input_max: Any,
    num_bits: Any,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
    name: str | None = None,
    out: Array = None,
) -> Array:
    """See gpuquant.quantize_and_dequantize. Ties round to even."""
    options = (signed_input, num_bits, range_given, "HALF_TO_EVEN", name, narrow_range, _axis(axis))
    return round_trip.quantize_and_dequantize(input, input_min, input_max, *options, out=out)


def QuantizeAndDequantizeV4Grad(
    *,
    gradients: Any,
    input: Any,
    input_min: Any,
    input_max: Any,
    axis: int = -1,
    name: str | None = None,
    out: Array = None,
) -> round_trip.QuantizeAndDequantizeV4Grad:
    """The gradient where the input lies within the bounds, and zero for the bounds themselves."""
    return round_trip.gradient(gradients, input, input_min, input_max, _axis(axis), out)


def _axis(axis: int) -> int | None:
    if axis is None or axis < -1:
        raise ValueError(f"axis is {axis}; expected -1 for the whole tensor, or an axis from 0 up")
    return None if axis == -1 else axis
