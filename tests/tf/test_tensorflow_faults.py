"""One test for each row of docs/tensorflow.md, where TensorFlow is wrong or inconsistent."""

import numpy as np
import pytest

import gpuquant as gq
from gpuquant import raw_ops
from gpuquant.testing import assert_same_bits

pytestmark = pytest.mark.usefixtures("backend")
f32, i32, u8 = np.float32, np.int32, np.uint8
NAN = float("nan")
FULL = (-(2.0**31), 2.0**31)
round_trip = gq.quantize_and_dequantize_v2
fake_vars = gq.fake_quant_with_min_max_vars


def same(actual, values, dtype=f32):
    assert_same_bits(actual, np.array(values, dtype))


def test_01_scaled_to_even_is_as_without_onednn():
    result = gq.quantize([-1, 1], -1, 1, gq.qint8, "SCALED", "HALF_TO_EVEN")
    same(result.output, [-127, 127], np.int8)
    same(result.output_min, -1.007874)


def test_02_min_first_rounds_away():
    same(gq.quantize([0.5, 1.5, 2.5], 0, 255, gq.quint8, "MIN_FIRST").output, [1, 2, 3], u8)


def test_03_narrow_unsigned_scaled_dequantize():
    same(gq.dequantize(u8([255]), 1, 2, "SCALED", narrow_range=True), [2])


def test_04_qint32_scaled_works():
    codes = gq.quantize([0.5], -1, 1, gq.qint32, "SCALED", "HALF_TO_EVEN")
    same(codes.output, [2**30], i32)
    same(gq.dequantize(*codes, "SCALED"), [0.5])


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "SCALED"])
def test_05_qint32_saturates(mode):
    same(gq.quantize([1.0], -1, 1, gq.qint32, mode).output, [2147483520], i32)


def test_06_the_top_qint32_code_keeps_its_sign():
    same(gq.dequantize(i32([2**31 - 1]), -1, 1, "SCALED"), [1])


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("code", [gq.qint8, gq.qint16, gq.qint32])
def test_07_nan_is_code_zero_at_every_position(mode, code):
    same(gq.quantize([NAN] * 33, -1, 1, code, mode).output, [0] * 33, code)


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST"])
def test_08_zero_and_tiny_widths(mode):
    tiny = gq.quantize([1e-37], 0, 1e-37, gq.qint8, mode, ensure_minimum_range=0)
    same(tiny.output, [127], np.int8)
    zero = gq.quantize([0] * 33, 0, 0, gq.qint8, ensure_minimum_range=0)
    same(zero.output, [0] * 33, np.int8)


@pytest.mark.parametrize(
    "call",
    [
        lambda *bounds: gq.quantize([0], *bounds, gq.quint8),
        lambda *bounds: gq.quantize([0], *bounds, gq.quint8, "MIN_FIRST"),
        lambda *bounds: gq.dequantize(u8([0]), *bounds),
        lambda *bounds: fake_vars([0], *bounds),
        lambda *bounds: gq.requantization_range(i32([0]), *bounds),
        lambda *bounds: gq.requantize(i32([0]), -1, 1, *bounds, gq.qint8),
        lambda low, high: gq.quantized_concat(0, [u8([0])] * 2, [low, 0], [0, high]),
    ],
)
def test_09_an_overflowing_width_is_refused(call):
    with pytest.raises(ValueError, match="width"):
        call(-3e38, 3e38)


@pytest.mark.parametrize("round_mode", ["HALF_TO_EVEN", "HALF_UP"])
def test_10_given_ranges_along_an_axis(round_mode):
    x, high = f32([[0.5, -1.5, 300], [0.5, 1, -3]]), f32([127, 254])
    options = {"range_given": True, "round_mode": round_mode}
    expected = (
        [[0, -2, 127], [0, 0, -4]] if round_mode == "HALF_TO_EVEN" else [[1, -1, 127], [0, 2, -2]]
    )
    same(round_trip(x, -high * 128 / 127, high, axis=0, **options), expected)


def test_11_a_found_range_skips_nan():
    same(round_trip([0.3, NAN, 1], 0, 0), [0.2992126, NAN, 1])
    same(round_trip([0.3, 1, NAN], 0, 0), [0.2992126, 1, NAN])


@pytest.mark.parametrize(("x", "signed"), [([-1, -2], False), ([-2, 0], False), ([0, -0.0], True)])
def test_12_data_that_no_code_can_hold_gives_zeros(x, signed):
    same(round_trip(x, 0, 0, signed), [0, 0])


def test_13_one_signed_bit_gives_zeros_for_a_positive_range():
    same(round_trip([-1, 0], 0, 1, num_bits=1, range_given=True), [0, 0])


def test_14_an_overflowing_scale_gives_zeros():
    assert round_trip([-1e-37, 1e-37], 0, 0).tolist() == [0, 0]
    assert round_trip([0, 1e-37], 0, 0, signed_input=False).tolist() == [0, 0]


def test_15_vars_divides_and_the_others_multiply():
    same(gq.fake_quant_with_min_max_args([2.0]), [2.0235295])
    same(gq.fake_quant_with_min_max_vars_per_channel([2.0], [-6], [6]), [2.0235295])
    same(fake_vars([2.0], -6, 6), [1.9764706])


@pytest.mark.parametrize("upstream", [[1e8, 1, -1e8], [1e8, -1e8, 1]])
def test_16_range_gradients_do_not_depend_on_order(upstream):
    same(gq.fake_quant_with_min_max_vars_gradient(upstream, [9, 9, 9], -1, 1).backprop_wrt_max, 1)


@pytest.mark.parametrize("bounds", [(1, 1), (0, 1e-37)])
def test_17_a_step_of_zero_gives_zero(bounds):
    same(fake_vars([1.0], *bounds), [0])


def test_18_inverted_ranges_are_refused():
    with pytest.raises(ValueError, match="min <= max"):
        fake_vars([0], 1, -1)
    with pytest.raises(ValueError, match=r"input_min\[1\] is 1.0 and input_max\[1\] is -1.0"):
        raw_ops.QuantizeAndDequantizeV3(
            input=[0, 0], input_min=[0, 1], input_max=[1, -1], num_bits=8, axis=0
        )


def test_19_requantize_saturates_far_from_code_zero():
    same(gq.requantize(i32([100, 200, 300]), *FULL, 0, 1, gq.quint8).output, [255] * 3, u8)
    with pytest.raises(ValueError, match="too narrow"):
        gq.requantize(i32([100]), *FULL, 0, 1e-9, gq.quint8)


def test_20_shrink_handles_clustered_data():
    codes = i32([-1000000, -999500, -999000])
    same(gq.quantize_down_and_shrink_range(codes, *FULL, gq.quint8).output, [0, 127, 255], u8)


def test_21_an_empty_input_has_the_range_zero():
    assert gq.requantization_range(i32([]), -1, 1) == (0, 0)
    assert gq.quantize_down_and_shrink_range(i32([]), -1, 1, gq.quint8)[1:] == (0, 0)


def test_22_a_step_that_flushes_starts_at_the_minimum():
    same(gq.dequantize(u8([0, 255]), 0, 1e-37, "MIN_FIRST"), [0, 0])
    same(gq.requantization_range(i32([-(2**31)]), -1e-30, 1e-30).output_min, -1e-30)


def test_23_concat_after_an_empty_input():
    same(gq.quantized_concat(0, [u8([]), u8([0, 255])], [0, 0], [1, 2]).output, [0, 255], u8)


def test_24_an_axis_of_length_one_keeps_its_rank():
    same(gq.quantize([[1, 2, 3]], [0], [3], gq.quint8, axis=0).output_max, [3])


def test_25_negative_axes():
    x = np.ones((2, 3), f32)
    same(gq.quantize(x, [0] * 3, [1, 3, 5], gq.quint8, axis=-1).output, [[255, 85, 51]] * 2, u8)
    with pytest.raises(ValueError, match="axis is -3"):
        gq.quantize(x, [0] * 3, [1] * 3, gq.quint8, axis=-3)


def test_26_a_raw_axis_below_minus_one_is_refused():
    x = np.ones((2, 2), f32)
    with pytest.raises(ValueError, match="axis is -2"):
        raw_ops.QuantizeV2(input=x, min_range=0, max_range=1, T=gq.qint8, axis=-2)
    with pytest.raises(ValueError, match="axis is -2"):
        raw_ops.QuantizeAndDequantizeV3(input=x, input_min=0, input_max=1, num_bits=8, axis=-2)


def test_27_v3_takes_a_scalar():
    same(
        raw_ops.QuantizeAndDequantizeV3(input=0.3, input_min=-1, input_max=1, num_bits=8), 0.2992126
    )


def test_28_fake_quant_gives_the_eager_result():
    same(gq.fake_quant_with_min_max_args([-0.37], -1, 1), [-0.36862746])


def test_29_a_found_range_skips_infinities():
    same(round_trip([0.3, np.inf, 1, -np.inf], 0, 0), [0.2992126, np.inf, 1, -np.inf])


@pytest.mark.peer
@pytest.mark.parametrize("axis", [None, 0])
def test_30_ignored_bounds_mask_no_gradient(axis, torch):
    x = torch.tensor([[0.0, 1.0], [2.0, -3.0]], requires_grad=True)
    round_trip(x, 0, 0, axis=axis).sum().backward()
    assert x.grad.tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("size", [1, 300_000])
def test_31_float64_keeps_a_subnormal_scale(size):
    x = np.full(size, -1.797e308)
    assert_same_bits(round_trip(x, 0, 0, num_bits=2), x)
