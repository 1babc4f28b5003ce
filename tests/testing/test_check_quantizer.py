"""check_quantizer on NumPy one-liners, planted bugs and real runtimes."""

from fractions import Fraction
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import gpuquant as gq
from gpuquant.arrays import cupy_arrays
from gpuquant.reference.arithmetic import multiply_add
from gpuquant.testing import check_quantizer
from tests.support import litert_models


def away(v):
    return np.trunc(v + np.copysign(0.5, v.astype(np.float64)))


def saturated(steps, dtype="int8"):
    limits = ml_dtypes.iinfo(dtype)
    return np.clip(steps.astype(np.float64), limits.min, limits.max).astype(dtype)


ONE_LINERS = {
    "divide_even": lambda x, s, z: np.rint(x / s) + z,
    "reciprocal_even": lambda x, s, z: np.rint(x * (1 / s)) + z,
    "divide_away": lambda x, s, z: away(x / s) + z,
    "reciprocal_away": lambda x, s, z: away(x * (1 / s)) + z,
    "fused_even": lambda x, s, z: np.rint(np.float32(np.longdouble(x) * np.float32(1 / s) + z)),
}


def sound(x, scale, zero_point):
    return saturated(np.rint(x / scale) + zero_point)


def kinds(report):
    return [fault.kind for fault in report.faults]


@pytest.mark.parametrize("rounding", ONE_LINERS)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int4", "uint4"])
def test_each_rounding_is_recognised(rounding, dtype):
    report = check_quantizer(lambda *a: saturated(ONE_LINERS[rounding](*a), dtype), dtype)
    assert (report.rounding, report.faults, report.not_tried) == (rounding, [], [])
    assert min(report.compared.values()) > 100


@pytest.mark.parametrize("dtype", ["int32", "int4", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("rounding", ["divide_even", "reciprocal_even"])
@pytest.mark.variants
def test_our_own_packed_wide_and_float_codes_pass(dtype, rounding):
    report = check_quantizer(partial(gq.affine.quantize, dtype=dtype, rounding=rounding), dtype)
    assert (report.rounding, report.faults) == (rounding, [])


@pytest.mark.parametrize("input_dtype", ["bfloat16", "float16"])
def test_every_value_of_16_bits_is_tried(input_dtype):
    seen = set()

    def function(x, scale, zero_point):
        seen.update(np.unique(x.view(np.uint16)) if scale == 1 else ())
        return gq.affine.quantize(x, scale, zero_point, "int8")

    report = check_quantizer(function, "int8", input_dtype=input_dtype)
    assert (report.rounding, report.faults) == ("divide_even", []), report
    every = gq.testing.every_value(input_dtype)
    assert seen >= set(every[~np.isnan(every.astype(np.float32))].view(np.uint16))


def test_a_cast_in_to_array_is_not_the_functions_fault():
    function = partial(gq.affine.quantize, dtype="int8")
    report = check_quantizer(function, "int8", to_array=lambda x: x.astype("bfloat16"))
    assert (report.float_dtype, report.rounding, report.faults) == ("bfloat16", "divide_even", [])


def test_arithmetic_in_the_inputs_type_is_a_convention():
    def function(x, scale, zero_point):
        steps = (np.float32(x) / np.float32(scale)).astype(x.dtype)
        return saturated(np.rint(np.float32(steps)) + zero_point)

    report = check_quantizer(function, "int8", input_dtype="bfloat16")
    assert (report.convention, report.faults) == ({"rounding": "divide_even, in bfloat16"}, [])


def test_the_references_fused_multiply_add_rounds_once():
    # In float64 this sum lands on a tie between two floats, though it lies just below one.
    p, q, r = np.float32([[1 + 2**-23], [2**-24 - 2**-47], [1 + 2**-23]])
    exact = Fraction(float(p[0])) * Fraction(float(q[0])) + Fraction(float(r[0]))
    assert exact < 1 + Fraction(3, 2**24) == p[0].astype(float) * q[0] + r[0]
    assert multiply_add(p, q, r) == r


def drops_the_tail(x, scale, zero_point):
    codes = sound(x, scale, zero_point).ravel()
    codes[x.size - x.size % 4 :] = 0
    return codes


def wraps_in_the_tail(x, scale, zero_point):
    codes, body = sound(x, scale, zero_point).ravel(), x.size - x.size % 16
    codes[body:] = (np.rint(x.ravel()[body:] / scale) + zero_point).astype(np.int8)
    return codes


def has_one_grid(x, scale, zero_point):
    codes = sound(x, scale, zero_point).ravel()
    codes[65536:] = 0
    return codes


def leaves_out_columns(x, scale, zero_point):
    codes = sound(x, scale, zero_point)
    np.atleast_3d(codes)[:, 1024 if x.ndim == 2 else x.size :] = 0
    return codes


def reads_on_in_memory(x, scale, zero_point):
    return sound(np.lib.stride_tricks.as_strided(x, (x.size,), (4,)), scale, zero_point)


def rounds_its_address_down(x, scale, zero_point):
    return sound(np.roll(x, x.ctypes.data % 16 // 4 * x.flags.c_contiguous), scale, zero_point)


def refuses(condition):
    def function(x, scale, zero_point):
        if condition(x):
            raise RuntimeError("no")
        return sound(x, scale, zero_point)

    return function


PLANTED = [
    (["wraps"], lambda x, s, z: (np.rint(x / s) + z).astype(np.int8)),
    (["wraps"], lambda x, s, z: saturated(np.rint(x / s).astype(np.int32) + np.float64(z))),
    (["truncates"], lambda x, s, z: saturated(np.trunc(x / s) + z)),
    (["truncates"], lambda x, s, z: saturated(x / s + z)),
    (["truncates"], lambda x, s, z: saturated(np.floor(x / s) + z)),
    (["truncates"], lambda x, s, z: saturated(np.trunc(x / s + 0.5) + z)),
    (["truncates", "wraps"], lambda x, s, z: (x / s + z).astype(np.int8)),
    (["wrong at ties only"], lambda x, s, z: saturated(np.floor(x / s + 0.5) + z)),
    (["wrong at ties only"], lambda x, s, z: saturated(np.rint(x / s + z))),
    (["wrong at ties only"], lambda x, s, z: saturated(np.rint(np.float64(x) / s) + z)),
    (["saturates wrongly"], lambda *a: np.maximum(sound(*a), -127)),
    (["wrong"], lambda x, s, z: sound(x, s, 0)),
    (["wrong"], lambda x, s, z: sound(x, s, z - 1)),
    (["wrong"], lambda x, s, z: sound(np.float32(np.float16(x)), s * 1.01, z)),
    (["wrong in the tail"], drops_the_tail),
    (["wrong in the tail"], has_one_grid),
    (["wrong in the tail"], wraps_in_the_tail),
    (["wrong in wide rows"], leaves_out_columns),
    (["mixes up neighbours"], lambda *a: np.roll(sound(*a), 1)),
    (["ignores strides"], reads_on_in_memory),
    (["wrong when misaligned"], rounds_its_address_down),
    (["raises"], refuses(lambda x: np.isinf(x).any())),
    (["raises"], refuses(lambda x: not x.size)),
    (["raises"], refuses(lambda x: not x.flags.c_contiguous)),
    (["raises"], refuses(lambda x: True)),
    (["wrong type or size"], lambda *a: sound(*a).astype(np.int32)),
    (["wrong type or size"], lambda *a: None),
]


@pytest.mark.parametrize(("expected", "function"), PLANTED)
def test_a_planted_bug_is_named_and_its_example_shows_it(expected, function):
    report = check_quantizer(function, "int8")
    assert kinds(report) == expected, report
    for fault in report.faults:
        arguments = fault.input, fault.scale, fault.zero_point
        assert fault.kind in str(report)
        if fault.kind == "raises":
            with pytest.raises(RuntimeError):
                function(*arguments)
        elif fault.index is not None:
            with np.errstate(all="ignore"):
                right = saturated(ONE_LINERS[report.nearest_rounding](*arguments))
                actual = function(*arguments).reshape(right.shape)
            assert (actual[fault.index], right[fault.index]) == (fault.actual, fault.expected)
            assert 0 < abs(fault.actual - fault.expected) <= fault.largest_difference
            assert 0 < fault.count <= fault.compared
        assert (
            fault.input.size <= 4
            or function in (has_one_grid, leaves_out_columns)
            or fault.kind in ("mixes up neighbours", "wrong type or size")
        )


def test_the_readable_form():
    lines = str(check_quantizer(PLANTED[0][1], "int8")).splitlines()
    assert lines[0].startswith("int8 quantizer of float32: 1 fault in ")
    assert lines[1] == "rounding: divide_even"
    assert lines[4].startswith("wraps: ") and lines[4].endswith("by at most 255")
    assert lines[5] == "  x = 127.5 (0x42ff0000), scale 1.0, zero point 0: gives -128, expected 127"


def test_nan_is_reported_and_not_judged():
    for function, text in [
        (partial(gq.affine.quantize, dtype="int8"), "becomes the zero point"),
        (lambda x, s, z: sound(np.where(x == x, x, -np.inf), s, z), "becomes -128"),
        (refuses(lambda x: np.isnan(x).any()), "raises (RuntimeError: no)"),
    ]:
        report = check_quantizer(function, "int8")
        assert (report.nan, report.faults) == (text, [])


def test_a_function_without_a_zero_point_and_one_that_changes_its_input():
    def in_place(x, scale, zero_point):
        x /= scale
        return saturated(np.rint(x))

    report = check_quantizer(in_place, "int8", symmetric=True)
    assert (report.rounding, kinds(report)) == ("divide_even", ["changes its input"])


def test_the_ways_to_store_4_bit_codes():
    def nibbles(x, scale, zero_point):
        return saturated(np.rint(x / scale) + zero_point, "int4").astype(np.int8).view("u1") & 15

    def packed(shifts, *arguments):
        codes = np.append(nibbles(*arguments), np.zeros(arguments[0].size % 2, "u1"))
        return codes[::2] << shifts[0] | codes[1::2] << shifts[1]

    assert kinds(check_quantizer(nibbles, "int4")) == []
    assert kinds(check_quantizer(partial(packed, (0, 4)), "int4")) == []
    assert kinds(check_quantizer(partial(packed, (4, 0)), "int4")) == ["mixes up neighbours"]


def test_a_plain_cast_to_fp8_overflows():
    report = check_quantizer(lambda x, s, z: (x / s).astype("float8_e4m3fn"), "float8_e4m3fn")
    assert (report.rounding, kinds(report)) == ("divide_even", ["overflows"])


def test_views_are_made_on_the_device(device):
    strides = set()

    def function(x, scale, zero_point):
        strides.add(x.strides)
        return gq.affine.quantize(x, scale, zero_point, "int8")

    report = check_quantizer(function, "int8", to_array=cupy_arrays.library().from_numpy)
    assert (report.faults, report.not_tried) == ([], []) and {(8,), (-4,)} < strides


@pytest.mark.peer
@pytest.mark.filterwarnings("ignore:.*quantize_per_")
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_torch(dtype, torch):
    kind = getattr(torch, f"q{dtype}")
    check = partial(check_quantizer, dtype=dtype, to_array=torch.from_numpy)
    report = check(partial(torch.quantize_per_tensor, dtype=kind))
    assert (report.rounding, report.faults) == ("fused_even", []), report
    assert report.not_tried == ["reversed views"]

    def per_channel(x, scale, zero_point):
        parameters = torch.tensor([scale]), torch.tensor([zero_point])
        return torch.quantize_per_channel(x[None], *parameters, 0, kind)

    report = check(per_channel)
    assert report.rounding is None and "wrong at ties only" in kinds(report), report


@pytest.mark.peer
@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_onnx_runtime(dtype):
    pytest.importorskip("onnxruntime")
    from bench.onnx_models import session_for

    def function(x, scale, zero_point):
        feed = [x, np.array(scale, np.float32), np.array(zero_point, dtype)]
        return session_for("QuantizeLinear", feed)()[0]

    report = check_quantizer(function, dtype)
    assert (report.rounding, report.faults) == ("divide_even", []), report


@pytest.mark.peer
@pytest.mark.parametrize(
    ("resolver", "rounding", "faults"),
    [
        ("AUTO", "reciprocal_even", []),
        ("BUILTIN_REF", "divide_away", ["wraps"]),
        ("BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reciprocal_even", ["wraps", "wrong in the tail"]),
    ],
)
def test_litert(resolver, rounding, faults):
    pytest.importorskip("ai_edge_litert")

    def function(x, scale, zero_point):
        if not x.size:
            return x.astype(np.int8)
        model = litert_models.quantizer(x.shape, np.int8, [scale], [zero_point])
        return litert_models.interpret(model, x, resolver)

    report = check_quantizer(function, "int8")
    assert (report.rounding, kinds(report)) == (rounding, faults), report
