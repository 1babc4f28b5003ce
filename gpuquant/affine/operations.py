"""quantize, dequantize and quantize_dynamic."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuquant.affine.codes import (
    Code,
    check_agreement,
    code_of,
    logical_shape,
    named_by,
    resolve_code,
    stored_shape,
)
from gpuquant.affine.nibbles import run_packed
from gpuquant.affine.parameters import is_single, take_scale, take_zero_point
from gpuquant.affine.schemes import dequantize_scheme, dynamic_schemes, quantize_scheme
from gpuquant.arrays import NUMPY, Array, locate
from gpuquant.backends.protocol import Parameter
from gpuquant.call import Call
from gpuquant.dtypes import float32, label_of, quint8
from gpuquant.geometry import Blocks, Layout, ceil_div, check_axis
from gpuquant.lazy import is_lazy, on_dask
from gpuquant.parameters import check_count, check_flag
from gpuquant.ranges import running_min_max_scheme
from gpuquant.scheme import Scheme

_LONGEST_HELD_ROW = 32768
"""What one block of a GPU holds in registers. A longer row is shared by many, and read twice."""
_LONGEST_HELD_COLUMN = 128
_SHORTEST_ROW = 32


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
    block_size: int | None = None,
    rounding: str = "divide_even",
    out: Array = None,
) -> Array:
    """round(x / scale) + zero_point, saturated. NaN becomes the zero point, except in FP8.

    `scale` is one value, one for each index along `axis`, or with `block_size` one for each block
    along `axis`. `rounding` is "divide_even" (ONNX), "reciprocal_even" (LiteRT's default) or
    "divide_away" (LiteRT's reference kernels). Codes carry their type. 4-bit codes are flat
    uint8, two to a byte.
    """
    if is_lazy(x):
        return on_dask(out).affine_quantize(x, scale, zero_point, dtype, axis, block_size, rounding)
    call, code = Call("x", x), resolve_code("dtype", dtype)
    check_agreement(code, named_by(zero_point), "dtype")
    geometry, parameters = _take_parameters(call, code, scale, zero_point, axis, block_size)
    scheme = quantize_scheme(call.dtype, code, rounding)
    return _encode(call, code, scheme, geometry, parameters, out)[0]


def dequantize(
    codes: Any,
    scale: Any,
    zero_point: Any,
    *,
    axis: int | None = None,
    block_size: int | None = None,
    code_type: Any = None,
    shape: Sequence[int] | None = None,
    output_dtype: Any = float32,
    out: Array = None,
) -> Array:
    """(codes - zero_point) * scale, in float32 and then rounded to `output_dtype`.

    For uint8 that holds FP8 or 4-bit codes, `code_type` or a typed zero point must say so. Packed
    4-bit codes also need their `shape`.
    """
    if is_lazy(codes):
        options = (axis, block_size, code_type, shape, output_dtype)
        return on_dask(out).affine_dequantize(codes, scale, zero_point, *options)
    library, array = locate("codes", codes, codes=True)
    stored = library.dtype(array)
    code = code_of(stored, code_type, zero_point)
    is_packed = code.is_packed and stored != code.dtype
    # One of ml_dtypes' or torch's own small types is read as bytes.
    call = Call(
        "codes",
        codes,
        (code.storage,),
        view=quint8 if stored == code.dtype != code.storage or label_of(stored) else None,
    )
    call.shape = logical_shape(code if is_packed else None, call.shape, shape)
    geometry, parameters = _take_parameters(call, code, scale, zero_point, axis, block_size, False)
    scheme = dequantize_scheme(code, output_dtype)
    return _run(call, code if is_packed else None, scheme, geometry, parameters, call.shape, out)[0]


def quantize_dynamic(
    x: Any,
    dtype: Any,
    *,
    axis: int | None = None,
    block_size: int | None = None,
    symmetric: bool = True,
    out: Array = None,
) -> DynamicQuantize:
    """Quantizes with the scale and zero point that suit the finite values of each slice or block.

    Symmetric: scale = max|x| / largest code, and zero point 0. Otherwise as ONNX's
    DynamicQuantizeLinear. All zeros get scale 1.
    """
    call, code = Call("x", x), resolve_code("dtype", dtype)
    surveying, from_range = dynamic_schemes(call.dtype, code, check_flag("symmetric", symmetric))
    geometry = _slice(call, axis, block_size)
    parameters: Sequence[Parameter] = ()
    if not isinstance(geometry, Blocks):
        outer, channels, inner = geometry
        if outer == 1 and channels and 0 < inner <= _LONGEST_HELD_ROW:
            geometry = Blocks(channels, inner, 1, inner)
        else:
            call.layout = geometry
            parameters = call.run(running_min_max_scheme(call.dtype, True), (math.inf, -math.inf))
    scheme = from_range if parameters else surveying
    codes, scale, zero_point = _encode(call, code, scheme, geometry, parameters, out)
    # Only NumPy can hold a zero point that names every code type.
    if call.home is NUMPY:
        zero_point = zero_point.astype(code.dtype, copy=False)
    return DynamicQuantize(codes, scale, zero_point)


def _slice(call: Call, axis: int | None, block_size: int | None) -> Layout | Blocks:
    """Divides the call's shape, and sets its slices_shape."""
    if block_size is None:
        call.slice_along(axis)
        return call.layout
    size = int(check_count("block_size", block_size, 1, 2**52))
    if axis is None:
        raise ValueError(f"block_size is {size}, but axis is None; expected the axis to cut")
    shape, axis = tuple(call.shape), check_axis(axis, len(call.shape))
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    call.slices_shape = (*before, ceil_div(length, size), *after)
    if not math.prod(shape):
        return 1, 0, 0
    outer, inner, size = math.prod(before), math.prod(after), min(size, length)
    if inner == 1 and length % size == 0 and size >= _SHORTEST_ROW:
        return 1, outer * length // size, size  # Whole blocks along the last axis are just rows.
    if outer == 1 and size == length > _LONGEST_HELD_COLUMN:
        return length, inner, 1  # One block down each column is just the last axis.
    return Blocks(outer, length, inner, size)


def _take_parameters(
    call: Call,
    code: Code,
    scale: Any,
    zero_point: Any,
    axis: int | None,
    block_size: int | None,
    divides: bool = True,
) -> tuple[Layout | Blocks, tuple[Parameter, Parameter]]:
    # As in ONNX, one scale is for the whole tensor, whatever the axis.
    if axis is not None and block_size is None and is_single(scale) and is_single(zero_point):
        axis = None
    geometry = _slice(call, axis, block_size)
    return geometry, (
        take_scale(call, scale, divides=divides),
        take_zero_point(call, code, zero_point),
    )


def _encode(
    call: Call,
    code: Code,
    scheme: Scheme,
    geometry: Layout | Blocks,
    parameters: Sequence[Parameter],
    out: Array,
) -> list[Array]:
    """As _run, for a scheme whose output is codes, which are given their type."""
    shape = stored_shape(code, call.shape)
    if code.dtype == code.storage:
        return _run(call, code, scheme, geometry, parameters, shape, out)
    is_typed = (
        out is not None and code.is_float8 and str(code.dtype) in str(getattr(out, "dtype", ""))
    )
    target = call.home.reinterpret(out, quint8) if is_typed else out
    codes, *reports = _run(call, code, scheme, geometry, parameters, shape, target)
    return [out if is_typed else call.home.typed(codes, code.dtype, call.shape), *reports]


def _run(
    call: Call,
    code: Code | None,
    scheme: Scheme,
    geometry: Layout | Blocks,
    parameters: Sequence[Parameter],
    shape: tuple[int, ...],
    out: Array,
) -> list[Array]:
    results = call.allocate(scheme, shape, out)
    if geometry[1] and code is not None and code.is_packed:
        run_packed(call, scheme, geometry, parameters, results)
    elif geometry[1]:
        call.backend.run(scheme, geometry, call.library, (call.input,), parameters, results)
    return call.export(results, out)
