"""Cases for the operations that mirror tf.quantization."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

import gpuquant as gq
from gpuquant import testing
from gpuquant.core.dtypes import FLOATS, QUANTIZED, DType, bfloat16, float16, float32, float64
from gpuquant.schemes.quantize import MODES
from gpuquant.verify.case import (
    Rng,
    Trial,
    View,
    all_codes,
    cases,
    misaligned,
    noise,
    probes,
    sizes_and_views,
    sliced,
)

_HALVES = (float16, bfloat16)
_WIDE_CODES = (gq.qint32, gq.qint16, gq.quint16)
_QUANTIZE_MODES = (*MODES, "SCALED_TO_EVEN")
_EDGE_RANGES = (
    (-1.0, 1.0),
    (-0.0, 255.0),
    (0.0, 0.0),
    (0.0, 1e-37),
    (-1e-33, 1e-33),
    (-1e38, 1e38),
)


def _ranges(rng: Rng, dtype: DType) -> list[tuple[float, float]]:
    """Ranges to try. 16-bit types get fewer, since each of their trials holds every value."""
    if dtype.itemsize == 2:
        return [(-1.0, 1.0), *testing.random_ranges(rng, 2)]
    return [*_EDGE_RANGES, *testing.random_ranges(rng, 6)]


def _mode_options(mode: str) -> dict[str, Any]:
    if mode == "SCALED_TO_EVEN":
        return {"mode": "SCALED", "round_mode": "HALF_TO_EVEN"}
    return {"mode": mode}


@cases(mode=_QUANTIZE_MODES, code=QUANTIZED, dtype=(float32,))
@cases(mode=_QUANTIZE_MODES, code=(gq.qint8,), dtype=_HALVES)
def quantize(rng: Rng, mode: str, code: DType, dtype: DType) -> Iterator[Trial]:
    options = cycle([(False, 0.01), (True, 0.01), (False, 0.0), (True, 0.0), (False, 0.5)])
    for (low, high), (narrow, width) in zip(_ranges(rng, dtype), options, strict=False):
        call = partial(
            gq.quantize,
            min_range=low,
            max_range=high,
            T=code,
            narrow_range=narrow,
            ensure_minimum_range=width,
            **_mode_options(mode),
        )
        yield partial(call, probes(call, low, high, dtype))


@cases(mode=tuple(MODES), code=QUANTIZED, dtype=(float32,))
@cases(mode=tuple(MODES), code=(gq.qint16,), dtype=_HALVES)
def dequantize(rng: Rng, mode: str, code: DType, dtype: DType) -> Iterator[Trial]:
    ranges = [*_ranges(rng, code), (2.0, -3.0), (-1e-4, 1e-4), (-7e4, 7e4)]
    for (low, high), narrow in zip(ranges, cycle([False, True])):
        codes = all_codes(rng, code)
        yield partial(gq.dequantize, codes, low, high, mode, narrow_range=narrow, dtype=dtype)


@cases(mode=tuple(MODES), dtype=(float32,))
@cases(mode=("SCALED",), dtype=(bfloat16,))
def quantize_per_axis(rng: Rng, mode: str, dtype: DType) -> Iterator[Trial]:
    for x, axis, low, high in sliced(rng, dtype):
        yield partial(gq.quantize, x, low, high, gq.qint8, mode, axis=axis)


@cases(mode=tuple(MODES))
def dequantize_per_axis(rng: Rng, mode: str) -> Iterator[Trial]:
    for codes, axis, low, high in sliced(rng, gq.qint8):
        yield partial(gq.dequantize, codes, low, high, mode, axis=axis)


@cases(dtype=(float32, float16))
def quantize_sizes_and_views(rng: Rng, dtype: DType) -> Iterator[Trial]:
    for x in sizes_and_views(rng, dtype):
        yield partial(gq.quantize, x, -5.0, 4.0, gq.qint8)
    for shape in ((61, 50), (1000, 3)):
        x = View(noise(rng, (3051,), dtype), misaligned(shape))
        for axis in (0, 1):
            high = rng.uniform(1, 5, shape[axis]).astype(float32)
            yield partial(gq.quantize, x, -high, high, gq.qint8, axis=axis)


@cases()
def dequantize_sizes_and_views(rng: Rng) -> Iterator[Trial]:
    yield partial(gq.dequantize, np.array(1, gq.quint8), 0.0, np.array(-0.0, float32), "SCALED")
    for codes in sizes_and_views(rng, gq.quint8):
        yield partial(gq.dequantize, codes, -5.0, 4.0)


@cases(dtype=FLOATS)
def min_max(rng: Rng, dtype: DType) -> Iterator[Trial]:
    for x in sizes_and_views(rng, dtype):
        yield partial(gq.min_max, x)
    for x, axis, _, _ in sliced(rng, dtype):
        x[rng.random(x.shape) < 0.1] = np.nan
        yield partial(gq.min_max, x, axis)
    specials = testing.special_values(dtype)
    pairs = np.stack(np.meshgrid(specials, specials)).reshape(2, -1)
    yield partial(gq.min_max, pairs, 1)
    yield partial(gq.min_max, pairs.T.copy(), 0)


def _clusters(rng: Rng, code: DType) -> Iterator[Any]:
    """Codes that fill their type, and codes that crowd into a small part of it."""
    yield all_codes(rng, code)
    limits = np.iinfo(code)
    for spread in (3, 1000, 2 ** (limits.bits - 4)):
        for start in (
            int(rng.integers(limits.min, limits.max - spread)),
            max(-spread // 2, limits.min),
        ):
            yield rng.integers(start, start + spread, 700).astype(code)


@cases(code=_WIDE_CODES)
def requantization_range(rng: Rng, code: DType) -> Iterator[Trial]:
    for codes in _clusters(rng, code):
        for low, high in (*_ranges(rng, float32), (2.0, -3.0)):
            yield partial(gq.requantization_range, codes[::97].copy(), low, high)


@cases(code=_WIDE_CODES, out_type=(gq.quint8, gq.qint8))
def requantize(rng: Rng, code: DType, out_type: DType) -> Iterator[Trial]:
    for (low, high), share in zip(
        testing.random_ranges(rng, 6), cycle([1, 0.3, 1e-4]), strict=False
    ):
        requested = min(low * share, 0.0), max(high * share, 0.0)
        yield partial(gq.requantize, all_codes(rng, code), low, high, *requested, out_type)
    yield partial(gq.requantize, all_codes(rng, code), -1.0, 1.0, 0.0, 0.0, out_type)


@cases(code=_WIDE_CODES, out_type=(gq.quint8, gq.qint8))
def quantize_down_and_shrink_range(rng: Rng, code: DType, out_type: DType) -> Iterator[Trial]:
    ranges = cycle([(-1.0, 1.0), *testing.random_ranges(rng, 3), (2.0, -3.0)])
    for codes, (low, high) in zip(_clusters(rng, code), ranges, strict=False):
        yield partial(gq.quantize_down_and_shrink_range, codes, low, high, out_type)


@cases()
def shrink_sizes_and_views(rng: Rng) -> Iterator[Trial]:
    for codes in sizes_and_views(rng, gq.qint32):
        yield partial(gq.quantize_down_and_shrink_range, codes, -2.0, 3.0, gq.quint8)


@cases(round_mode=("HALF_TO_EVEN", "HALF_UP"), dtype=(float32, float64))
@cases(round_mode=("HALF_TO_EVEN",), dtype=_HALVES)
def quantize_and_dequantize(rng: Rng, round_mode: str, dtype: DType) -> Iterator[Trial]:
    widths = [8] * 6 + ([*range(1, 63)] if dtype.itemsize > 2 else [])
    for bits, (low, high) in zip(widths, cycle(_ranges(rng, dtype))):
        signed, narrow = bool(bits < 62 and rng.random() < 0.7), bool(rng.random() < 0.5)
        call = partial(
            gq.quantize_and_dequantize_v2,
            input_min=low,
            input_max=high,
            signed_input=signed,
            num_bits=bits,
            round_mode=round_mode,
            narrow_range=narrow,
        )
        given = partial(call, range_given=True)
        x = probes(given, low, high, dtype)
        yield partial(given, x)
        with np.errstate(invalid="ignore"):
            yield partial(call, x[~((x < low) | (x > high))])
    specials = testing.special_values(dtype)
    yield partial(gq.quantize_and_dequantize, specials, 0.0, 0.0)
    # At the ends of the type, a scale or a step is subnormal.
    for bits in (2, 8):
        yield partial(gq.quantize_and_dequantize, specials[:, None], 0, 0, num_bits=bits, axis=0)


@cases(dtype=(float32, float64))
def quantize_and_dequantize_per_axis(rng: Rng, dtype: DType) -> Iterator[Trial]:
    for x, axis, low, high in sliced(rng, dtype):
        for given in (True, False):
            yield partial(gq.quantize_and_dequantize_v2, x, low, high, range_given=given, axis=axis)


def _upstream(rng: Rng, like: Any) -> Any:
    """Small multiples of 1/8, whose sums are exact in any order."""
    return (rng.integers(-16, 17, like.shape) / 8).astype(like.dtype)


@cases(dtype=(float32, float64, bfloat16))
def quantize_and_dequantize_gradient(rng: Rng, dtype: DType) -> Iterator[Trial]:
    gradient = gq.raw_ops.QuantizeAndDequantizeV4Grad
    specials = testing.special_values(dtype)
    x, upstream = np.meshgrid(specials, specials)
    yield partial(gradient, gradients=upstream, input=x, input_min=-0.5, input_max=1.0)
    for x, axis, low, high in sliced(rng, dtype):
        yield partial(
            gradient,
            gradients=_upstream(rng, x),
            input=x,
            input_min=low,
            input_max=high,
            axis=axis % x.ndim,
        )


def _fake_quant_calls(rng: Rng, kind: str, dtype: DType) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Inputs and the other arguments, for a fake-quant function and for its gradient."""
    forward = getattr(gq, f"fake_quant_with_min_max_{kind}")
    widths = [8, 8, 8] + ([*range(2, 17)] if dtype.itemsize > 2 else [])
    for bits, (low, high) in zip(widths, cycle(_ranges(rng, dtype))):
        if kind == "args" and low == high:
            continue
        options: dict[str, Any] = {
            "min": low,
            "max": high,
            "num_bits": bits,
            "narrow_range": bool(rng.random() < 0.5),
        }
        if kind == "vars_per_channel":
            x = probes(partial(gq.fake_quant_with_min_max_vars, **options), low, high, dtype)
            options |= {"min": np.array([low, 0], float32), "max": np.array([high, 0], float32)}
            yield np.stack([x, x], axis=-1), options
        else:
            yield probes(partial(forward, **options), low, high, dtype), options
    if kind == "vars_per_channel":
        for x, axis, lows, highs in sliced(rng, dtype):
            yield np.moveaxis(x, axis, -1).copy(), {"min": lows, "max": highs}
    else:
        yield noise(rng, (270_001,), dtype), {"min": -2.0, "max": 3.0}


@cases(kind=("args", "vars", "vars_per_channel"), dtype=FLOATS)
def fake_quant(rng: Rng, kind: str, dtype: DType) -> Iterator[Trial]:
    for x, options in _fake_quant_calls(rng, kind, dtype):
        yield partial(getattr(gq, f"fake_quant_with_min_max_{kind}"), x, **options)


@cases(kind=("args", "vars", "vars_per_channel"), dtype=(float32, float16))
def fake_quant_gradient(rng: Rng, kind: str, dtype: DType) -> Iterator[Trial]:
    gradient = getattr(gq, f"fake_quant_with_min_max_{kind}_gradient")
    for x, options in _fake_quant_calls(rng, kind, dtype):
        yield partial(gradient, _upstream(rng, x), x, **options)
    # Three inputs, below, inside and above, so that no sum depends on its order.
    bound = np.ones((1,) if kind == "vars_per_channel" else (), float32)
    for special in testing.special_values(dtype):
        x = np.array([[-2], [0], [2]], dtype)
        yield partial(gradient, np.full_like(x, special), x, -bound, bound)


@cases(code=(gq.quint8, gq.qint32))
def quantized_concat(rng: Rng, code: DType) -> Iterator[Trial]:
    codes = all_codes(rng, code)
    for first in testing.random_ranges(rng, 6):
        lows, highs = zip(first, (-1.0, 1.0), (first[0] / 3, first[1] / 2), strict=True)
        yield partial(gq.quantized_concat, 0, [codes] * 3, lows, highs)
    for rows, lengths in ((70, (64, 32)), (33, (5, 0, 8)), (3, (20000, 4)), (0, (2, 3))):
        values = [noise(rng, (rows, length), code) for length in lengths]
        bounds = [np.array(bound, float32) for bound in rng.uniform(1, 2, len(lengths))]
        yield partial(gq.quantized_concat, 1, values, [-1.0] * len(lengths), bounds)
