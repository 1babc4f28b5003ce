"""quantize, dequantize and quantize_dynamic."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuquant.affine.code_types import (
    as_sizes,
    check_agreement,
    code_of,
    packed_shape,
    shape_of_values,
)
from gpuquant.affine.packing import in_packed_codes
from gpuquant.affine.parameters import slice_for, take_parameters, zero_point_type
from gpuquant.calibrate.min_max import extremes, range_pass
from gpuquant.core import dtypes
from gpuquant.core.codes import Code, resolve_code
from gpuquant.core.dtypes import FLOATS, float32
from gpuquant.core.geometry import Slicing
from gpuquant.core.operands import value_type
from gpuquant.core.options import check_flag
from gpuquant.core.plan import HostCall, Plan, Step, in_memory, plan_of, sweep
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes import affine as schemes
from gpuquant.schemes import min_max


class DynamicQuantize(NamedTuple):
    codes: Array
    scale: Array
    zero_point: Array


def quantize(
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
    """Compute round(x / scale) + zero_point, saturated.

    Parameters
    ----------
    x : array
        Real values. NaN becomes the zero point, except in FP8, which keeps it.
    scale : number or array
        One value, one for each index along `axis`, or with `block_size` one for each block.
    zero_point : number, array or None
        One value, or as many as `scale`. None means 0.
    dtype : dtype
        int8, uint8, int16, uint16, int32, int4, uint4, float8_e4m3fn or float8_e5m2.
    axis : int, optional
        The axis along which the scale varies.
    block_size : int, optional
        So many elements along `axis` share a scale. The last block may be short.
    rounding : {"divide_even", "reciprocal_even", "divide_away", "reciprocal_away", "fused_even"}
        That of ONNX, of LiteRT's default interpreter, of LiteRT's reference kernels, of C's
        `roundf(x * (1 / scale))`, or of `torch.quantize_per_tensor`.
    out : array, optional
        Takes the codes.

    Returns
    -------
    array
        Codes, which carry their type. 4-bit codes are flat uint8, two to a byte.

    Raises
    ------
    ValueError
        For a scale on the host that is zero or not finite, a zero point that is no code, a wrong
        shape, or a bad option.
    TypeError
        For an unknown `dtype`, or a typed zero point that disagrees with it.

    Examples
    --------
    >>> gq.affine.quantize([-1, 0.26, 99], 0.5, 3, "int8")
    array([  1,   4, 127], dtype=int8)
    """
    return _affine_quantize.run((x, scale, zero_point), (dtype, axis, block_size, rounding), out)


def dequantize(
    codes: Any,
    scale: Any,
    zero_point: Any,
    *,
    axis: int | None = None,
    block_size: int | tuple[int, int] | None = None,
    code_type: Any = None,
    shape: Sequence[int] | None = None,
    output_dtype: Any = float32,
    out: Array = None,
) -> Array:
    """Compute (codes - zero_point) * scale.

    Parameters
    ----------
    codes : array
        As `quantize` returned them, or plain bytes with a `code_type`.
    scale, zero_point, axis, block_size
        As they were given to `quantize`. Here a scale may be zero.
    code_type : dtype, optional
        For plain uint8 that holds FP8 or 4-bit codes, unless a typed zero point says so.
    shape : sequence of int, optional
        That of the values. Packed 4-bit codes need it.
    output_dtype : dtype
        float32, or float16 or bfloat16 for the float32 result rounded to nearest even.
    out : array, optional
        Takes the result.

    Returns
    -------
    array of `output_dtype`

    Raises
    ------
    ValueError
        For a scale on the host that is not finite, a zero point that is no code, or a wrong or
        missing shape.
    TypeError
        If the codes, `code_type` and the zero point disagree on the type.

    Examples
    --------
    >>> packed = gq.affine.quantize([-1, 0.5, 3], 0.5, 0, "int4")
    >>> gq.affine.dequantize(packed, 0.5, 0, shape=(3,))
    array([-1. ,  0.5,  3. ], dtype=float32)
    """
    options = (
        axis,
        block_size,
        code_type,
        shape if shape is None else as_sizes(shape),
        output_dtype,
    )
    return _affine_dequantize.run((codes, scale, zero_point), options, out)


def quantize_dynamic(
    x: Any,
    dtype: Any,
    *,
    axis: int | None = None,
    block_size: int | tuple[int, int] | None = None,
    symmetric: bool = True,
    out: Array = None,
) -> DynamicQuantize:
    """Quantize with the scale and zero point that suit the finite values of each slice or block.

    Parameters
    ----------
    x, dtype, axis, block_size
        As in `quantize`.
    symmetric : bool
        If true, the scale is max|x| over the largest code, and the zero point is 0. If false, they
        are those of ONNX's DynamicQuantizeLinear. All zeros get the scale 1.
    out : array, optional
        Takes the codes.

    Returns
    -------
    codes, scale, zero_point : arrays
        The first three arguments of `dequantize`.

    Raises
    ------
    ValueError
        For symmetric unsigned codes, asymmetric FP8 or int32 ones, or a bad option.

    Examples
    --------
    >>> codes, scale, _ = gq.affine.quantize_dynamic([[1, -127], [100, 254]], "int8", axis=0)
    >>> codes.tolist(), scale.tolist()
    ([[1, -127], [50, 127]], [1.0, 2.0])
    """
    return _quantize_dynamic.run((x,), (dtype, axis, block_size, symmetric), out)


@operation()
def _affine_quantize(
    x: Spec, scale: Spec, zero_point: Spec, *, dtype: Any, axis: Any, block_size: Any, rounding: str
) -> Plan:
    input, code = value_type(x), resolve_code("dtype", dtype)
    check_agreement(code, zero_point, "dtype")
    slicing = slice_for(x.shape, axis, block_size, code.is_packed, scale, zero_point)
    parameters, checks = take_parameters(code, scale, zero_point, slicing.slices, divides=True)
    scheme = schemes.quantize(input, code, rounding)
    scheme = schemes.with_zero_points_in(zero_point_type(code, zero_point), scheme)
    step = sweep(scheme, slicing, (x,), parameters)
    return _encoding(code, step, slicing, *checks)


@operation()
def _affine_dequantize(
    codes: Spec,
    scale: Spec,
    zero_point: Spec,
    *,
    axis: Any,
    block_size: Any,
    code_type: Any,
    shape: Any,
    output_dtype: Any,
) -> Plan:
    code = code_of(codes, code_type, zero_point)
    # An array of one of ml_dtypes' or torch's own 4-bit types has one code to a byte.
    is_packed = code.is_packed and codes.dtype != code.dtype
    shape = shape_of_values(codes, code if is_packed else None, shape)
    slicing = slice_for(shape, axis, block_size, is_packed, scale, zero_point)
    parameters, checks = take_parameters(code, scale, zero_point, slicing.slices, divides=False)
    scheme = schemes.dequantize(code, dtypes.resolve("output_dtype", output_dtype, FLOATS))
    scheme = schemes.with_zero_points_in(zero_point_type(code, zero_point), scheme)
    step = sweep(scheme, slicing, (codes,), parameters)
    if codes.dtype == code.dtype:  # FP8 and 4-bit types are read as the bytes that they are.
        step = step._replace(inputs=[step.inputs[0]._replace(dtype=code.dtype)])  # type: ignore[union-attr, call-arg]
    plan = plan_of(step, slicing, *checks)
    return plan._replace(steps=(*checks, *in_packed_codes(step))) if is_packed else plan


@operation(DynamicQuantize)
def _quantize_dynamic(
    x: Spec, sample: Spec | None = None, *, dtype: Any, axis: Any, block_size: Any, symmetric: Any
) -> Plan:
    input, code = value_type(x), resolve_code("dtype", dtype)
    symmetric = check_flag("symmetric", symmetric)
    if symmetric and code.dtype.name.startswith("u"):
        raise ValueError(
            f"dtype is {code.dtype}, which has no negative codes; pass symmetric=False"
        )
    if not symmetric and len(code.zero_points) == 1:
        raise ValueError(f"symmetric is False, but {code.dtype} has no zero point other than 0")
    slicing = slice_for(x.shape, axis, block_size, code.is_packed)
    blocks = None if sample else in_memory(slicing, x)[0].in_one_pass
    scheme = schemes.dynamic(input, code, symmetric, takes_range=blocks is None)
    if blocks is None:
        found = range_pass(min_max.find(input, True), slicing, x, sample, (0.0,))
        plan = _encoding(code, sweep(scheme, slicing, (x,), found.results), slicing, found)
    else:
        plan = _encoding(code, sweep(scheme, slicing, (x,))._replace(geometry=blocks), slicing)
    # Only NumPy can hold a zero point that names every code type.
    if x.library.name == "NumPy" and code.dtype != code.zero_point_dtype:
        plan.reports[1].returned_as = code.dtype
    return plan._replace(summary=None if block_size else extremes(input, finite_only=True))


def _encoding(code: Code, step: Step, slicing: Slicing, *before: Step | HostCall) -> Plan:
    """The plan that ends with a step whose output is codes."""
    plan = plan_of(step, slicing, *before)
    (codes,) = plan.outputs
    if code.dtype != code.storage:
        codes.label = code.dtype.name
    if not code.is_packed:
        return plan
    codes.shape = packed_shape(slicing.shape)
    return plan._replace(steps=(*before, *in_packed_codes(step)))
