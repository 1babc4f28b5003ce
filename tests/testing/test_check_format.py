"""check_format and check_dequantizer: our own kernels, other conventions, and planted faults."""

import itertools
from contextlib import nullcontext
from functools import partial
from unittest.mock import MagicMock

import ml_dtypes
import numpy as np
import pytest

import gpuquant as gq
from gpuquant import formats
from gpuquant.formats.presets import FORMATS
from gpuquant.frameworks import locate
from gpuquant.testing import check_dequantizer, check_format, engine, graphs

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
CUTS = [(name, None) for name in FORMATS]
CUTS += [("fp8", 128), ("fp8", (128, 128)), ("fp8", "tensor"), ("int4", "row")]


def names(report):
    return [fault.name for fault in report.faults]


def restore(format, block=None, is_swizzled=False, dtype="float32"):
    def function(codes, scales, third=None):
        preset = FORMATS[format]
        shape = len(codes), codes.shape[1] * (1 + preset.is_packed)
        more = (third, None) if preset.has_global_scale else (None, third)
        settings = format, shape, block or preset.default_block, is_swizzled
        return formats.dequantize(formats.Quantized(codes, scales, *more, *settings), dtype)

    return function


@pytest.mark.parametrize(
    ("cut", "dtype"), [*zip(CUTS, itertools.cycle(["bfloat16", "float32", "float16"]))], ids=str
)
@pytest.mark.variants
def test_our_own_kernels_have_no_fault(cut, dtype):
    format, block = cut
    function = partial(formats.quantize, format=format, block=block)
    for report in (
        check_format(function, format, block=block, input_dtype=dtype),
        check_dequantizer(restore(format, block, dtype=dtype), format, block=block),
    ):
        assert (report.faults, report.not_tried, report.float_dtype) == ([], [], dtype), report
        assert "last bits" not in str(report)


@pytest.mark.parametrize("rule", ["floor", "rceil", "even"])
@pytest.mark.variants
def test_the_rule_and_the_layout_of_our_scales_are_named(rule):
    function = partial(formats.quantize, format="mxfp4", scale_rule=rule, swizzle=True)
    report = check_format(function, "mxfp4")
    assert report.convention["scale"] == f"a power of two, by the rule {rule}"
    assert (report.convention["scales"], report.faults) == ("float8_e8m0fnu, swizzled", [])


def int8(
    x,
    block=None,
    peak=lambda blocks: np.abs(blocks).max(-1),
    scale=lambda peak: np.maximum(peak / 127, np.float32(1e-30)),
    steps=lambda x, scale: x / scale,
    codes=lambda steps: np.rint(steps).clip(-127, 127).astype(np.int8),
    stored=lambda scale: scale,
):
    """A sound quantizer, any step of which a test can replace."""
    x, (rows, columns) = np.float32(x), x.shape
    size = block or columns
    blocks = np.pad(x, [(0, 0), (0, -columns % size)]).reshape(rows, -(-columns // size), size)
    scales = scale(peak(blocks))
    return codes(steps(x, scales.repeat(size, 1)[:, :columns])), stored(scales)


def fp8(x, clamp=448, **steps):
    scale = steps.pop("scale", lambda peak: np.maximum(peak / 448, np.float32(1e-30)))
    return int8(x, scale=scale, codes=lambda v: v.clip(-clamp, clamp).astype(FP8), **steps)


def padded(scales, rows, columns):
    return np.pad(scales, [(0, -len(scales) % rows), (0, -scales.shape[1] % columns)])


def in_bf16(values):
    return np.float32(values.astype(BF16))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ({}, {"scale": "peak / 127; at least 1e-30", "arithmetic": "x / scale, in float32"}),
        (
            {
                "scale": lambda p: (p / 127.5).clip(1e-5),
                "codes": lambda v: np.int8(np.rint(v).clip(-128, 127)),
            },
            {"scale": "peak / 127.5; at least 1e-05"},
        ),
        ({"scale": lambda p: p.clip(1e-4) / 127}, {"scale": "peak / 127; at least 7.874e-07"}),
        ({"steps": lambda x, s: x * (1 / s)}, {"arithmetic": "x * (1 / scale), in float32"}),
        ({"stored": np.transpose, "block": 32}, {"scales": "float32, transposed"}),
        ({"stored": np.asfortranarray, "block": 32}, {"scales": "float32, by columns in memory"}),
        (
            {"codes": lambda v: np.int8(np.trunc(v + np.copysign(0.5, np.float64(v))))},
            {"rounding": "to nearest, ties away from zero"},
        ),
        (
            {
                "scale": lambda p: np.float64(p).clip(1e-8) / 127,
                "codes": lambda v: np.int8(np.rint(v)),
            },
            {"arithmetic": "x / (peak / 127), in float64"},
        ),
        (
            {
                "scale": lambda p: in_bf16((p / 127).clip(1e-30)),
                "steps": lambda x, s: in_bf16(x / s),
                "stored": lambda s: s.astype(BF16),
            },
            {"arithmetic": "x / scale, in bfloat16"},
        ),
        ({"stored": lambda s: padded(s, 4, 1), "block": 32}, {"scales": "float32, by rows"}),
        ({"stored": lambda s: padded(s, 128, 4).T, "block": 32}, {"scales": "float32, transposed"}),
        ({"codes": lambda v: np.uint8(np.rint(v) + 128)}, {"codes": "int8 plus 128"}),
        (
            {"scale": lambda p: 127 / p.clip(1e-4), "steps": np.multiply},
            {"scale": "127 / peak, the scale's reciprocal; at least 7.874e-07"},
        ),
        (
            {
                "scale": lambda p: in_bf16((p / 127).clip(1e-30)),
                "steps": lambda x, s: in_bf16(x / s),
                "codes": lambda v: np.int8(np.rint(v).clip(-128, 127)),
                "stored": lambda s: s.astype(BF16),
            },
            {"arithmetic": "x / scale, in bfloat16", "scales": "bfloat16, by rows"},
        ),
    ],
)
def test_a_legitimate_choice_is_named_and_is_no_fault(steps, expected):
    report = check_format(partial(int8, **steps), "int8", block=steps.get("block"))
    assert not report.faults and expected.items() <= report.convention.items(), str(report)


def power_above(peak):
    return np.float32(np.exp2(np.ceil(np.log2(np.float64(peak).clip(1e-10) / 448))))


def exponents(scales):
    return np.uint8(scales.view("u4") >> 23)


@pytest.mark.parametrize(
    ("stored", "key", "ending"),
    [
        (exponents, "scales", "float8_e8m0fnu, by rows"),
        (
            lambda s: np.asfortranarray(padded(exponents(s), 1, 4).copy("C").view("i4")),
            "scales",
            "float8_e8m0fnu, by rows",
        ),
        (np.reciprocal, "scale", "rceil, the scale's reciprocal; at least 2.274e-13"),
    ],
    ids=["bytes", "words", "reciprocals"],
)
def test_fp8_may_have_powers_of_two_in_any_form(stored, key, ending):
    report = check_format(
        partial(fp8, block=128, scale=power_above, stored=stored), "fp8", block=128
    )
    assert not report.faults and report.convention[key].endswith(ending), str(report)


def nvfp4_as_in_vllm(x):
    over_global = np.float32(3.7)
    codes, scales = int8(
        x,
        16,
        scale=lambda p: np.float32((over_global * (p / 6)).clip(max=448).astype(FP8)),
        steps=lambda x, s: x * np.where(s, 1 / (s * (1 / over_global)), 0),
        codes=lambda v: np.float32(v.astype(ml_dtypes.float4_e2m1fn)),
    )
    return codes, scales.astype(FP8), over_global


def test_a_global_scale_may_be_inverted_twice_but_must_be_returned():
    report = check_format(nvfp4_as_in_vllm, "nvfp4", input_dtype="float32")
    assert not report.faults, str(report)
    (fault,) = check_format(lambda x: nvfp4_as_in_vllm(x)[:2], "nvfp4").faults
    assert "expected the global scale too" in str(fault)


def test_a_scale_just_past_its_type_is_no_overflow():
    function = partial(int8, block=32, scale=lambda p: np.float32(np.float16(p / 127)).clip(2**-24))
    report = check_format(changed(function, lambda c, s: (c, np.float16(s))), "int8", block=32)
    assert not report.faults, str(report)


def test_an_odd_divisor_is_shown_against_the_usual_one():
    function = partial(int8, scale=lambda p: (p * 1.1 / 127).clip(1e-30))
    (fault,) = check_format(function, "int8").faults
    assert fault.actual / fault.expected == pytest.approx(1.1)


def changed(function, change):
    def planted(*arguments):
        results = function(*arguments)
        return change(*(results if isinstance(results, tuple) else (results,)))

    return planted


def cleared(array, where):
    array[where] = 0
    return array


def ours(format, change, **options):
    return changed(partial(formats.quantize, format=format, **options), change)


def raw(x):
    return np.lib.stride_tricks.as_strided(x, x.shape, (x.shape[1] * x.itemsize, x.itemsize))


def reads_into_the_next_row(x):
    flat = np.pad(np.abs(np.float32(x)).ravel(), (0, 32))
    starts = np.arange(len(x))[:, None] * x.shape[1] + np.arange(0, x.shape[1], 32)
    return int8(x, 32, peak=lambda _: flat[starts[..., None] + np.arange(32)].max(-1))


def leaves_padding(q):
    scales = q.scales.view(np.uint8)
    written = formats.quantize(np.full(q.shape, 9, "f4"), "mxfp8", swizzle=True).scales.view("u1")
    return q.codes, np.where(written, scales, np.uint8(0x7B))


CALLS = itertools.count()


def races(x):
    codes, scales = int8(x)
    if x.shape == (256, 512) and next(CALLS) % 16 == 11:
        codes[-1, :8] = 0
    return codes, scales


def divides_in_place(x):
    results = int8(x)
    x[...] = x / results[1]
    return results


def swapped_lanes(codes, scales):
    whole = codes.shape[1] // 4 * 4
    codes[:, :whole] = (
        codes[:, :whole].reshape(len(codes), whole // 4, 4)[..., ::-1].reshape(len(codes), whole)
    )
    return codes, scales


def with_a_wrong_global_scale(x):
    q = formats.quantize(
        np.vstack([x, np.full((1, x.shape[1]), 2 * abs(x).max(initial=0))]), "nvfp4"
    )
    return q.codes[:-1], q.scales[:-1], q.global_scale


def packs_without_a_mask(x):
    codes, scales = int8(x, 128, scale=lambda p: (p / 7).clip(1e-30))
    return codes[:, ::2] | codes[:, 1::2] << 4, scales


def signed_peak(blocks):
    return np.take_along_axis(blocks, abs(blocks).argmax(-1, keepdims=True), -1)[..., 0]


def signed_scale(peak):
    return np.copysign(abs(peak / 127).clip(1e-30), peak)


PLANTED = [
    ("zeros give NaN", "fp8", None, partial(fp8, scale=lambda p: p / 448)),
    (
        "wrong for tiny values",
        "fp8",
        None,
        partial(
            fp8,
            scale=lambda p: np.where(p, p / 448, 1),
            steps=lambda x, s: x * (1 / s),
            clamp=np.inf,
        ),
    ),
    ("peak keeps its sign", "int8", None, partial(int8, peak=lambda b: b.max(-1))),
    (
        "peak of part of a block",
        "int8",
        None,
        partial(int8, peak=lambda b: abs(b[..., :256]).max(-1)),
    ),
    (
        "peak of part of a block",
        "int8",
        32,
        partial(int8, block=32, peak=lambda b: abs(b[..., :31]).max(-1)),
    ),
    ("wrong in wide rows", "int8", None, partial(int8, peak=lambda b: abs(b[..., :1024]).max(-1))),
    (
        "wrong in wide rows",
        "int8",
        None,
        changed(int8, lambda c, s: (cleared(c, np.s_[:, 32768:]), s)),
    ),
    ("scale rounded after the codes", "int8", None, partial(int8, stored=lambda s: s.astype(BF16))),
    (
        "wraps",
        "int8",
        None,
        partial(
            int8,
            scale=lambda p: (p / 127.5).clip(1e-30),
            codes=lambda v: np.int32(np.rint(v)).astype(np.int8),
        ),
    ),
    (
        "overflows",
        "fp8",
        32,
        partial(
            fp8,
            block=32,
            clamp=np.inf,
            scale=lambda p: np.exp2(np.frexp(p.clip(1e-30))[1] - 9, dtype="f4"),
        ),
    ),
    ("saturates wrongly", "fp8", None, partial(fp8, clamp=240)),
    ("truncates", "int8", None, partial(int8, codes=np.int8)),
    (
        "wrong at ties only",
        "int8",
        None,
        partial(int8, steps=lambda x, s: x / s * np.float32(1 + 2**-22 * np.sin(9 * x / s))),
    ),
    ("wrong scales", "fp8", None, partial(fp8, scale=lambda p: (p / 240).clip(1e-30))),
    (
        "wrong scales",
        "int8",
        None,
        partial(int8, peak=lambda b: np.maximum(b.max(-1), b.min(-1) * np.float32(-127 / 128))),
    ),
    (
        "peak keeps its sign",
        "int8",
        32,
        partial(int8, block=32, peak=signed_peak, scale=signed_scale),
    ),
    ("wrong scales", "fp8", None, partial(fp8, scale=lambda p: p.clip(1e-4, 1200) / 448)),
    ("wrong scales", "fp8", 32, partial(fp8, block=32, scale=lambda p: power_above(p) / 2)),
    ("wrong scales", "fp8", 32, partial(fp8, block=32, scale=lambda p: power_above(p * 0.7))),
    ("wrong", "int4", None, packs_without_a_mask),
    ("wrong scales", "mxfp8", None, ours("mxfp8", lambda q: (q.codes, q.scales.view("u1") + 2))),
    ("wrong global scale", "nvfp4", None, with_a_wrong_global_scale),
    (
        "wrong zero points",
        "uint4",
        None,
        ours("uint4", lambda q: (q.codes, q.scales, 15 - q.zero_points)),
    ),
    (
        "scales in the wrong place",
        "int8",
        32,
        partial(int8, block=32, stored=lambda s: s.T.reshape(s.shape)),
    ),
    (
        "scales in the wrong place",
        "fp8",
        (128, 128),
        ours("fp8", lambda q: (q.codes, q.scales[::-1]), block=(128, 128)),
    ),
    ("unwritten padding", "mxfp8", None, ours("mxfp8", leaves_padding, swizzle=True)),
    ("wrong short last block", "int8", 32, reads_into_the_next_row),
    ("not all written", "int8", None, changed(int8, lambda c, s: (cleared(c, np.s_[:, 384:]), s))),
    ("mixes up neighbours", "int8", None, changed(int8, swapped_lanes)),
    (
        "wrong in odd shapes",
        "int8",
        None,
        changed(int8, lambda c, s: (cleared(c, np.s_[:, c.shape[1] // 8 * 8 :]), s)),
    ),
    (
        "wrong in odd shapes",
        "int8",
        None,
        changed(int8, lambda c, s: (cleared(c, np.s_[len(c) // 4 * 4 :]), s)),
    ),
    (
        "wrong in many rows",
        "int8",
        None,
        changed(int8, lambda c, s: (cleared(c, np.s_[65535:]), s)),
    ),
    ("ignores strides", "int8", None, lambda x: int8(raw(x))),
    (
        "wrong when misaligned",
        "int8",
        None,
        lambda x: int8(np.roll(x, x.ctypes.data % 16 // 2 * x.flags.c_contiguous)),
    ),
    ("varies between runs", "int8", None, races),
    ("changes its input", "int8", None, divides_in_place),
    ("wrong type or size in values", "int8", None, lambda x: int8(x)[0]),
    ("wrong type or size in values", "int8", 32, int8),
]


@pytest.mark.parametrize(
    ("name", "format", "block", "function"), PLANTED, ids=[row[0] for row in PLANTED]
)
def test_a_planted_fault_is_named_once(name, format, block, function):
    report = check_format(function, format, block=block)
    assert names(report) == [name], str(report)


def test_a_faults_input_is_small_and_shows_it():
    function = partial(int8, codes=np.int8)
    (fault,) = check_format(function, "int8").faults
    assert fault.input.size == 2
    assert function(fault.input)[0][fault.index] == fault.actual
    assert int8(fault.input)[0][fault.index] == fault.expected != fault.actual


def times(codes, scales, size=None, change=lambda scales: scales):
    spread = change(scales).repeat(size or codes.shape[1], 1)[:, : codes.shape[1]]
    return np.float32(codes) * np.float32(spread)


PLANTED_IN_DEQUANTIZERS = [
    ("wrong", "int8", None, lambda c, s: times(c.clip(-127), s)),
    ("wrong", "fp8", None, lambda c, s: times(np.where(abs(c) < 2**-6, 0, c), s)),
    ("wrong", "uint4", None, lambda c, s, z: restore("uint4")(c, s, np.full_like(z, 8))),
    ("wrong", "nvfp4", None, lambda c, s, g: restore("nvfp4")(c, s, np.float32(1))),
    (
        "truncates",
        "int8",
        None,
        lambda c, s: (times(c, s).view("u4") >> 16).astype("u2").view(BF16),
    ),
    (
        "scales in the wrong place",
        "int8",
        32,
        partial(times, size=32, change=lambda s: s.T.reshape(s.shape)),
    ),
    ("mixes up neighbours", "int8", None, lambda c, s: times(np.roll(c, 1, 1), s)),
    ("not all written", "int8", None, changed(times, lambda v: cleared(v, np.s_[:, 384:]))),
    ("wrong in wide rows", "int8", None, changed(times, lambda v: cleared(v, np.s_[:, 1024:]))),
    ("ignores strides", "int8", None, lambda c, s: times(raw(c), s)),
]


@pytest.mark.parametrize(("name", "format", "block", "function"), PLANTED_IN_DEQUANTIZERS)
def test_a_fault_planted_in_a_dequantizer_is_named_once(name, format, block, function):
    report = check_dequantizer(function, format, block=block)
    assert names(report) == [name], str(report)


def test_a_dequantizers_layout_and_order_of_nibbles_are_conventions():
    function = restore("mxfp4", is_swizzled=True)
    report = check_dequantizer(lambda c, s: function(c << 4 | c >> 4, s), "mxfp4")
    assert report.convention["codes"] == "e2m1, the first of two in the high half", str(report)
    assert (report.convention["scales"], report.faults) == ("float8_e8m0fnu, swizzled", [])


def test_a_dequantizer_may_take_its_scales_as_bytes():
    def function(codes, scales):
        return times(codes, scales, 32, lambda s: np.exp2(np.float32(s) - 127))

    report = check_dequantizer(function, "mxfp8")
    assert (report.convention["scales"], report.faults) == ("float8_e8m0fnu as uint8, by rows", [])


@pytest.mark.peer
def test_an_empty_tensor_has_the_usual_strides(torch):
    def function(x):
        assert x.stride(-1) == 1
        return int8(x.float().numpy())

    report = check_format(function, "int8", to_array=torch.from_numpy)
    assert names(report) == ["raises in strides"], str(report)


def test_an_error_without_text_is_known_by_its_line():
    def function(x):
        raise NotImplementedError

    assert "raise NotImplementedError" in str(check_format(function, "int8"))


def test_a_spoilt_capture_reports_its_cause():
    stream = MagicMock(**{"end_capture.side_effect": RuntimeError("invalidated")})
    cupy = MagicMock(**{"cuda.Stream.return_value": nullcontext(stream)})
    with pytest.raises(ZeroDivisionError):
        graphs.capture(cupy, lambda: 1 / 0, on_torch=False)
    stream.end_capture.assert_called_once()


def test_a_failing_upload_is_not_blamed_on_the_function(device, monkeypatch):
    on_device = device.put(np.float32([1.2345678, -0.3456789, 77.654321, 0]))
    library = type(locate("x", on_device)[0].library)
    monkeypatch.setattr(library, "from_numpy", MagicMock(side_effect=gq.BackendError("no CuPy")))
    with pytest.raises(gq.BackendError, match="no CuPy"):
        check_format(int8, "int8", input_dtype="float32", to_array=lambda _: on_device)


def test_an_index_that_wraps_shows_only_in_a_large_input(monkeypatch):
    monkeypatch.setattr(engine, "INDEX_LIMIT", 2**25)

    def wraps(x):
        return int8(np.resize(x.ravel()[: 2**25], x.shape))

    assert names(check_format(wraps, "int8", large=True)) == ["wrong past 2^31 elements"]
    assert "not tried: more than 2^31 elements" in str(report := check_format(wraps, "int8"))
    assert not report.faults
    report = check_format(
        partial(formats.quantize, format="mxfp8", swizzle=True), "mxfp8", large=True
    )
    assert not report.faults and report.compared["large"] > 2**25, str(report)


def test_a_waived_fault_is_listed_and_hides_no_other():
    def function(x):
        assert x.flags.c_contiguous and x.shape[1] <= 8192
        return int8(x)

    report = check_format(function, "int8", ignore=["raises in strides"])
    assert names(report) == ["raises in wide rows"] and "waived: raises in strides" in str(report)
    assert not check_format(function, "int8", ignore="raises").faults
    with pytest.raises(ValueError, match="a kind to ignore"):
        check_format(function, "int8", ignore=["strides"])


def test_nothing_passes_on_nothing():
    report = check_format(lambda x: 1 / 0, "int8", ignore=["raises"])
    assert names(report) == ["raises in values"] and "nothing to compare" in str(report)


def test_on_a_device_the_stream_and_a_graph_are_tried(device, monkeypatch):
    monkeypatch.setattr(engine, "MANY_ROWS", 4100)
    function = partial(formats.quantize, format="mxfp4")
    report = check_format(function, "mxfp4", to_array=device.put)
    assert not report.faults and report.compared["graph"], str(report)


@pytest.mark.peer
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_quantized_tensors_can_be_compared(format, torch, rng):
    x = rng.standard_normal((4, 64), np.float32)
    q, again = formats.quantize(torch.tensor(x), format), formats.quantize(x, format)
    gq.testing.assert_same_bits(q, again)
    gq.testing.assert_same_bits(q.codes, again.codes)
    with pytest.raises(AssertionError, match=r"codes\[0, 0\]"):
        gq.testing.assert_same_bits(q, formats.quantize(-x, format))
