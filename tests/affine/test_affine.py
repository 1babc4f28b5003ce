"""gq.affine's own contract. Its arithmetic is checked against peers in test_affine_peers.py."""

import ml_dtypes
import numpy as np
import pytest

from gpuquant import affine
from gpuquant.testing import assert_same_bits

INF, NAN = np.inf, np.nan
BYTES = np.uint8([0x21, 0x0F])


def test_saturation_nan_and_32_bit_biases(backend):
    x = [NAN, INF, -INF, 3e9, -3e9, 1e38]
    assert affine.quantize(x, 1e-3, 5, np.int8).tolist() == [5, 127, -128, 127, -128, 127]
    top, bottom = 2**31 - 1, -(2**31)
    assert affine.quantize(x, 1, 0, np.int32).tolist() == [0, top, bottom, top, bottom, top]


@pytest.mark.parametrize(
    ("rounding", "codes"),
    [
        ("divide_away", [2, 3, 4, 0]),
        ("reciprocal_away", [2, 3, 4, 0]),
        ("fused_even", [2, 2, 4, 0]),
        ("divide_even", [1, 3, 3, 1]),
        ("reciprocal_even", [1, 3, 3, 1]),
    ],
)
@pytest.mark.variants
def test_ties_beside_an_odd_zero_point(rounding, codes, backend):
    assert affine.quantize([0.5, 1.5, 2.5, -0.5], 1, 1, "int8", rounding=rounding).tolist() == codes


def test_an_odd_number_of_4_bit_codes(backend):
    codes = affine.quantize([[1, 2, -1]], 1, 0, "int4")
    assert_same_bits(codes, BYTES)
    assert affine.dequantize(codes, 1, 0, code_type="int4", shape=(1, 3)).tolist() == [[1, 2, -1]]
    assert affine.dequantize(BYTES, 1, ml_dtypes.uint4(1), shape=[3]).tolist() == [0, 1, 14]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int4", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.variants
def test_a_symmetric_scale_is_the_peak_over_the_largest_code(dtype, backend, rng):
    x = rng.standard_normal((3, 5, 64), np.float32)
    x[1, 2] = 0
    options = {"axis": -1, "block_size": 64}
    codes, scale, zero_point = affine.quantize_dynamic(x, dtype, **options)
    largest = np.float32((ml_dtypes.finfo if "float" in dtype else ml_dtypes.iinfo)(dtype).max)
    peak = np.abs(x).max(-1, keepdims=True)
    assert_same_bits(scale, np.where(peak == 0, 1, peak / largest))
    assert_same_bits(zero_point, np.zeros(scale.shape, dtype))
    assert_same_bits(codes, affine.quantize(x, scale, zero_point, dtype, **options))
    assert not affine.dequantize(codes, scale, zero_point, shape=x.shape, **options)[1, 2].any()


def test_a_dynamic_range_skips_what_is_not_finite_and_may_be_huge(backend):
    assert affine.quantize_dynamic([NAN, -INF, 127, 3], "int8").codes.tolist() == [0, -128, 127, 3]
    assert affine.quantize_dynamic([-3e38, 1.5e38], "uint8", symmetric=False).codes.tolist() == [
        0,
        255,
    ]


@pytest.mark.parametrize(
    "options", [{"axis": 0}, {"axis": -1, "block_size": 32}, {"axis": 0, "block_size": 32}]
)
def test_rows_and_blocks_take_one_launch(options, emulator):
    affine.quantize_dynamic(emulator.asarray(np.ones((64, 4096), np.float16)), "int4", **options)
    assert (len(emulator.launches), emulator.host_waits) == (1, 0)


def test_a_negative_scale_mirrors_the_codes(backend):
    codes, scale = backend.put([-8, 3], "i1"), backend.put(-0.5, "f4")
    assert_same_bits(affine.dequantize(codes, scale, 0), np.float32([4, -1.5]))
    assert_same_bits(affine.quantize(backend.put([4, -1.5], "f4"), scale, 0, "int8"), codes)
    zeros = affine.quantize(backend.put([0.0, -0.0], "f4"), scale, 0, "float8_e4m3fn")
    assert backend.get(zeros).view(np.uint8).tolist() == [0x80, 0]


def test_a_faulty_scale_on_a_device_marks_its_slice(device):
    scale = device.put([1, 0, -INF, NAN, INF, 1e-40], "f4")
    codes = affine.quantize(device.put([2] * 6, "f4"), scale, device.put(3, "i1"), "int8", axis=0)
    assert device.get(codes).tolist() == [5, 3, 3, 3, 3, 3]
    assert_same_bits(
        affine.dequantize(codes, scale, 3, axis=0), np.float32([2, 0, NAN, NAN, NAN, 0])
    )
    inverted = affine.from_range(device.put(1, "f4"), device.put(-1, "f4"), "int8")
    assert_same_bits(inverted, (np.float32(NAN), np.int8(0)))


@pytest.mark.peer
def test_torch_tensors_and_its_fp8_type(torch):
    x = torch.tensor([[1.0, -448], [0.5, 224]], dtype=torch.bfloat16)
    codes, scale, zero_point = affine.quantize_dynamic(x, torch.float8_e4m3fn, axis=0)
    assert codes.float().tolist() == [[1, -448], [1, 448]]
    assert_same_bits(affine.dequantize(codes, scale, zero_point, axis=0, output_dtype=x.dtype), x)


X = np.ones((2, 6), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: affine.quantize(X, 0.0, 0, "int8"),
            ValueError,
            "scale is 0.0; expected a number to divide by",
        ),
        (
            lambda: affine.quantize(X, np.float32([1, NAN]), 0, "int8", axis=0),
            ValueError,
            r"scale\[1\] is nan",
        ),
        (lambda: affine.quantize(X, [1, 1], 0, "int8"), ValueError, "one value without an axis"),
        (lambda: affine.quantize(X, 1, 128, "int8"), ValueError, "an integer from -128 to 127"),
        (lambda: affine.quantize(X, 1, 0.5, "int8"), ValueError, "zero_point is 0.5"),
        (
            lambda: affine.quantize(X, [1, 1], np.int8([0, 8]), "int4", axis=0),
            ValueError,
            "-8 to 7",
        ),
        (lambda: affine.quantize(X, 1, 1, "float8_e5m2"), ValueError, "expected 0 for float8_e5m2"),
        (
            lambda: affine.quantize(X, 1, np.uint8(1), "int8"),
            TypeError,
            "zero_point has dtype uint8",
        ),
        (lambda: affine.quantize(X, 1, 0, "int64"), TypeError, "dtype is 'int64'"),
        (
            lambda: affine.quantize(X, 1, 0, "int8", rounding="even"),
            ValueError,
            "rounding is 'even'",
        ),
        (
            lambda: affine.quantize(X, 1, 0, "float8_e5m2", rounding="divide_away"),
            ValueError,
            "has only 'divide_even' or",
        ),
        (lambda: affine.quantize(X, 1, 0, "int8", block_size=2), ValueError, "axis is None"),
        (
            lambda: affine.quantize(X, X, 0, "int8", axis=1, block_size=4),
            ValueError,
            r"expected shape \(2, 2\)",
        ),
        (lambda: affine.dequantize(BYTES, 1, ml_dtypes.int4(0)), ValueError, "shape is None"),
        (lambda: affine.dequantize(BYTES, 1, 0, shape=(4,)), ValueError, "code_type"),
        (
            lambda: affine.dequantize(BYTES, 1, 0, code_type="int4", shape=(5,)),
            ValueError,
            r"needs \(3,\)",
        ),
        (
            lambda: affine.dequantize(BYTES, 1, 0, code_type="int8"),
            TypeError,
            "codes has dtype uint8",
        ),
        (
            lambda: affine.dequantize(BYTES, 1, ml_dtypes.int4(0), code_type="uint4"),
            TypeError,
            "dtype int4",
        ),
        (lambda: affine.quantize_dynamic(X, "uint8"), ValueError, "pass symmetric=False"),
        (
            lambda: affine.quantize_dynamic(X, "float8_e5m2", symmetric=False),
            ValueError,
            "no zero point",
        ),
        (lambda: affine.from_range(1, 0, "int8"), ValueError, "min <= max"),
        (lambda: affine.from_range([0], [1, 2], "int8"), ValueError, "max has shape"),
    ],
)
def test_error(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int4", "int32", "float8_e4m3fn"])
@pytest.mark.variants
def test_fake_quantize_keeps_nan_so_that_a_diverged_model_shows(dtype, backend):
    result = affine.fake_quantize(backend.put([np.nan, 2.1], np.float32), 1.0, 0, dtype)
    np.testing.assert_array_equal(backend.get(result), [np.nan, 2])
