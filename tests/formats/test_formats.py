"""Each block format equals the library that defines it, byte for byte."""

import pickle

import numpy as np
import pytest

import gpuquant as gq
from gpuquant import formats
from gpuquant.formats.presets import FORMATS
from gpuquant.testing import assert_same_bits
from tests.support.hub import download

FOUR_BITS = [name for name, format in FORMATS.items() if format.is_packed]


@pytest.fixture
def x(rng):
    """Rows of many magnitudes. As bfloat16 values, many of them lie on ties."""
    values = rng.standard_t(4, (256, 256)) * 10.0 ** rng.uniform(-4, 3, (256, 1))
    values[:128] = values[:128].astype("bfloat16")
    return np.float32(values)


def raw(array):
    if hasattr(array, "untyped_storage"):
        return np.frombuffer(bytes(array.contiguous().clone().untyped_storage()), np.uint8)
    return gq.testing.as_arrays(array)[0].ravel().view(np.uint8)


def assert_same_bytes(ours, theirs):
    assert_same_bits((*map(raw, ours),), (*map(raw, theirs),))


@pytest.mark.peer
@pytest.mark.parametrize("rule", ["floor", "rceil", "even"])
@pytest.mark.parametrize(
    ("format", "dtype"),
    [("mxfp8", "float8_e4m3fn"), ("mxfp8_e5m2", "float8_e5m2"), ("mxfp4", "float4_e2m1fn_x2")],
)
def test_mx_is_torchaos(format, dtype, rule, x, torch):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    x = torch.tensor(x)[:200, :224].contiguous()
    x[0, :32] = 0
    for swizzle in (False, True):
        scales, codes = mx.to_mx(
            x, getattr(torch, dtype), 32, mx.ScaleCalculationMode[rule.upper()], swizzle
        )
        q = formats.quantize(x, format, scale_rule=rule, swizzle=swizzle)
        assert (q.codes.dtype, q.scales.dtype) == (getattr(torch, dtype), torch.float8_e8m0fnu)
        assert_same_bytes((q.codes, q.scales), (codes, scales))
        if not swizzle:
            values = mx.to_dtype(codes, scales, getattr(torch, dtype), 32, torch.float32)
        assert_same_bits(formats.dequantize(q), values)


@pytest.mark.peer
def test_nvfp4_is_torchaos(x, torch, backend):
    nvfp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    whole = nvfp4.per_tensor_amax_to_scale(torch.tensor(x).abs().max())
    theirs = nvfp4.NVFP4Tensor.to_nvfp4(torch.tensor(x), per_tensor_scale=whole)
    q = formats.quantize(backend.put(x), "nvfp4")
    assert_same_bytes((q.codes, q.scales, q.global_scale), (theirs.qdata, theirs.scale, whole))
    assert_same_bits(formats.dequantize(q), theirs.dequantize(torch.float32))


@pytest.mark.peer
@pytest.mark.parametrize(
    ("block", "sides"),
    [(128, [1, 128]), ("row", [1, 256]), ("tensor", [256, 256]), ((128, 128), [128, 128])],
)
def test_fp8_is_torchaos(block, sides, x, torch, backend):
    primitives = pytest.importorskip("torchao.quantization.quant_primitives")
    scales = primitives._choose_scale_float8(torch.tensor(x), sides)
    codes = primitives._quantize_affine_float8(torch.tensor(x), scales)
    q = formats.quantize(backend.put(x), "fp8", block=block)
    assert_same_bytes((q.codes, q.scales), (codes, scales))


@pytest.mark.peer
@pytest.mark.parametrize("block", [32, "row"])
@pytest.mark.parametrize("format", ["int8", "int4", "uint4"])
def test_integers_are_compressed_tensors(format, block, x, torch):
    library = pytest.importorskip("compressed_tensors.quantization")
    x[0], x[1] = 0, abs(x[1])
    cut = {"strategy": "channel"} if block == "row" else {"strategy": "group", "group_size": block}
    arguments = library.QuantizationArgs(
        num_bits=int(format[-1]), symmetric=format != "uint4", **cut
    )
    extremes = torch.tensor(x).reshape(256, -1, 256 if block == "row" else block).aminmax(dim=-1)
    scales, zero_points = library.utils.calculate_qparams(*extremes, arguments)
    values = library.fake_quantize(torch.tensor(x), scales, zero_points, arguments)
    q = formats.quantize(x, format, block=block)
    assert_same_bits((q.scales, formats.dequantize(q) + 0), (scales, values + 0))
    if format == "uint4":
        assert_same_bits(q.zero_points[1:], np.uint8(zero_points.numpy() + 8)[1:])


@pytest.mark.peer
def test_nf4_is_bitsandbytes(x, torch, backend):
    library = pytest.importorskip("bitsandbytes.functional")
    codes, state = library.quantize_4bit(torch.tensor(x), blocksize=64, quant_type="nf4")
    q = formats.quantize(backend.put(x), "nf4")
    assert_same_bytes((q.codes, q.scales), (codes, state.absmax))
    levels = state.code[np.stack([codes >> 4, codes & 15], -1).astype(int)].reshape(-1, 64)
    assert_same_bits(formats.dequantize(q), (levels * state.absmax[:, None]).reshape(x.shape))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.variants
def test_fake_quantize_is_the_round_trip(format, dtype, x):
    x = x[:, :250].astype(dtype).reshape(4, 64, 250)
    q = pickle.loads(pickle.dumps(formats.quantize(x, format)))
    assert (q.shape, q.codes.shape) == (x.shape, (4, 64, 125 if format in FOUR_BITS else 250))
    assert_same_bits(formats.fake_quantize(x, format), formats.dequantize(q, dtype))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.variants
def test_zeros_specials_and_extremes_are_safe(format):
    for first, expected in ((0, 0), (1e-40, 0), (np.nan, np.nan)):
        row = np.float32([first, 0])
        np.testing.assert_array_equal(formats.fake_quantize(row, format), [expected, 0])
    # Neither moves the scale, and infinities saturate.
    clean = formats.fake_quantize(np.float32([-3, 0, 0, 2]), format)
    dirty = formats.fake_quantize(np.float32([-3, np.nan, np.inf, 2]), format)
    assert dirty[[0, 3]].tolist() == clean[[0, 3]].tolist() and 2 <= dirty[2] <= 4
    for size in (1e-30, 3.4e38):
        restored = formats.fake_quantize(np.float32([size, -size]), format)
        assert np.isfinite(restored).all() and restored[0] > min(size / 2, 2**125)


@pytest.mark.parametrize(("format", "rule"), [("int8", None), ("uint4", None), ("mxfp4", "rceil")])
@pytest.mark.variants
def test_float16_stays_finite(format, rule, backend):
    x = backend.put([-65504, 65504], np.float16)
    q = formats.quantize(x, format, scale_rule=rule)
    for restored in (
        formats.dequantize(q, "float16"),
        formats.fake_quantize(x, format, scale_rule=rule),
    ):
        assert backend.get(restored)[0] == -65504


def block_errors(x, q):
    return ((formats.dequantize(q) - np.float64(x)) ** 2).reshape(*q.scales.shape, -1).sum(-1)


@pytest.mark.parametrize("format", FOUR_BITS)
@pytest.mark.variants
def test_a_search_makes_no_block_worse(format, x):
    standard, searched = (
        block_errors(x, formats.quantize(x, format, scale_rule=rule)) for rule in (None, "search")
    )
    assert (searched <= standard).all() and (searched < standard).mean() > 0.1


@pytest.mark.peer
@pytest.mark.parametrize(
    ("format", "block", "gain"), [("int4", 32, 0.15), ("int4", 128, 0.15), ("nvfp4", 16, 0.2)]
)
def test_a_search_gains_on_real_weights(format, block, gain):
    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    weights = pytest.importorskip("safetensors.numpy").load_file(folder / "model.safetensors")
    matrices = [w.reshape(-1, 128) for name, w in sorted(weights.items()) if "proj" in name][::5]
    standard, searched = (
        sum(
            block_errors(w, formats.quantize(w, format, block=block, scale_rule=rule)).sum()
            for w in matrices
        )
        for rule in (None, "search")
    )
    assert searched < (1 - gain) * standard


def test_symmetric_ranges_and_tiles_in_affine(x):
    for dtype, highest in (("int8", 127), ("int4", 7), ("float8_e4m3fn", 448)):
        scale, zero_point = gq.affine.from_range([-3, 0], [2, 0], dtype, symmetric=True)
        assert_same_bits((scale, zero_point), (np.float32([3 / highest, 1]), np.int8([0, 0])))
    codes, scales, _ = gq.affine.quantize_dynamic(x, "float8_e4m3fn", block_size=(128, 100))
    q = formats.quantize(x, "fp8", block=(128, 100))
    assert_same_bits((codes, scales), (q.codes, q.scales))
    assert_same_bits(
        gq.affine.fake_quantize(x, scales, 0, codes.dtype, block_size=(128, 100)),
        formats.dequantize(q),
    )


@pytest.mark.peer
def test_gradients_pass_and_jit_takes_a_quantized_tensor(x, torch):
    jax, tensor = pytest.importorskip("jax"), torch.tensor(x, requires_grad=True)
    formats.fake_quantize(tensor, "mxfp4").backward(torch.tensor(x))
    assert_same_bits(tensor.grad, x)
    assert_same_bits(jax.grad(lambda v: (formats.fake_quantize(v, "nf4") * x).sum())(x), x)
    q = jax.jit(lambda v: formats.quantize(v, "nvfp4"))(x)
    assert q.scales.dtype == "float8_e4m3fn"
    assert_same_bits(jax.jit(formats.dequantize)(q), formats.fake_quantize(x, "nvfp4"))


@pytest.mark.peer
@pytest.mark.parametrize(("format", "block"), [("mxfp4", None), ("uint4", 32), ("fp8", (16, 50))])
def test_dask(format, block, x):
    chunks = pytest.importorskip("dask.array").from_array(x, (50, 70))
    restored = formats.dequantize(formats.quantize(chunks, format, block=block))
    assert_same_bits(restored.compute(), formats.fake_quantize(x, format, block=block))


@pytest.mark.parametrize(
    ("shape", "format", "options", "message"),
    [
        ((4,), "fp4", {}, "format is 'fp4'"),
        ((), "fp8", {}, "scalar"),
        ((5,), "int4", {}, "expected even"),
        ((6,), "nf4", {"block": 3}, "expected even"),
        ((4,), "mxfp8", {"block": 16}, "has blocks of 32"),
        ((4, 4), "int8", {"block": (2, 2)}, "a size or 'row'"),
        ((4,), "fp8", {"block": (2, 2)}, "two sides of a matrix"),
        ((4,), "fp8", {"block": 0}, "block is 0"),
        ((4,), "int8", {"swizzle": True}, "no tiled scales"),
        ((4,), "int8", {"scale_rule": "search"}, "scale_rule"),
        ((4,), "nvfp4", {"scale_dtype": "float16"}, "scale_dtype"),
    ],
)
def test_bad_options(shape, format, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        formats.quantize(np.ones(shape, np.float32), format, **options)
