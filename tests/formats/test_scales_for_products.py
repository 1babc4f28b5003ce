"""Scales as matrix products take them, and what a quantized tensor can do besides."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest

import gpuquant as gq
from gpuquant import formats
from gpuquant.formats.presets import FORMATS
from gpuquant.testing import as_arrays, assert_same_bits
from gpuquant.verify.format_cases import both_ways


@pytest.fixture
def x(rng):
    return np.float32(rng.normal(size=(300, 640)) * 10.0 ** rng.uniform(-2, 2, (300, 1)))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.variants
def test_a_format_is_its_row_and_not_its_name(format, x, monkeypatch):
    monkeypatch.setitem(FORMATS, f"copy of {format}"[::-1], FORMATS[format])
    for rule in FORMATS[format].rules:
        assert_same_bits(
            both_ways(x, f"copy of {format}"[::-1], scale_rule=rule),
            both_ways(x, format, scale_rule=rule),
        )


def test_column_major_scales(x, backend):
    for block, strides in ((128, (4, 1200)), ((128, 128), (4, 32))):
        plain = formats.quantize(x, "fp8", block=block)
        q = formats.quantize(backend.put(x), "fp8", block=block, column_major_scales=True)
        expected = plain.scales if block == 128 else np.pad(plain.scales.T, ((0, 3), (0, 0)))
        assert q.scales.strides == strides
        assert_same_bits((q.scales, formats.dequantize(q)), (expected, formats.dequantize(plain)))


@pytest.mark.peer
@pytest.mark.parametrize("width", [384, 512])
def test_torchs_block_product_takes_them(width, torch):
    """Its own checks of shapes and strides, which it runs on CUDA tensors without memory."""
    if not hasattr(torch.nn.functional, "scaled_mm"):
        pytest.skip("this torch has no scaled_mm")
    from torch._subclasses.fake_tensor import FakeTensorMode

    def product(is_column_major):
        a, w = (
            formats.quantize(
                torch.ones(rows, width), "fp8", block=block, column_major_scales=is_column_major
            )
            for rows, block in ((48, 128), (256, (128, 128)))
        )
        tensors = a.codes, w.codes.T, a.scales, w.scales if is_column_major else w.scales.T
        recipes = torch.nn.functional.ScalingType
        with FakeTensorMode():
            a, w, a_scales, w_scales = (
                torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="cuda")
                for t in tensors
            )
            return torch.nn.functional.scaled_mm(
                a, w, a_scales, recipes.BlockWise1x128, w_scales, recipes.BlockWise128x128
            )

    assert product(True).shape == (48, 256)
    with pytest.raises((RuntimeError, ValueError)):
        product(False)


@pytest.mark.parametrize("block", [128, (128, 128)])
def test_column_major_scales_in_traced_code(block, x):
    def round_trip(x):
        q = formats.quantize(x, "fp8", block=block, column_major_scales=True)
        return q.scales, formats.dequantize(q)

    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    compiled = torch.compile(round_trip, fullgraph=True, backend="aot_eager")(torch.tensor(x))
    assert compiled[0].stride(0) == 1
    for result in (compiled, jax.jit(round_trip)(x)):
        assert_same_bits(result, round_trip(x))


@pytest.mark.parametrize("package", ["jax.numpy", "tensorflow"])
@pytest.mark.parametrize("block", [128, (128, 128)])
def test_column_major_scales_of_eager_arrays_without_strides(package, block, x):
    def round_trip(x):
        q = formats.quantize(x, "fp8", block=block, column_major_scales=True)
        return q.scales, formats.dequantize(q)

    library = pytest.importorskip(package)
    convert = library.constant if package == "tensorflow" else library.asarray
    for values in (x, x[:1], x[:, :128]):
        assert_same_bits(round_trip(convert(values)), round_trip(values))


def test_rceil_gives_the_least_power_of_two_that_clips_nothing(backend):
    peaks = np.float32([500, 448, np.nextafter(np.float32(448), np.inf), 896, 897, 7, 1e-3])
    q = formats.quantize(
        backend.put(peaks[:, None] * np.float32([1, -0.5])), "fp8", scale_rule="rceil"
    )
    assert backend.get(q.scales).ravel().tolist() == [2, 1, 2, 2, 4, 2**-6, 2**-18]
    assert backend.get(formats.dequantize(q))[0].tolist() == [512, -256]


def test_a_given_global_scale(x, backend):
    found = formats.quantize(x, "nvfp4")
    for scale in (float(found.global_scale), backend.put(found.global_scale)):
        q = formats.quantize(backend.put(x), "nvfp4", global_scale=scale)
        fake = formats.fake_quantize(backend.put(x), "nvfp4", global_scale=scale)
        values = formats.dequantize(found)
        assert_same_bits((q.codes, formats.dequantize(q), fake), (found.codes, values, values))
    clipped = formats.fake_quantize(backend.put(x), "nvfp4", global_scale=2**-8)
    assert abs(backend.get(clipped)).max() == 2688 / 256 < abs(x).max()


def test_a_given_global_scale_takes_one_launch(x, emulator):
    x, scale = emulator.asarray(x), emulator.asarray(np.float32(0.1))
    formats.quantize(x, "nvfp4", global_scale=scale)
    assert len(emulator.launches) == 1


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("mxfp4", {"global_scale": 1.0}, "mxfp4 has none"),
        *(("nvfp4", {"global_scale": s}, "expected a number") for s in (0, -1.0, np.nan, np.inf)),
        ("int8", {"column_major_scales": True}, "FP8 blocks or tiles"),
        ("fp8", {"column_major_scales": True, "block": "tensor"}, "FP8 blocks or tiles"),
        ("fp8", {"column_major_scales": True, "swizzle": True}, "at most one"),
    ],
)
def test_bad_options(format, options, message, x):
    with pytest.raises(ValueError, match=message):
        formats.quantize(x, format, **options)


LAYOUTS = [
    *((format, {}) for format in FORMATS),
    ("fp8", {"block": "tensor"}),
    ("fp8", {"block": (128, 128)}),
    ("fp8", {"block": (128, 128), "column_major_scales": True}),
    ("fp8", {"block": 128, "column_major_scales": True}),
    ("nvfp4", {"swizzle": True}),
]


@pytest.mark.parametrize(("format", "options"), LAYOUTS)
@pytest.mark.variants
def test_rows_of_a_quantized_tensor(format, options, x):
    q = formats.quantize(x, format, **options)
    values, is_shared = formats.dequantize(q), q.is_swizzled or isinstance(q.block, tuple)
    for rows in (slice(128, None), slice(100), slice(128, 130), slice(256, 256)):
        assert q[rows].shape == values[rows].shape
        assert_same_bits(formats.dequantize(q[rows]), values[rows])
    assert np.shares_memory(q[128:].codes, q.codes)
    for rows in (slice(1, 9), slice(None, None, 2), [5, 3], 7):
        if is_shared:
            with pytest.raises(IndexError, match="expected"):
                q[rows]
        else:
            assert_same_bits(formats.dequantize(q[rows]), values[rows])
    with pytest.raises(IndexError, match="before the last"):
        q[:, :32]


def test_a_cache_of_keys_is_cut_by_position(x, torch):
    q = formats.quantize(torch.tensor(x).reshape(2, 3, 250, 128), "nvfp4")
    for index in (np.s_[:, :, :17], np.s_[..., :17, :], np.s_[1, ...]):
        assert_same_bits(formats.dequantize(q[index]), formats.dequantize(q)[index])


@pytest.mark.parametrize(("format", "options"), LAYOUTS)
@pytest.mark.variants
def test_to_a_gpu_and_back(format, options, x, device):
    q = formats.quantize(x, format, **options)
    there = q.to("cuda")
    back = there.to("cpu")
    assert type(there.scales) is type(there.codes) is type(device.put(x))
    assert (back.scales.dtype, back.scales.strides) == (q.scales.dtype, q.scales.strides)
    assert_same_bits((*map(formats.dequantize, (there, back)),), (formats.dequantize(q),) * 2)


@pytest.mark.parametrize("format", FORMATS)
def test_torch_saves_loads_and_moves_it(format, x, torch):
    q, file = formats.quantize(torch.tensor(x), format), io.BytesIO()
    torch.save({"keys": q}, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)["keys"]
    assert_same_bits(*as_arrays((formats.dequantize(loaded), gq.formats.fake_quantize(x, format))))
    assert loaded.to("meta").codes.is_meta and loaded.to("meta").scales.is_meta


@pytest.mark.parametrize(("format", "options"), [*LAYOUTS, ("nvfp4", {"global_scale": 0.1})])
def test_pickle_and_torch_load_restore_torchs_arrays(format, options, x, torch):
    q, file = formats.quantize(torch.tensor(x), format, **options), io.BytesIO()
    torch.save([q, q.codes], file)
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)[0]
    for loaded in (saved, pickle.loads(pickle.dumps(q))):
        assert vars(loaded).keys() == vars(q).keys()
        assert (loaded.codes.dtype, loaded.scales.dtype) == (q.codes.dtype, q.scales.dtype)
        assert loaded.scales.stride() == q.scales.stride()
        assert type(loaded.global_scale) is type(q.global_scale)
        assert_same_bits(formats.dequantize(loaded), formats.dequantize(q))


def test_jaxs_arrays_move_to_a_device_or_its_name(x):
    jax = pytest.importorskip("jax")
    q, cpu = formats.quantize(jax.numpy.asarray(x), "nvfp4"), jax.devices("cpu")[0]
    for moved in (q.to("cpu"), q.to(cpu)):
        assert moved.codes.devices() == moved.scales.devices() == {cpu}
        assert_same_bits(moved, q)


@pytest.mark.parametrize("imports", ["gpuquant, torch", "torch, gpuquant"])
def test_another_program_loads_it(imports, x, torch, tmp_path):
    torch.save(formats.quantize(torch.tensor(x), "int8"), tmp_path / "keys.pt")
    program = f"import {imports}; print(torch.load('keys.pt').shape)"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"(300, 640)\n"
