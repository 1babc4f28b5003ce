"""tf.quantization's fake quantization for training, and its gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuquant.core.operands import gradient_type, slice_along, value_type
from gpuquant.core.operation import Operation, not_twice
from gpuquant.core.options import check_count, check_flag
from gpuquant.core.plan import Plan, plan_of, sweep
from gpuquant.core.ranges import Needs, take_range
from gpuquant.core.scheme import Scheme
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes import fake_quant as schemes


class FakeQuantWithMinMaxVarsGradient(NamedTuple):
    backprops_wrt_input: Array
    backprop_wrt_min: Array
    backprop_wrt_max: Array


class FakeQuantWithMinMaxVarsPerChannelGradient(NamedTuple):
    backprops_wrt_input: Array
    backprop_wrt_min: Array
    backprop_wrt_max: Array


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
    """Round values to those that the codes of a fixed range stand for.

    Parameters
    ----------
    inputs : array
        Real values. Those outside the range are clamped.
    min, max : numbers
        The range is shifted so that zero falls on a code.
    num_bits : int
        From 2 to 16.
    narrow_range : bool
        Leave out the lowest code.
    name : str, optional
        Ignored.
    out : array, optional
        Takes the result.

    Returns
    -------
    array
        Of the input's shape and float type.

    Raises
    ------
    ValueError
        Unless min < max and both are finite, or if `num_bits` is out of range.

    Examples
    --------
    >>> gq.fake_quant_with_min_max_args([-1, 1.1, 99], 0, 63.75)
    array([ 0.  ,  1.  , 63.75], dtype=float32)
    """
    return _fake_quant.run((inputs, min, max), ("args", num_bits, narrow_range), out)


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
    """Round values to those that the codes of a learned range stand for.

    The bounds get gradients too. A range of no width gives zeros.

    Parameters
    ----------
    inputs : array
        Real values. Those outside the range are clamped.
    min, max : numbers or arrays of one value
        The range is shifted so that zero falls on a code.
    num_bits : int
        From 2 to 16.
    narrow_range : bool
        Leave out the lowest code.
    name : str, optional
        Ignored.
    out : array, optional
        Takes the result.

    Returns
    -------
    array
        Of the input's shape and float type.

    Raises
    ------
    ValueError
        If a range on the host is inverted or not finite, or `num_bits` is out of range.

    Examples
    --------
    >>> gq.fake_quant_with_min_max_vars([0.4, 1.6], 0, 3, num_bits=2)
    array([0., 2.], dtype=float32)
    """
    return _fake_quant.run((inputs, min, max), ("vars", num_bits, narrow_range), out)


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
    """Round values to the codes of a learned range for each index of the last axis.

    The bounds get gradients too. A range of no width gives zeros.

    Parameters
    ----------
    inputs : array
        Real values. Those outside the range are clamped.
    min, max : arrays of shape (inputs.shape[-1],)
        The range is shifted so that zero falls on a code.
    num_bits : int
        From 2 to 16.
    narrow_range : bool
        Leave out the lowest code.
    name : str, optional
        Ignored.
    out : array, optional
        Takes the result.

    Returns
    -------
    array
        Of the input's shape and float type.

    Raises
    ------
    ValueError
        If a range on the host is inverted or not finite, or `num_bits` is out of range.

    Examples
    --------
    >>> gq.fake_quant_with_min_max_vars_per_channel([[1.2, 1.2]], [0, 0], [3, 6], num_bits=2)
    array([[1., 2.]], dtype=float32)
    """
    return _fake_quant.run((inputs, min, max), ("per_channel", num_bits, narrow_range), out)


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
    """Compute the gradient of `fake_quant_with_min_max_args`.

    Parameters
    ----------
    gradients : array
        The gradient with respect to the result, in the shape of `inputs`.
    inputs, min, max, num_bits, narrow_range
        As they were given to the forward function.
    name : str, optional
        Ignored.
    out : array, optional
        Takes the result.

    Returns
    -------
    array
        The gradient where the input lies in the shifted range, and zero elsewhere.

    Raises
    ------
    ValueError
        If the shapes differ, or where the forward function raises it.

    Examples
    --------
    >>> gq.fake_quant_with_min_max_args_gradient([2, 2], [1, 99], 0, 6)
    array([2., 0.], dtype=float32)
    """
    operands = (inputs, gradients, min, max)
    return _fake_quant_args_gradient.run(operands, (num_bits, narrow_range), out)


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
    """Compute the gradients of `fake_quant_with_min_max_vars`.

    Parameters
    ----------
    gradients : array
        The gradient with respect to the result, in the shape of `inputs`.
    inputs, min, max, num_bits, narrow_range
        As they were given to the forward function.
    name : str, optional
        Ignored.
    out : array, optional
        Takes the first result.

    Returns
    -------
    backprops_wrt_input : array
        The gradient where the input lies in the shifted range, and zero elsewhere.
    backprop_wrt_min, backprop_wrt_max : float32 arrays
        The sums of the gradient where the input is below and above that range.

    Raises
    ------
    ValueError
        If the shapes differ, or where the forward function raises it.

    Examples
    --------
    >>> gq.fake_quant_with_min_max_vars_gradient([1, 2, 3], [1, 8, 9], 0, 6).backprop_wrt_max
    array(5., dtype=float32)
    """
    operands = (inputs, gradients, min, max)
    return _fake_quant_vars_gradient.run(operands, (num_bits, narrow_range), out)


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
    """Compute the gradients of `fake_quant_with_min_max_vars_per_channel`.

    Parameters
    ----------
    gradients : array
        The gradient with respect to the result, in the shape of `inputs`.
    inputs, min, max, num_bits, narrow_range
        As they were given to the forward function.
    name : str, optional
        Ignored.
    out : array, optional
        Takes the first result.

    Returns
    -------
    backprops_wrt_input : array
        The gradient where the input lies in the shifted range, and zero elsewhere.
    backprop_wrt_min, backprop_wrt_max : float32 arrays
        The sums of the gradient where the input is below and above that range, for each channel.

    Raises
    ------
    ValueError
        If the shapes differ, or where the forward function raises it.

    Examples
    --------
    >>> gradient = gq.fake_quant_with_min_max_vars_per_channel_gradient
    >>> gradient([[1, 2]], [[5, 5]], [0, 0], [3, 6]).backprop_wrt_max
    array([1., 0.], dtype=float32)
    """
    operands = (inputs, gradients, min, max)
    return _fake_quant_per_channel_gradient.run(operands, (num_bits, narrow_range), out)


def _plan(
    kind: str, scheme: Scheme, inputs: Sequence[Spec], low: Spec, high: Spec, bits: Any, narrow: Any
) -> Plan:
    slicing = slice_along(inputs[0], -1 if kind == "per_channel" else None)
    needs = Needs.STRICT_ORDER_AND_WIDTH if kind == "args" else Needs.ORDER_AND_WIDTH
    bounds, checks = take_range(low, high, slicing.slices, needs)
    options = check_count("num_bits", bits, 2, 16), check_flag("narrow_range", narrow)
    return plan_of(sweep(scheme, slicing, inputs, (*bounds, *options)), slicing, *checks, sums=True)


@operation(gradient=not_twice)
def _fake_quant_args_gradient(
    inputs: Spec, gradients: Spec, min: Spec, max: Spec, *, bits: Any, narrow: Any
) -> Plan:
    scheme = schemes.gradient(gradient_type(inputs, gradients), for_range_too=False)
    return _plan("args", scheme, (inputs, gradients), min, max, bits, narrow)


@operation(FakeQuantWithMinMaxVarsGradient, gradient=not_twice)
def _fake_quant_vars_gradient(
    inputs: Spec, gradients: Spec, min: Spec, max: Spec, *, bits: Any, narrow: Any
) -> Plan:
    scheme = schemes.gradient(gradient_type(inputs, gradients), for_range_too=True)
    return _plan("vars", scheme, (inputs, gradients), min, max, bits, narrow)


@operation(FakeQuantWithMinMaxVarsPerChannelGradient, gradient=not_twice)
def _fake_quant_per_channel_gradient(
    inputs: Spec, gradients: Spec, min: Spec, max: Spec, *, bits: Any, narrow: Any
) -> Plan:
    scheme = schemes.gradient(gradient_type(inputs, gradients), for_range_too=True)
    return _plan("per_channel", scheme, (inputs, gradients), min, max, bits, narrow)


def _gradients(
    upstream: Array, operands: Sequence[Any], options: tuple[Any, ...], wanted: Sequence[bool]
) -> Sequence[Array]:
    inputs, low, high = operands
    by_kind: dict[str, Operation[Any]] = {
        "args": _fake_quant_args_gradient,
        "vars": _fake_quant_vars_gradient,
        "per_channel": _fake_quant_per_channel_gradient,
    }
    gradient = by_kind[options[0]]
    return gradient.unpack(gradient.run((inputs, upstream, low, high), options[1:]))


@operation(gradient=_gradients)
def _fake_quant(inputs: Spec, min: Spec, max: Spec, *, kind: str, bits: Any, narrow: Any) -> Plan:
    scheme = schemes.fake_quant(value_type(inputs), divides=kind == "vars")
    return _plan(kind, scheme, (inputs,), min, max, bits, narrow)
