"""quantize, dequantize and quantize_dynamic."""

import math
import operator
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from gpuquant import dtypes
from gpuquant.affine.codes import (
    CODES,
    Code,
    check_agreement,
    is_single,
    named_by,
    resolve_code,
    take_scale,
    take_zero_point,
)
from gpuquant.affine.nibbles import run_packed
from gpuquant.arrays import NUMPY, Array, locate
from gpuquant.backends.protocol import Parameter
from gpuquant.call import Call
from gpuquant.dtypes import FLOATS, DType, float32, quint8
from gpuquant.geometry import Blocks, Layout, ceil_div, check_axis
from gpuquant.lazy import is_lazy, on_dask
from gpuquant.parameters import check_choice, check_count, check_flag
from gpuquant.ranges import running_min_max_scheme
from gpuquant.reference import affine as reference
from gpuquant.scheme import Scheme

_ROUNDINGS = {
    "divide_even": ("DivideBy", "Ties::kEven"),
    "reciprocal_even": ("TimesReciprocal", "Ties::kEven"),
    "divide_away": ("DivideBy", "Ties::kAway"),
}
_LONGEST_HELD_ROW = 32768
"""What one block of a GPU holds in registers. A longer row is shared by many, and read twice."""
_SHORTEST_TABLED_BLOCK = 32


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
    "divide_away" (LiteRT's reference kernels). FP8 codes are uint8. 4-bit codes are flat uint8,
    two to a byte.
    """
    if is_lazy(x):
        return on_dask(out).affine_quantize(x, scale, zero_point, dtype, axis, block_size, rounding)
    call, code = Call("x", x), resolve_code("dtype", dtype)
    check_agreement(code, named_by(zero_point), "dtype")
    geometry, parameters = _take_parameters(call, code, scale, zero_point, axis, block_size)
    scheme = _quantize_scheme(call.dtype, code, rounding)
    return _run(call, code, scheme, geometry, parameters, _stored_shape(code, call.shape), out)[0]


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
    library, array = locate("codes", codes)
    stored = library.dtype(array)
    code = code_of(stored, code_type, zero_point)
    is_packed = code.is_packed and stored != code.dtype
    if stored == code.dtype != code.storage:  # One of ml_dtypes' or torch's own small types.
        codes = library.reinterpret(array, quint8)
    call = Call("codes", codes, (code.storage,))
    call.shape = logical_shape(code if is_packed else None, call.shape, shape)
    geometry, parameters = _take_parameters(call, code, scale, zero_point, axis, block_size)
    scheme = _dequantize_scheme(code, output_dtype)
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
    surveying, from_range = _dynamic_schemes(call.dtype, code, check_flag("symmetric", symmetric))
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
    codes, scale, zero_point = _run(
        call, code, scheme, geometry, parameters, _stored_shape(code, call.shape), out
    )
    # Only NumPy can hold a zero point that names every code type.
    return DynamicQuantize(
        codes,
        scale,
        zero_point.astype(code.dtype, copy=False) if call.home is NUMPY else zero_point,
    )


def code_of(stored: DType, code_type: Any, zero_point: Any) -> Code:
    """What an array of dtype `stored` holds."""
    named = named_by(zero_point)
    if code_type is not None:
        code = resolve_code("code_type", code_type)
    elif stored == quint8 and named is not None and named.storage == quint8:
        code = named
    else:
        code = CODES.get(stored) or resolve_code("the dtype of codes", stored)
    check_agreement(code, named, "the code type")
    return code


def logical_shape(packed: Code | None, stored: tuple[int, ...], shape: Any) -> tuple[int, ...]:
    if shape is None:
        if packed:
            raise ValueError(
                f"shape is None; expected the shape of the packed {packed.dtype} codes"
            )
        return stored
    wanted = tuple(map(operator.index, shape))
    expected = _stored_shape(packed, wanted) if packed else wanted
    if (
        min(wanted, default=0) < 0
        or (math.prod(stored),) * bool(packed) + tuple(stored) * (not packed) != expected
    ):
        raise ValueError(
            f"codes has shape {tuple(stored)}, but shape {wanted} needs {expected}; "
            "if they are 4-bit codes, see that code_type says so"
        )
    return wanted


def _stored_shape(code: Code, shape: tuple[int, ...]) -> tuple[int, ...]:
    return ((math.prod(shape) + 1) // 2,) if code.is_packed else shape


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
    return Blocks(math.prod(before), length, math.prod(after), min(size, length))


def _take_parameters(
    call: Call, code: Code, scale: Any, zero_point: Any, axis: int | None, block_size: int | None
) -> tuple[Layout | Blocks, tuple[Parameter, Parameter]]:
    # As in ONNX, one scale is for the whole tensor, whatever the axis.
    if axis is not None and block_size is None and is_single(scale) and is_single(zero_point):
        axis = None
    geometry = _slice(call, axis, block_size)
    if isinstance(geometry, Blocks):
        outer, length, inner, size = geometry
        if inner == 1 and length % size == 0 and size >= _SHORTEST_TABLED_BLOCK:
            geometry = (1, outer * length // size, size)  # Just many short rows.
    return geometry, (take_scale(call, scale), take_zero_point(call, code, zero_point))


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


def quantizer(code: Code, rounding: str) -> tuple[tuple[DType | str, ...], Any]:
    """The template arguments of AffineQuantize, and its reference."""
    check_choice("rounding", rounding, _ROUNDINGS)
    if code.is_float8 and rounding == "divide_away":
        raise ValueError(f"rounding is 'divide_away', but {code.dtype} rounds ties to even")
    formula = partial(reference.quantize, dtype=code.dtype, rounding=rounding)
    return (code.struct, *_ROUNDINGS[rounding]), formula


@cache
def _quantize_scheme(input: DType, code: Code, rounding: str) -> Scheme:
    parameters = (float32, code.carrier)
    return Scheme(
        "affine", "AffineQuantize", *quantizer(code, rounding), input, code.storage, parameters
    )


@cache
def _dequantize_scheme(code: Code, output_dtype: Any) -> Scheme:
    output = dtypes.resolve("output_dtype", output_dtype, FLOATS)
    formula = partial(reference.dequantize, dtype=code.dtype)
    parameters = (float32, code.carrier)
    return Scheme(
        "affine", "AffineDequantize", (code.struct,), formula, code.storage, output, parameters
    )


@cache
def _dynamic_schemes(input: DType, code: Code, symmetric: float) -> tuple[Scheme, Scheme]:
    """One that surveys its slice, and one that is told the slice's range."""
    if symmetric and code.dtype.name.startswith("u"):
        raise ValueError(
            f"dtype is {code.dtype}, which has no negative codes; pass symmetric=False"
        )
    if not symmetric and len(code.zero_points) == 1:
        raise ValueError(f"symmetric is False, but {code.dtype} has no zero point other than 0")
    arguments = (code.struct, code.carrier, "Peak" if symmetric else "Reach")
    formula = partial(reference.dynamic, dtype=code.dtype, symmetric=bool(symmetric))
    make = partial(Scheme, "affine", "DynamicQuantize", arguments, formula, input, code.storage)
    reports = (float32, code.carrier)
    return make((), reports), make((float32, float32), reports)
