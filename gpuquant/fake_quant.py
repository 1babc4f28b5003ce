"""tf.quantization's fake quantization for training, and its gradients.

All of them shift the range so that zero falls on one of 2**num_bits codes, and ignore `name`.
On torch tensors that need gradients, the forward functions record these gradients in autograd.
"""

from functools import cache, partial
from typing import Any, NamedTuple

from gpuquant.arrays import Array
from gpuquant.call import Call
from gpuquant.dtypes import FLOATS, DType, float32, qint32
from gpuquant.gradients import gradient_call, is_tracked, track
from gpuquant.parameters import Needs, check_count, check_flag, take_range
from gpuquant.reference import fake_quant as reference
from gpuquant.scheme import Scheme

_PARAMETERS = (float32, float32, qint32, qint32)


class FakeQuantWithMinMaxVarsGradient(NamedTuple):
    backprops_wrt_input: Array
    backprop_wrt_min: Array
    backprop_wrt_max: Array


class FakeQuantWithMinMaxVarsPerChannelGradient(NamedTuple):
    backprops_wrt_input: Array
    backprop_wrt_min: Array
    backprop_wrt_max: Array


class _Kind(NamedTuple):
    axis: int | None
    divides: bool
    needs: Needs


_ARGS = _Kind(None, False, Needs.STRICT_ORDER_AND_WIDTH)
_VARS = _Kind(None, True, Needs.ORDER_AND_WIDTH)
_PER_CHANNEL = _Kind(-1, False, Needs.ORDER_AND_WIDTH)


def fake_quant_with_min_max_args(
    inputs: Any,
    min: Any = -6,
    max: Any = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    out: Array = None,
) -> Array:
    """Rounds to the values that codes in a fixed range can hold. Needs min < max."""
    return _forward(_ARGS, num_bits, narrow_range, out, inputs, min, max)


def fake_quant_with_min_max_vars(
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    out: Array = None,
) -> Array:
    """The same for a learned range. A range of no width gives zeros."""
    return _forward(_VARS, num_bits, narrow_range, out, inputs, min, max)


def fake_quant_with_min_max_vars_per_channel(
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    out: Array = None,
) -> Array:
    """The same with one learned range for each index of the last axis."""
    return _forward(_PER_CHANNEL, num_bits, narrow_range, out, inputs, min, max)


def fake_quant_with_min_max_args_gradient(
    gradients: Any,
    inputs: Any,
    min: Any = -6,
    max: Any = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    out: Array = None,
) -> Array:
    """The gradient where the input lies in the shifted range, and zero elsewhere."""
    return _backward(_ARGS, num_bits, narrow_range, out, gradients, inputs, min, max)[0]


def fake_quant_with_min_max_vars_gradient(
    gradients: Any,
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    out: Array = None,
) -> FakeQuantWithMinMaxVarsGradient:
    """The input's gradient, and the sums of the gradient below and above the range."""
    return FakeQuantWithMinMaxVarsGradient._make(
        _backward(_VARS, num_bits, narrow_range, out, gradients, inputs, min, max)
    )


def fake_quant_with_min_max_vars_per_channel_gradient(
    gradients: Any,
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    out: Array = None,
) -> FakeQuantWithMinMaxVarsPerChannelGradient:
    """The same with two sums for each index of the last axis."""
    return FakeQuantWithMinMaxVarsPerChannelGradient._make(
        _backward(_PER_CHANNEL, num_bits, narrow_range, out, gradients, inputs, min, max)
    )


def _forward(
    kind: _Kind, num_bits: int, narrow_range: bool, out: Array, inputs: Any, low: Any, high: Any
) -> Array:
    if is_tracked(inputs, low, high):
        options = (kind, num_bits, narrow_range, None)
        forward, backward = partial(_forward, *options), partial(_backward, *options)
        return track(forward, backward, out, inputs, low, high)
    call = Call("inputs", inputs, FLOATS, kind.axis)
    parameters = _parameters(call, kind, low, high, num_bits, narrow_range)
    return call.export(call.run(_forward_scheme(call.dtype, kind.divides), parameters, out), out)[0]


def _backward(
    kind: _Kind,
    num_bits: int,
    narrow_range: bool,
    out: Array,
    gradients: Any,
    inputs: Any,
    low: Any,
    high: Any,
) -> list[Array]:
    call, upstream = gradient_call("inputs", inputs, gradients, FLOATS, kind.axis)
    parameters = _parameters(call, kind, low, high, num_bits, narrow_range)
    scheme = _gradient_scheme(call.dtype, kind is not _ARGS)
    return call.export(call.run(scheme, parameters, out, upstream), out)


def _parameters(
    call: Call, kind: _Kind, low: Any, high: Any, num_bits: int, narrow_range: bool
) -> tuple[Any, ...]:
    low, high = take_range(call, ("min", "max"), low, high, kind.needs)
    bits = check_count("num_bits", num_bits, 2, 16)
    return low, high, bits, check_flag("narrow_range", narrow_range)


@cache
def _forward_scheme(dtype: DType, divides: bool) -> Scheme:
    formula = partial(reference.fake_quant, divides=divides)
    return Scheme("fake_quant", "FakeQuant", (divides,), formula, dtype, dtype, _PARAMETERS)


@cache
def _gradient_scheme(dtype: DType, sums: bool) -> Scheme:
    return Scheme(
        "fake_quant",
        "FakeQuantRangeGradient" if sums else "FakeQuantGradient",
        (),
        reference.range_gradient if sums else reference.gradient,
        dtype,
        dtype,
        _PARAMETERS,
        reports=(float32, float32) if sums else (),
        inputs=2,
        tally_size=16 if sums else 0,
    )
