"""Fake quantization for models that will run in ONNX Runtime or LiteRT."""

from collections.abc import Callable, Sequence
from typing import Any

from gpuquant.affine.code_types import check_agreement
from gpuquant.affine.parameters import slice_for, take_parameters, zero_point_type
from gpuquant.core.codes import Code, resolve_code
from gpuquant.core.dtypes import qint32
from gpuquant.core.geometry import Slicing
from gpuquant.core.operands import gradient_type, value_type
from gpuquant.core.operation import not_twice
from gpuquant.core.plan import Plan, plan_of, sweep
from gpuquant.core.scheme import Scheme
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes import affine as schemes


def fake_quantize(
    x: Any,
    scale: Any,
    zero_point: Any,
    dtype: Any,
    *,
    axis: int | None = None,
    block_size: int | tuple[int, int] | None = None,
    rounding: str = "divide_even",
    out: Array = None,
) -> Array:
    """Quantize and dequantize in one kernel, for training.

    The gradient passes wherever the code does not saturate. A learned scale gets the gradient of
    torch's learnable fake quantize. Through torch it exports to ONNX as QuantizeLinear and
    DequantizeLinear.

    Parameters
    ----------
    x, scale, dtype, axis, block_size, rounding
        As in `quantize`.
    zero_point : int, array of integers, or None
        As in `quantize`, or int32 for any code type. It cannot be learned.
    out : array, optional
        Takes the result.

    Returns
    -------
    array
        What `dequantize` makes of `quantize`'s codes, in the shape and float type of `x`.

    Raises
    ------
    ValueError, TypeError
        Where `quantize` raises them, and for a zero point in an array of floats.

    Examples
    --------
    >>> gq.affine.fake_quantize([0.3, -1.2, 99], 0.5, 0, "int4")
    array([ 0.5, -1. ,  3.5], dtype=float32)
    """
    return _affine_fake_quantize.run(
        (x, scale, zero_point), (dtype, axis, block_size, rounding), out
    )


def _plan(
    scheme: Scheme, code: Code, inputs: Sequence[Spec], scale: Spec, zero_point: Spec, *cut: Any
) -> Plan:
    if zero_point.dtype != qint32:  # torch's observers give int32 for every code type.
        check_agreement(code, zero_point, "dtype")
    if (
        zero_point.dtype.kind == "f"
        and zero_point.dtype.itemsize > 1
        and not zero_point.scalar_type
    ):
        # A float zero point could ask for a gradient, but a step along it would leave no integer.
        raise TypeError(f"zero_point has dtype {zero_point.dtype}; expected integers")
    slicing = slice_for(inputs[0].shape, cut[0], cut[1], False, scale, zero_point)
    parameters, checks = take_parameters(code, scale, zero_point, slicing.slices, divides=True)
    scheme = schemes.with_zero_points_in(zero_point_type(code, zero_point), scheme)
    return plan_of(sweep(scheme, slicing, inputs, parameters), slicing, *checks, sums=True)


@operation(tuple, gradient=not_twice)
def _affine_fake_quantize_gradient(
    x: Spec,
    gradients: Spec,
    scale: Spec,
    zero_point: Spec,
    *,
    dtype: Any,
    axis: Any,
    block_size: Any,
    rounding: str,
    for_scale_too: bool,
) -> Plan:
    code = resolve_code("dtype", dtype)
    scheme = schemes.fake_quantize_gradient(
        gradient_type(x, gradients), code, rounding, for_scale_too
    )
    return _plan(scheme, code, (x, gradients), scale, zero_point, axis, block_size)


def gradients(
    upstream: Array, operands: Sequence[Any], options: tuple[Any, ...], wanted: Sequence[bool]
) -> Sequence[Array]:
    """The gradient of x, and if it is wanted, that of the scale."""
    x, scale, zero_point = operands
    return _affine_fake_quantize_gradient.run(
        (x, upstream, scale, zero_point), (*options, wanted[1])
    )


def _as_onnx(
    node: Callable[..., Array], slicing: Slicing, inputs: Sequence[Array], options: tuple[Any, ...]
) -> Array:
    x, scale, zero_point = inputs
    code, rounding = resolve_code("dtype", options[0]), options[3]
    if rounding != "divide_even" or code.dtype == qint32:
        raise ValueError(
            f"ONNX's QuantizeLinear has no {code.dtype} with rounding {rounding!r}; "
            "expected 'divide_even', and codes of at most 16 bits"
        )
    if slicing.block_rows:
        raise ValueError("ONNX's QuantizeLinear has no blocks with two sides")
    is_recent = code.is_packed or code.dtype.itemsize == 2 or slicing.block_size
    opset = 21 if is_recent else 19 if code.is_float8 else 13
    if code.dtype != code.zero_point_dtype:
        zero_point = node("Cast", zero_point, opset=opset, to=code.dtype)
    cut = {"axis": slicing.axis, "block_size": slicing.block_size}
    attributes = {name: value for name, value in cut.items() if value is not None}
    codes = node(
        "QuantizeLinear", x, scale, zero_point, opset=opset, gives=code.dtype, **attributes
    )
    return node("DequantizeLinear", codes, scale, zero_point, opset=opset, **attributes)


@operation(gradient=gradients, as_onnx=_as_onnx)
def _affine_fake_quantize(
    x: Spec, scale: Spec, zero_point: Spec, *, dtype: Any, axis: Any, block_size: Any, rounding: str
) -> Plan:
    code = resolve_code("dtype", dtype)
    scheme = schemes.fake_quantize(value_type(x), code, rounding)
    return _plan(scheme, code, (x,), scale, zero_point, axis, block_size)
