"""Quantizes to the block formats, and back."""

import math
from collections.abc import Sequence
from types import NoneType
from typing import Any

import numpy as np

from gpuquant.core import capacity, dtypes
from gpuquant.core.dtypes import FLOATS, DType, float32, quint8
from gpuquant.core.geometry import Layout, Slicing
from gpuquant.core.operands import check_same_shape, per_slice, value_type
from gpuquant.core.plan import Buffer, Dense, HostCall, Parameter, Plan, Step, sweep
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.formats.presets import Cut, cut, format_of, scale_layout
from gpuquant.formats.quantized import Quantized, quantized
from gpuquant.frameworks.containers import as_bytes, in_own_type
from gpuquant.schemes import block_formats as schemes
from gpuquant.schemes import min_max

_ERROR_UNITS = 2**28
"""The units of error in a search for a block whose every value is off by the block's peak."""
_LONGEST_SEARCH = 2**20


def quantize(
    x: Any,
    format: str,
    *,
    block: int | str | tuple[int, int] | None = None,
    scale_rule: str | None = None,
    scale_dtype: Any = None,
    global_scale: Any = None,
    swizzle: bool = False,
    column_major_scales: bool = False,
) -> Quantized:
    """Quantize in blocks along the last axis, each with a scale from its own finite values.

    Parameters
    ----------
    x : array
        Real values, of any leading shape. For 4 bits, the last axis has an even length.
    format : str
        "mxfp8", "mxfp8_e5m2", "mxfp4", "nvfp4", "fp8", "int8", "int4", "uint4" or "nf4".
    block : int, "row", "tensor" or (int, int), optional
        The MX formats have 32 and "nvfp4" has 16. The others take any size or "row", and "fp8" also
        "tensor" or a tile of the last two axes. The default is "row" for 8 bits, 128 for "int4" and
        "uint4", and 64 for "nf4".
    scale_rule : str, optional
        For MX, "floor" (the default), "rceil" or "even". For "fp8", "rceil" rounds each scale up to
        a power of two. With 4 bits, "search" tries a few scales for each block and keeps the one
        with the least squared error.
    scale_dtype : dtype, optional
        For "fp8" and the integers: float32 (the default), bfloat16 or float16.
    global_scale : number or array, optional
        For "nvfp4", in place of the tensor's own peak over 2688. The input is then read only once.
        Values beyond 2688 times this saturate. On a GPU, a scalar there is not checked.
    swizzle : bool
        For MX and "nvfp4", write the scales in the tiles that tensor cores read.
    column_major_scales : bool
        For "fp8" in blocks or tiles, write the scales as torch's `scaled_mm` takes them.

    Returns
    -------
    Quantized

    Raises
    ------
    ValueError, TypeError
        For an option that the format does not have.

    Examples
    --------
    >>> q = gq.formats.quantize([[0.5, -3, 6, 12]], "mxfp4")
    >>> q.scales.astype("float32").tolist(), gq.formats.dequantize(q).tolist()
    ([[2.0]], [[0.0, -3.0, 6.0, 12.0]])
    """
    preset = format_of(format)
    block = preset.default_block if block is None else block
    layout = scale_layout(swizzle, column_major_scales)
    codes, scales, *more = _format_quantize.run(
        (x, global_scale), (format, block, scale_rule, scale_dtype, layout)
    )
    *leading, last = codes.shape
    if preset.has_global_scale and global_scale is None:
        (global_scale,) = more
    elif isinstance(global_scale, (int, float)):
        global_scale = np.float32(global_scale)
    return quantized(
        codes=in_own_type(codes, preset.code == "e2m1"),
        scales=scales,
        global_scale=global_scale,
        zero_points=more[0] if preset.has_zero_points else None,
        format=format,
        shape=(*leading, last * 2 if preset.is_packed and last is not None else last),
        block=tuple(block) if isinstance(block, list) else block,
        is_swizzled=swizzle,
        has_column_major_scales=column_major_scales,
    )


def dequantize(q: Quantized, dtype: Any = float32, *, out: Array = None) -> Array:
    """Give the values that a quantized tensor stands for.

    Parameters
    ----------
    q : Quantized
    dtype : dtype
        float32, bfloat16 or float16. The values are computed in float32, and rounded once.
    out : array, optional
        Takes the result.

    Returns
    -------
    array

    Raises
    ------
    ValueError, TypeError
        If the arrays of `q` do not suit its format.

    Examples
    --------
    >>> gq.formats.dequantize(gq.formats.quantize([0, 5, 15, 9.9], "uint4"))
    array([ 0.,  5., 15., 10.], dtype=float32)
    """
    operands = (as_bytes(q.codes), q.scales, q.zero_points, q.global_scale)
    layout = scale_layout(q.is_swizzled, q.has_column_major_scales)
    return _format_dequantize.run(operands, (q.format, q.block, layout, dtype), out)


def fake_quantize(
    x: Any,
    format: str,
    *,
    block: int | str | tuple[int, int] | None = None,
    scale_rule: str | None = None,
    scale_dtype: Any = None,
    global_scale: Any = None,
    out: Array = None,
) -> Array:
    """Quantize and dequantize in one kernel. The gradient passes straight through.

    Parameters
    ----------
    x, format, block, scale_rule, scale_dtype, global_scale
        As in `quantize`.
    out : array, optional
        Takes the result.

    Returns
    -------
    array
        What `dequantize` makes of `quantize`'s result, in the float type of `x`.

    Raises
    ------
    ValueError, TypeError
        Where `quantize` raises them.

    Examples
    --------
    >>> gq.formats.fake_quantize([0.5, -3, 6, 12], "mxfp4")
    array([ 0., -3.,  6., 12.], dtype=float32)
    """
    block = format_of(format).default_block if block is None else block
    return _format_fake_quantize.run(
        (x, global_scale), (format, block, scale_rule, scale_dtype), out
    )


def _quantizing(
    x: Spec, global_scale: Spec, name: str, blocks: Cut, rule: Any, scale_dtype: Any, restores: bool
) -> Plan:
    input, format, slicing = value_type(x), format_of(name), blocks.slicing
    rule, scale_type = format.rule(rule), format.scale_type(scale_dtype)
    ranges = None if rule == "search" else _ranges_found_first(x, blocks)
    scheme = schemes.quantize(
        input, format.code, rule, scale_type, restores=restores, takes_range=ranges is not None
    )
    size = min(slicing.block_size or 1, max(x.shape[-1], 1))
    if rule == "search" and size > _LONGEST_SEARCH:
        raise ValueError(f"a block has {size} values; a search takes at most {_LONGEST_SEARCH}")

    first: list[Step | HostCall] = []
    parameters: Sequence[Any] = [1.0, math.sqrt(_ERROR_UNITS / size), 2 * size]
    found: Sequence[Any] = []
    if global_scale.scalar_type is not NoneType:
        if not format.has_global_scale:
            raise ValueError(f"global_scale is given, but {name} has none")
        parameters = [per_slice(global_scale, ()), *parameters[1:]]
        first = [HostCall(_check_global_scale, parameters[:1])] * global_scale.is_readable
    elif ranges is not None:
        first = [finder := sweep(min_max.find(input, True), ranges, (x,), (0.0,))]
        parameters = finder.results
    elif format.has_global_scale:
        first = [finder := sweep(schemes.global_scale(input), Slicing(x.shape), (x,))]
        found, parameters = finder.results, [*finder.results, *parameters[1:]]

    if restores:
        results = [Buffer(x.shape, input)]
    else:
        scales = _typed(blocks.scales_shape, scale_type)
        scales.order = blocks.scales_order
        is_padded = blocks.scale_layout and math.prod(scales.shape) != math.prod(slicing.slices)
        scales.is_zeroed = bool(is_padded)
        codes = _typed(blocks.codes_shape, quint8 if format.is_packed else np.dtype(format.code))
        results = [codes, scales, *[Buffer(scales.shape, quint8)] * format.has_zero_points]
    in_pairs = format.is_packed and not restores
    geometry = blocks.geometry(in_pairs)
    if ranges is not None and ranges.axis is not None:
        geometry = Layout(1, x.shape[0], x.shape[1] // (1 + in_pairs))
    last = Step(scheme, geometry, (Dense(x, input),), parameters, results)
    reports: Any = [*results[1:], *(() if restores else found)]
    # With a scale for the whole tensor, or with swizzled or column-major scales, the rows cannot be
    # done in separate chunks.
    return Plan((*first, last), results[:1], reports, **_by_rows(blocks, not found))


def _check_global_scale(value: float) -> None:
    """Within these bounds, every block's scale and its reciprocal are in range."""
    if not 2.0**-120 <= value <= 2.0**115:
        raise ValueError(f"global_scale is {value}; expected a number from 2^-120 to 2^115")


def _ranges_found_first(x: Spec, blocks: Cut) -> Slicing | None:
    """The slices whose ranges need a pass of their own, or None if one kernel can do both."""
    _, axis, size, _, rows = blocks.slicing
    if axis is None:
        return blocks.slicing
    # The rows of a transposed matrix are columns in memory, which a thread block sees only part of.
    is_transposed = len(x.shape) == 2 and x.order == (1, 0) and not (rows or blocks.scale_layout)
    return (
        Slicing(x.shape, 0)
        if is_transposed and size and size >= x.shape[1] > capacity.LONGEST_TURNED_ROW
        else None
    )


def _typed(shape: tuple[int, ...], dtype: DType) -> Buffer:
    return (
        Buffer(shape, quint8, label=dtype.name) if "float8" in dtype.name else Buffer(shape, dtype)
    )


def _by_rows(blocks: Cut, is_local: bool) -> dict[str, Any]:
    divides = is_local and not blocks.scale_layout and blocks.slicing.axis is not None
    return {"slicing": blocks.slicing, "whole_axes": 1} if divides else {}


@operation(tuple)
def _format_quantize(
    x: Spec,
    global_scale: Spec,
    *,
    format: str,
    block: Any,
    scale_rule: Any,
    scale_dtype: Any,
    layout: Any,
) -> Plan:
    blocks = cut(format, x.shape, block, layout)
    return _quantizing(x, global_scale, format, blocks, scale_rule, scale_dtype, restores=False)


@operation(gradient=lambda upstream, *_: (upstream,))
def _format_fake_quantize(
    x: Spec, global_scale: Spec, *, format: str, block: Any, scale_rule: Any, scale_dtype: Any
) -> Plan:
    blocks = cut(format, x.shape, block)
    return _quantizing(x, global_scale, format, blocks, scale_rule, scale_dtype, restores=True)


@operation()
def _format_dequantize(
    codes: Spec,
    scales: Spec,
    zero_points: Spec,
    global_scale: Spec,
    *,
    format: str,
    block: Any,
    layout: Any,
    dtype: Any,
) -> Plan:
    preset = format_of(format)
    _stored_type(codes, (quint8 if preset.is_packed else np.dtype(preset.code),))
    shape = (*codes.shape[:-1], *(n * (1 + preset.is_packed) for n in codes.shape[-1:]))
    blocks = cut(format, shape, block, layout)
    check_same_shape(scales, blocks.scales_shape)
    scale_type = _stored_type(scales, preset.scale_types)
    parameters: list[Parameter] = [Dense(scales, scales.dtype, blocks.scales_order), 0.0, 1.0]
    if preset.has_zero_points:
        check_same_shape(zero_points, blocks.scales_shape)
        parameters[1] = Dense(zero_points, _stored_type(zero_points, (quint8,)))
    if preset.has_global_scale:
        parameters[2] = per_slice(global_scale, ())
    result = Buffer(shape, dtypes.resolve("dtype", dtype, FLOATS))
    scheme = schemes.dequantize(preset.code, scale_type, result.dtype)
    step = Step(
        scheme,
        blocks.geometry(preset.is_packed),
        (Dense(codes, codes.dtype),),
        parameters,
        (result,),
    )
    return Plan((step,), (result,), (), in_place=False, **_by_rows(blocks, True))


def _stored_type(operand: Spec, accepted: tuple[DType, ...]) -> DType:
    """Which of the accepted types an operand holds. FP8 may also come as plain bytes."""
    for dtype in accepted:
        is_bytes = (
            operand.dtype == quint8
            and "float8" in dtype.name
            and operand.label in (None, dtype.name)
        )
        if is_bytes or (operand.dtype == dtype and not operand.label):
            return dtype
    names = " or ".join(dtype.name for dtype in accepted)
    raise TypeError(f"{operand.name} has dtype {operand.label or operand.dtype}; expected {names}")
