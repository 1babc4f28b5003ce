"""The quantization entries of tf.raw_ops: keywords only, and here axis=-1 means per tensor."""

import sys
from functools import partial
from typing import Any

from gpuquant import frameworks
from gpuquant.core.dtypes import float32
from gpuquant.core.operation import OPERATIONS
from gpuquant.core.spec import Array
from gpuquant.tf import concat, fake_quant, quantize, requantize, round_trip

__all__ = [
    "Dequantize",
    "FakeQuantWithMinMaxArgs",
    "FakeQuantWithMinMaxArgsGradient",
    "FakeQuantWithMinMaxVars",
    "FakeQuantWithMinMaxVarsGradient",
    "FakeQuantWithMinMaxVarsPerChannel",
    "FakeQuantWithMinMaxVarsPerChannelGradient",
    "QuantizeAndDequantizeV2",
    "QuantizeAndDequantizeV3",
    "QuantizeAndDequantizeV4",
    "QuantizeAndDequantizeV4Grad",
    "QuantizeDownAndShrinkRange",
    "QuantizeV2",
    "QuantizedConcat",
    "RequantizationRange",
    "Requantize",
]

_ROUND_TRIP = OPERATIONS["round_trip"]

# These have no axis, and so differ in name alone.
FakeQuantWithMinMaxArgs = fake_quant.fake_quant_with_min_max_args
FakeQuantWithMinMaxArgsGradient = fake_quant.fake_quant_with_min_max_args_gradient
FakeQuantWithMinMaxVars = fake_quant.fake_quant_with_min_max_vars
FakeQuantWithMinMaxVarsGradient = fake_quant.fake_quant_with_min_max_vars_gradient
FakeQuantWithMinMaxVarsPerChannel = fake_quant.fake_quant_with_min_max_vars_per_channel
FakeQuantWithMinMaxVarsPerChannelGradient = (
    fake_quant.fake_quant_with_min_max_vars_per_channel_gradient
)
QuantizedConcat = concat.quantized_concat
QuantizeDownAndShrinkRange = requantize.quantize_down_and_shrink_range
RequantizationRange = requantize.requantization_range
Requantize = requantize.requantize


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
) -> quantize.QuantizeV2:
    """`gq.quantize`, which describes the arguments. Here axis=-1 means per tensor."""
    options = (mode, round_mode, name, narrow_range, _axis(axis), ensure_minimum_range)
    return quantize.quantize(input, min_range, max_range, T, *options, out=out)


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
    """`gq.dequantize`, which describes the arguments. Here axis=-1 means per tensor."""
    options = (mode, name, _axis(axis), narrow_range, dtype)
    return quantize.dequantize(input, min_range, max_range, *options, out=out)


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

    op.__doc__ = f"`gq.{function.__name__}`. Here axis=-1 means per tensor."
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
    """`gq.quantize_and_dequantize`, with ties to even. Here axis=-1 means per tensor."""
    run: Any = _ROUND_TRIP.run
    # TensorFlow takes this num_bits as a tensor, so a graph may know it only when it runs.
    if not isinstance(num_bits, int) and "tensorflow" in sys.modules:
        adapter = frameworks.adapter("tensorflow")
        if isinstance(num_bits := adapter.late(num_bits, example=8), adapter.Late):
            run = partial(adapter.run_with_late_options, _ROUND_TRIP)
    options = (
        signed_input,
        num_bits,
        range_given,
        "HALF_TO_EVEN",
        narrow_range,
        _axis(axis),
        False,
    )
    return run((input, input_min, input_max), options, out)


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
    """Compute the gradient of `quantize_and_dequantize_v2` with a given range.

    Parameters
    ----------
    gradients : array
        The gradient with respect to the result, in the shape of `input`.
    input, input_min, input_max, axis
        As they were given to QuantizeAndDequantizeV4. axis=-1 means per tensor.
    name : str, optional
        Ignored.
    out : array, optional
        Takes the first result.

    Returns
    -------
    input_backprop : array
        The gradient where the input lies within the bounds, and zero elsewhere.
    input_min_backprop, input_max_backprop : arrays
        Zeros.

    Raises
    ------
    ValueError
        If the shapes differ, or a bound on the host is not finite.

    Examples
    --------
    >>> gradient = gq.raw_ops.QuantizeAndDequantizeV4Grad
    >>> gradient(gradients=[2, 2], input=[0, 9], input_min=-1, input_max=1).input_backprop
    array([2., 0.], dtype=float32)
    """
    return round_trip.masked_gradient.run(
        (input, gradients, input_min, input_max), (_axis(axis),), out
    )


def _axis(axis: int) -> int | None:
    if axis is None or axis < -1:
        raise ValueError(f"axis is {axis}; expected -1 for the whole tensor, or an axis from 0 up")
    return None if axis == -1 else axis
