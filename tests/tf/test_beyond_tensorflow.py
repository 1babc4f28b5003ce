"""What TensorFlow refuses, stated in terms of what it accepts."""

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.core.dtypes import bfloat16, float16
from gpuquant.testing import assert_same_bits, every_value

pytestmark = pytest.mark.usefixtures("backend")


def test_min_first_along_an_axis_is_min_first_on_each_slice(rng):
    x = rng.standard_normal((4, 300), np.float32)
    result = gq.quantize(x, *gq.min_max(x, 0), gq.qint8, "MIN_FIRST", axis=0)
    restored = gq.dequantize(*result, "MIN_FIRST", axis=0)
    for row, values in enumerate(x):
        alone = gq.quantize(values, values.min(), values.max(), gq.qint8, "MIN_FIRST")
        assert_same_bits(tuple(part[row] for part in result), alone)
        assert_same_bits(restored[row], gq.dequantize(*alone, "MIN_FIRST"))


@pytest.mark.parametrize("half", [float16, bfloat16])
def test_16_bit_floats_are_widened_exactly_and_rounded_once(half):
    x, codes = every_value(half), every_value(np.int16)
    assert_same_bits(
        gq.quantize(x, -3, 5, gq.qint8), gq.quantize(x.astype(np.float32), -3, 5, gq.qint8)
    )
    assert_same_bits(
        gq.dequantize(codes, -3, 5, dtype=half), gq.dequantize(codes, -3, 5).astype(half)
    )


def test_the_shrink_example_of_tensorflows_docs():
    codes = np.arange(16384, 49153, dtype=np.uint16)
    output, low, high = gq.quantize_down_and_shrink_range(codes, -1, 1, gq.quint8)
    assert (low, high) == pytest.approx((-0.5, 0.5), abs=1e-4)
    assert (output[0], output[-1]) == (0, 255)


@pytest.mark.parametrize("code", [gq.qint16, gq.quint16])
def test_16_bit_codes_shrink_as_their_32_bit_twins(code):
    codes = every_value(code)[1000:30000]
    wide = ((codes.astype(np.int64) - np.iinfo(code).min) * 65537 - 2**31).astype(np.int32)
    unsigned = gq.quantize_down_and_shrink_range(wide, -2, 3, gq.quint8)
    assert_same_bits(gq.quantize_down_and_shrink_range(codes, -2, 3, gq.quint8), unsigned)
    signed = (unsigned.output.astype(np.int16) - 128).astype(np.int8)
    assert_same_bits(
        gq.quantize_down_and_shrink_range(codes, -2, 3, gq.qint8), (signed, *unsigned[1:])
    )


@pytest.mark.parametrize("axis", [None, 0, 1, 2])
def test_min_max_is_numpys_without_nan(axis, rng):
    x = rng.standard_normal((40, 7, 33), np.float32)
    x[rng.random(x.shape) < 0.3] = np.nan
    x[3, 2, 1] = np.inf
    others = tuple(n for n in range(3) if n != axis)
    assert_same_bits(gq.min_max(x, axis), (np.nanmin(x, others), np.nanmax(x, others)))


@pytest.mark.parametrize("values", [[], [np.nan], [-0.0, -1e-45]])
def test_min_max_of_nothing_is_zero(values):
    assert_same_bits(gq.min_max(values), (np.float32(0), np.float32(0)))


def test_gradient_sums_are_close_to_exact_and_repeat(rng):
    x, upstream = rng.standard_normal((2, 270_001), np.float32)
    first = gq.fake_quant_with_min_max_vars_gradient(upstream, x, -1, 1 - 2 / 256)
    assert first.backprop_wrt_min == pytest.approx(upstream[x < -1].sum(dtype=np.float64), rel=1e-6)
    assert_same_bits(gq.fake_quant_with_min_max_vars_gradient(upstream, x, -1, 1 - 2 / 256), first)
