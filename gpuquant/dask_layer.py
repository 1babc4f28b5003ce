"""The operations on Dask arrays: the same calls on each chunk, with ranges that are global."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

import gpuquant as gq
from gpuquant.affine.codes import code_of, logical_shape, resolve_code
from gpuquant.arrays import NUMPY, Array, locate
from gpuquant.calibrate import Calibrator
from gpuquant.call import Call
from gpuquant.dtypes import FLOATS, QUANTIZED, DType, float32, resolve
from gpuquant.geometry import ceil_div, check_axis
from gpuquant.lazy import is_lazy
from gpuquant.parameters import check_count
from gpuquant.ranges import running_min_max_scheme
from gpuquant.requantization import shrink_to


def quantize(
    x: da.Array, low: Any, high: Any, axis: int | None, **options: Any
) -> tuple[da.Array, ...]:
    call = partial(gq.quantize, axis=axis, **options)
    codes = _map(
        lambda *arguments: call(*arguments).output,
        resolve("T", options["T"], QUANTIZED),
        x,
        (low, high),
        axis,
    )
    # The range in use depends on no element, so an empty tensor with the same slices gives it.
    slices = () if axis is None else (x.shape[axis],)
    nothing = np.empty_like(x._meta, shape=(0, *slices))
    used = dask.delayed(call)(nothing, *_frozen(low, high), axis=None if axis is None else 1)
    return codes, *_fields(used, (1, 2), slices, x)


def dequantize(codes: da.Array, low: Any, high: Any, axis: int | None, **options: Any) -> da.Array:
    dtype = resolve("dtype", options["dtype"], FLOATS)
    return _map(partial(gq.dequantize, axis=axis, **options), dtype, codes, (low, high), axis)


def min_max(x: da.Array, axis: int | None) -> tuple[da.Array, da.Array]:
    axis = None if axis is None else check_axis(axis, x.ndim)
    if not x.size:
        zeros = da.zeros_like(x, float32, shape=() if axis is None else (x.shape[axis],), chunks=-1)
        return zeros, zeros
    x = _without_empty_chunks(x)

    def of_chunk(chunk: Array) -> Array:
        call = Call("x", chunk, FLOATS, axis)
        found = call.export(
            call.run(running_min_max_scheme(call.dtype, False), (math.inf, -math.inf))
        )
        return np.stack(found, axis=-1).reshape(*_spread(chunk.shape, axis), 2)

    chunks = [sizes if n == axis else (1,) * len(sizes) for n, sizes in enumerate(x.chunks)]
    meta = np.empty_like(x._meta, float32, shape=(0,) * (x.ndim + 1))
    found = x.map_blocks(of_chunk, chunks=(*chunks, (2,)), new_axis=x.ndim, meta=meta)
    others = tuple(n for n in range(x.ndim) if n != axis)
    low, high = found[..., 0].min(others), found[..., 1].max(others)
    return da.where(low > high, float32.type(0), low), da.where(low > high, float32.type(0), high)


def shrink(codes: da.Array, low: Any, high: Any, out_type: Any) -> tuple[da.Array, ...]:
    # The least and the greatest code give the same range as all of them.
    filled = _without_empty_chunks(codes)
    ends = da.stack([filled.min(), filled.max()]) if codes.size else codes.ravel()
    used = dask.delayed(gq.quantize_down_and_shrink_range)(ends, *_frozen(low, high), out_type)
    bounds = _fields(used, (1, 2), (), codes)
    dtype = resolve("out_type", out_type, (gq.quint8, gq.qint8))
    return _map(partial(shrink_to, dtype), dtype, codes, (low, high, *bounds), None), *bounds


def affine_quantize(
    x: da.Array,
    scale: Any,
    zero_point: Any,
    dtype: Any,
    axis: int | None,
    block_size: int | None,
    rounding: str,
) -> da.Array:
    code = resolve_code("dtype", dtype)
    call = partial(
        gq.affine.quantize, dtype=dtype, axis=axis, block_size=block_size, rounding=rounding
    )
    x = _in_whole_units(
        x[None] if code.is_packed and not x.ndim else x, axis, block_size, code.is_packed
    )
    flat = (
        {"chunks": (_packed_chunks(x),), "drop_axis": [*range(1, x.ndim)]} if code.is_packed else {}
    )
    typed = NUMPY if isinstance(x._meta, np.ndarray) else locate("x", x._meta)[0]
    stored = typed.typed(np.empty_like(x._meta, code.storage, shape=(0,)), code.dtype, (0,)).dtype
    return _map(
        call,
        code.dtype if code.dtype == code.storage else stored,
        x,
        (scale, zero_point),
        axis,
        block_size,
        None,
        **flat,
    )


def affine_dequantize(
    codes: da.Array,
    scale: Any,
    zero_point: Any,
    axis: int | None,
    block_size: int | None,
    code_type: Any,
    shape: Sequence[int] | None,
    output_dtype: Any,
) -> da.Array:
    code = code_of(codes.dtype, code_type, zero_point._meta if is_lazy(zero_point) else zero_point)
    is_packed = code.is_packed and codes.dtype != code.dtype
    shape = logical_shape(code if is_packed else None, codes.shape, shape)
    dtype, parameters = resolve("output_dtype", output_dtype, FLOATS), (scale, zero_point)
    call = partial(
        gq.affine.dequantize,
        axis=axis,
        block_size=block_size,
        code_type=code.dtype,
        output_dtype=dtype,
    )
    if not is_packed:
        return _map(
            call,
            dtype,
            _in_whole_units(codes, axis, block_size, False),
            parameters,
            axis,
            block_size,
        )

    row = (shape or (1,))[1:]
    rows = max(2 * codes.chunksize[0] // max(math.prod(row), 1), 1)
    like = _in_whole_units(da.empty(shape or (1,), chunks=(rows, *row)), axis, block_size, True)

    def on_rows(packed: Array, count: Any, *values: Any) -> Array:
        return call(packed, *values, shape=(int(count.item()), *row))

    as_rows = (slice(None), *(None,) * len(row))
    packed = codes.ravel().rechunk((_packed_chunks(like),))[as_rows]
    counts = da.from_array(np.array(like.chunks[0]), 1)[as_rows]
    return _map(on_rows, dtype, packed, parameters, axis, block_size, like, counts).reshape(shape)


def calibrate(empty: Calibrator, x: da.Array) -> Calibrator:
    if empty.axis is not None:
        x = x.rechunk({check_axis(empty.axis, x.ndim): -1})
    parts = [dask.delayed(_updated)(empty, chunk) for chunk in x.to_delayed().flat]
    while len(parts) > 1:
        parts = [dask.delayed(_merged)(*parts[n : n + 8]) for n in range(0, len(parts), 8)]
    return parts[0].compute()  # type: ignore[no-any-return]


def _updated(empty: Calibrator, chunk: Array) -> Calibrator:
    return copy.deepcopy(empty).update(chunk)


def _merged(first: Calibrator, *others: Calibrator) -> Calibrator:
    total = copy.deepcopy(first)
    for other in others:
        total.merge(other)
    return total


def _map(
    function: Callable[..., Array],
    dtype: DType,
    x: da.Array,
    parameters: Sequence[Any],
    axis: int | None,
    block_size: int | None = None,
    like: da.Array | None = None,
    *lined_up: da.Array,
    **result: Any,
) -> da.Array:
    """function(chunk, *its part of each parameter) for every chunk, which `like` describes."""
    like = x if like is None else like
    axis = None if axis is None else check_axis(axis, like.ndim)
    parts = [_chunked(value, like, axis, block_size) for value in parameters]

    def on_chunk(chunk: Array, *values: Any) -> Array:
        if block_size is None:
            values = tuple(v.reshape(-1) if hasattr(v, "reshape") else v for v in values)
        return function(chunk, *values)

    result = {"chunks": like.chunks} | result
    meta = np.empty_like(x._meta, dtype, shape=(0,) * len(result["chunks"]))
    return da.map_blocks(on_chunk, x, *lined_up, *parts, meta=meta, **result)


def _chunked(parameter: Any, x: da.Array, axis: int | None, block_size: int | None) -> Any:
    """A parameter in chunks that line up with those of x."""
    if parameter is None or type(parameter) in (int, float):
        return parameter
    if not is_lazy(parameter):
        # A copy, because the caller may change it before the chunks run.
        known = copy.deepcopy(locate("a parameter", parameter)[1])
        parameter = da.from_array(known, -1, asarray=False, name=False)
    if parameter.size == 1:
        return parameter.reshape(())
    if axis is None:
        chunks: list[Any] = []
    elif block_size is None:
        chunks = [x.chunks[axis]]
    else:
        chunks = [*x.chunks]
        chunks[axis] = tuple(ceil_div(size, block_size) for size in x.chunks[axis])
    if parameter.shape != (expected := tuple(map(sum, chunks))):
        raise ValueError(f"a range or scale has shape {parameter.shape}; expected {expected}")
    parameter = parameter.rechunk(tuple(chunks))
    return (
        parameter
        if block_size
        else parameter[tuple(slice(None) if n == axis else None for n in range(x.ndim))]
    )


def _frozen(*values: Any) -> list[Any]:
    return [value if is_lazy(value) else copy.deepcopy(value) for value in values]


def _without_empty_chunks(x: da.Array) -> da.Array:
    """Dask's own reductions raise on them."""
    return x.rechunk(tuple(tuple(filter(None, sizes)) or (0,) for sizes in x.chunks))


def _spread(shape: tuple[int, ...], axis: int | None) -> list[int]:
    return [size if n == axis else 1 for n, size in enumerate(shape)]


def _fields(
    result: Any, fields: tuple[int, ...], shape: tuple[int, ...], like: da.Array
) -> list[da.Array]:
    meta = np.empty_like(like._meta, float32, shape=(0,) * len(shape))
    return [da.from_delayed(result[field], shape, meta=meta) for field in fields]


def _in_whole_units(
    x: da.Array, axis: int | None, block_size: int | None, is_packed: bool
) -> da.Array:
    """x in chunks that split no block. Packed codes also need an even number of whole rows."""
    units = dict.fromkeys(range(x.ndim) if is_packed else (), 2)
    if block_size is not None and axis is not None:
        size = int(check_count("block_size", block_size, 1, 2**52))
        units[check_axis(axis, x.ndim)] = size * (2 if is_packed else 1)
    chunks = {n: max(x.chunksize[n] // unit, 1) * unit for n, unit in units.items()}
    if is_packed:
        # As many elements to a chunk as before.
        rows = math.prod(x.chunksize) // max(math.prod(x.shape[1:]), 1)
        chunks = dict.fromkeys(units, -1) | {0: max(rows // units[0], 1) * units[0]}
    return x.rechunk(chunks) if chunks else x


def _packed_chunks(x: da.Array) -> tuple[int, ...]:
    return tuple(ceil_div(rows * math.prod(x.shape[1:]), 2) for rows in x.chunks[0])
