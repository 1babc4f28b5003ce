"""Cases for scale and zero-point quantization, and for calibration."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant import affine, calibrate, testing
from gpuquant.affine.fake_quantize import gradients
from gpuquant.core.codes import CODES, Code, resolve_code
from gpuquant.core.dtypes import FLOATS, DType, bfloat16, float16, float32
from gpuquant.verify.case import (
    SLICED_SHAPES,
    Rng,
    Trial,
    View,
    all_codes,
    cases,
    misaligned,
    noise,
    sizes_and_views,
)

_TYPES = tuple(dtype.name for dtype in CODES)
_OTHER_ROUNDINGS = ("reciprocal_even", "divide_away", "reciprocal_away", "fused_even")
_SCALES = (1.0, 0.1, 2 / 255, 1.2e-38, 3e38, 1.9999999, -0.1)
_BLOCKS = (
    ((70, 128), -1, 32),
    ((9, 640), 1, 128),
    ((30, 100), 1, 16),
    ((11, 77), 1, 10),
    ((5, 9), 1, 1),
    ((3, 9000), 1, 9000),
    ((2, 40002), 1, 40000),
    ((96, 200), 0, 32),
    ((3, 70, 6), 1, 16),
    ((300, 33), 0, 256),
    ((9, 1030), 0, 4),
    ((200, 6), 0, 200),
    ((40, 2), 0, 2),
    ((0, 8), 1, 4),
)
"""Shape, axis and block size: whole, short, odd and oversized blocks, along every axis."""


def _zero_points(rng: Rng, code: Code, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.asarray(
        rng.integers(code.zero_points[0], code.zero_points[-1] + 1, shape), code.zero_point_dtype
    )


def _hard_floats(rng: Rng, code: Code, scale: float, zero_point: int, dtype: DType) -> NDArray[Any]:
    if dtype.itemsize == 2:
        return testing.every_value(dtype)
    steps: NDArray[Any]
    if code.is_float8:
        values = testing.every_value(code.dtype).astype(np.float64)
        steps = (values[1:] + values[:-1]) / 2
    else:
        bits = 4 if code.is_packed else 8 * code.dtype.itemsize
        steps = rng.integers(-(2**bits), 2**bits, 2000) + 0.5
    ties = testing.neighbours((steps * float(np.float32(scale))).astype(dtype))
    return np.concatenate([ties, testing.special_values(dtype)])


@cases(code_type=_TYPES, rounding=("divide_even",), dtype=(float32,))
@cases(code_type=("int8", "uint16"), rounding=_OTHER_ROUNDINGS, dtype=(float32,))
@cases(
    code_type=("int8", "int4", "float8_e4m3fn"),
    rounding=("divide_even",),
    dtype=(float16, bfloat16),
)
def affine_quantize(rng: Rng, code_type: str, rounding: str, dtype: DType) -> Iterator[Trial]:
    code = resolve_code("dtype", code_type)
    for scale in (*_SCALES, *10 ** rng.uniform(-6, 6, 12 if dtype == float32 else 0)):
        zero_point = int(_zero_points(rng, code, ()))
        with np.errstate(all="ignore"):
            x = _hard_floats(rng, code, scale, zero_point, dtype)
        yield partial(affine.quantize, x, scale, zero_point, code_type, rounding=rounding)


@cases(code_type=_TYPES, dtype=(float32,))
@cases(code_type=("int4", "float8_e4m3fn"), dtype=(float16,))
def affine_dequantize(rng: Rng, code_type: str, dtype: DType) -> Iterator[Trial]:
    code = resolve_code("dtype", code_type)
    codes = all_codes(rng, code.storage)
    options: dict[str, Any] = {"code_type": code_type, "output_dtype": dtype}
    options["shape"] = (2 * codes.size,) if code.is_packed else None
    for scale in _SCALES:
        yield partial(affine.dequantize, codes, scale, int(_zero_points(rng, code, ())), **options)


def _slicings() -> Iterator[tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]]:
    """A shape, the shape of its scales, and the options that say so."""
    yield (37,), (), {}
    yield (40001,), (), {}
    for shape, axis in SLICED_SHAPES:
        yield shape, (shape[axis],), {"axis": axis}
    for shape, axis, size in _BLOCKS:
        slices = [*shape]
        slices[axis] = -(-shape[axis] // size)
        yield shape, tuple(slices), {"axis": axis, "block_size": size}


@cases(code_type=("uint8", "int4"))
def affine_slices_and_blocks(rng: Rng, code_type: str) -> Iterator[Trial]:
    code = resolve_code("dtype", code_type)
    for shape, slices, options in _slicings():
        scale, zero_point = (
            np.asarray(rng.uniform(0.01, 1, slices), float32),
            _zero_points(rng, code, slices),
        )
        yield partial(
            affine.quantize, noise(rng, shape, float32), scale, zero_point, code_type, **options
        )
        codes = noise(
            rng, ((math.prod(shape) + 1) // 2,) if code.is_packed else shape, code.storage
        )
        yield partial(
            affine.dequantize, codes, scale, zero_point, code_type=code_type, shape=shape, **options
        )


def _gradients(options: tuple[Any, ...], for_scale: bool, upstream: Any, *operands: Any) -> Any:
    return gradients(upstream, operands, options, (True, for_scale))


@cases(code_type=_TYPES, rounding=("divide_even",), dtype=(float32,))
@cases(
    code_type=("int8",), rounding=("reciprocal_even", "divide_away", "fused_even"), dtype=(float32,)
)
@cases(code_type=("int4",), rounding=("divide_even",), dtype=(bfloat16,))
def affine_fake_quantize(rng: Rng, code_type: str, rounding: str, dtype: DType) -> Iterator[Trial]:
    code = resolve_code("dtype", code_type)
    for scale in _SCALES:
        zero_point = int(_zero_points(rng, code, ()))
        with np.errstate(all="ignore"):
            x = _hard_floats(rng, code, scale, zero_point, dtype)
        yield partial(affine.fake_quantize, x, scale, zero_point, code_type, rounding=rounding)
        options, upstream = (code_type, None, None, rounding), noise(rng, x.shape, dtype)
        yield partial(_gradients, options, False, upstream, x, scale, zero_point)
        # A scale for each element, so that no sum depends on its order.
        each, scales = (code_type, 0, None, rounding), np.full(x.shape, scale, float32)
        yield partial(_gradients, each, True, upstream, x, scales, zero_point)


@cases(code_type=("int4",))
def affine_fake_quantize_slices_and_blocks(rng: Rng, code_type: str) -> Iterator[Trial]:
    for shape, slices, cut in _slicings():
        # Eighths and powers of two, whose sums are exact in any order.
        x, upstream = (np.float32(rng.integers(-40, 41, shape) / 8) for _ in range(2))
        scale = np.asarray(2.0 ** rng.integers(-2, 2, slices), float32)
        zero_point = _zero_points(rng, resolve_code("dtype", code_type), slices)
        yield partial(affine.fake_quantize, x, scale, zero_point, code_type, **cut)
        options = (code_type, cut.get("axis"), cut.get("block_size"), "divide_even")
        for for_scale in (False, True):
            yield partial(_gradients, options, for_scale, upstream, x, scale, zero_point)


def _dynamic(x: Any, dtype: str, **options: Any) -> tuple[Any, ...]:
    """quantize_dynamic, with the zero point in a type that every array library can hold."""
    codes, scale, zero_point = affine.quantize_dynamic(x, dtype, **options)
    return (
        codes,
        scale,
        testing.as_arrays(zero_point)[0].astype(resolve_code("dtype", dtype).zero_point_dtype),
    )


@cases(code_type=("int8",), dtype=(float32, float16))
@cases(code_type=("uint8", "uint4"), dtype=(float32,))
def affine_dynamic_slices_and_blocks(rng: Rng, code_type: str, dtype: DType) -> Iterator[Trial]:
    for shape, _, options in _slicings():
        x = noise(rng, shape, dtype)
        x[rng.random(shape) < 0.01] = rng.choice([np.nan, np.inf, -np.inf])
        yield partial(_dynamic, x, code_type, symmetric=code_type == "int8", **options)
    view = View(noise(rng, (641,), dtype), misaligned((10, 64)))
    yield partial(_dynamic, view, code_type, symmetric=code_type == "int8", axis=0)


@cases(code_type=("int8", "uint4"))
def affine_dynamic_long_blocks(rng: Rng, code_type: str) -> Iterator[Trial]:
    """The blocks are so few and so long that a GPU cuts each into parts."""
    x = noise(rng, (1, 3 * 70_002 - 5000), float32)
    options: dict[str, Any] = {"axis": 1, "block_size": 70_002}
    yield partial(_dynamic, x, code_type, symmetric=code_type == "int8", **options)
    yield partial(affine.quantize, x, np.array([[0.1, 0.2, 0.3]], float32), 1, code_type, **options)


@cases(code_type=_TYPES)
def affine_dynamic_extremes(rng: Rng, code_type: str) -> Iterator[Trial]:
    specials = testing.special_values(float32)
    rows = np.stack(np.meshgrid(specials, specials), axis=-1).reshape(-1, 2)
    has_zero_points = len(resolve_code("dtype", code_type).zero_points) > 1
    for symmetric in [True] * (code_type[0] != "u") + [False] * has_zero_points:
        yield partial(_dynamic, rows, code_type, axis=0, symmetric=symmetric)


@cases(code_type=("int8", "uint8", "int16"), source=("calibration",))
@cases(code_type=("int8",), source=("fake_quant",))
def affine_from_range(rng: Rng, code_type: str, source: str) -> Iterator[Trial]:
    low, high = np.array([*testing.random_ranges(rng, 600), (-1e-7, 2e-7)], float32).T
    # These put the zero point on a tie.
    steps = rng.integers(0, 255, 600) + 0.5
    low, high = (
        np.append(low, -steps * high[:600] ** 2),
        np.append(high, (255 - steps) * high[:600] ** 2),
    )
    keep = low < high
    yield partial(
        affine.from_range,
        low[keep].astype(float32),
        high[keep].astype(float32),
        code_type,
        source=source,
    )


@cases(code_type=("int8", "int4", "float8_e4m3fn"))
def affine_symmetric_range(rng: Rng, code_type: str) -> Iterator[Trial]:
    low, high = np.array([*testing.random_ranges(rng, 100), (0, 0)], float32).T.copy()
    yield partial(affine.from_range, low, high, code_type, symmetric=True)


def _accumulated(calibrator: calibrate.Calibrator, *batches: Any) -> tuple[Any, ...]:
    fresh = type(calibrator)(**calibrator.__getstate__()["settings"])
    for batch in batches:
        fresh.update(batch)
    state = fresh.__getstate__()
    return np.array(state["low"]), np.array(state["high"]), np.array([*state["counts"].items()])


@cases(dtype=FLOATS)
def calibration(rng: Rng, dtype: DType) -> Iterator[Trial]:
    histogram = calibrate.Percentile(99)
    yield partial(_accumulated, histogram, *sizes_and_views(rng, dtype))
    yield partial(
        _accumulated,
        histogram,
        testing.every_value(bfloat16 if dtype == float32 else dtype).astype(dtype),
    )
    yield partial(
        _accumulated, histogram, np.maximum(noise(rng, (1_100_000,), float32) - 4, 0).astype(dtype)
    )
    for shape, axis in (((700, 3), 1), ((3, 20000), 0)):
        batches = (
            noise(rng, shape, dtype),
            np.full(shape, np.inf, dtype),
            noise(rng, shape, dtype),
        )
        yield partial(_accumulated, calibrate.MinMax(axis), *batches)
