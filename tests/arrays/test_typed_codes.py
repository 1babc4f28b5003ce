"""FP8 and 4-bit codes carry their type, so that no library's are ever read as plain uint8."""

import copy
import io
import pickle

import numpy as np
import pytest

import gpuquant as gq
from gpuquant import affine
from gpuquant.testing import as_arrays, assert_same_bits

X = np.float32([[0, 0.25, 0.5], [1, 1.5, 1.75], [0.75, 0, 1.25]])
FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
PACKED = ["int4", "uint4"]


@pytest.fixture(
    params=[
        "numpy",
        "emulator",
        pytest.param("cupy", marks=pytest.mark.gpu),
        *(
            pytest.param(name, marks=pytest.mark.peer)
            for name in ("torch", "jax.numpy", "dask.array")
        ),
    ]
)
def x(request):
    if request.param == "emulator":
        return request.getfixturevalue("emulator").asarray(X)
    return pytest.importorskip(request.param).asarray(X)


def values(array):
    return as_arrays(array.compute() if hasattr(array, "compute") else array)[0]


@pytest.mark.parametrize("dtype", FLOAT8)
def test_fp8_codes_come_back_right(dtype, x):
    codes = affine.quantize(x, 0.25, 0, dtype)
    assert_same_bits(values(codes), (X * 4).astype(dtype))
    assert_same_bits(values(affine.dequantize(codes, 0.25, 0)), X)


@pytest.mark.parametrize("dtype", PACKED)
def test_4_bit_codes_come_back_right_or_ask_for_their_shape(dtype, x):
    codes = affine.quantize(x, 0.25, 0, dtype)
    assert_same_bits(values(affine.dequantize(codes, 0.25, 0, shape=X.shape)), X)
    if codes.shape == X.shape:  # JAX has the type itself.
        assert_same_bits(affine.dequantize(codes, 0.25, 0), X)
        return
    with pytest.raises(ValueError, match=f"the shape of the packed {dtype} codes"):
        affine.dequantize(codes, 0.25, 0)
    with pytest.raises(TypeError, match=f"codes holds {dtype}"):
        affine.dequantize(codes, 0.25, 0, code_type="float8_e5m2")


@pytest.mark.parametrize("dtype", FLOAT8 + PACKED)
def test_dynamic_codes_carry_their_type_too(dtype, x):
    result = affine.quantize_dynamic(x, dtype, symmetric=dtype != "uint4")
    assert abs(values(affine.dequantize(*result, shape=X.shape)) - X).max() < 0.13


@pytest.mark.parametrize("storage", ["uint8", "float8_e4m3fn"])
def test_out_may_be_bytes_or_typed(storage):
    out = np.zeros(X.shape, storage)
    codes = affine.quantize(X, 0.25, 0, "float8_e4m3fn", out=out)
    assert np.shares_memory(codes, out) and (codes is out) == (storage != "uint8")
    assert_same_bits(affine.dequantize(codes, 0.25, 0), X)


def test_packed_codes_are_not_taken_for_anything_else():
    codes = pickle.loads(pickle.dumps(affine.quantize(X, 0.25, 0, "uint4")))[1:].copy()
    for call in (lambda: gq.min_max(codes), lambda: gq.dequantize(codes, 0, 1)):
        with pytest.raises(TypeError, match="holds uint4 codes"):
            call()
    assert affine.dequantize((codes & 15).view("uint8"), 1, 0).tolist() == [2, 6, 3, 5]
    with pytest.raises(TypeError, match="code_type is uint8, but codes holds"):
        affine.dequantize(codes, 1, 0, code_type=codes.dtype)


@pytest.mark.peer
def test_packed_tensors_keep_their_type_through_copies_and_can_be_saved(torch):
    codes = affine.quantize(torch.tensor(X), 0.25, 0, "int4")
    for moved in (codes.clone().cpu(), copy.deepcopy(codes), codes.numpy(), codes[:]):
        assert_same_bits(affine.dequantize(moved, 0.25, 0, shape=X.shape), X)
    assert type(codes.float()) is torch.Tensor
    torch.save(codes, file := io.BytesIO())
    assert_same_bits(torch.load(io.BytesIO(file.getvalue())), codes)


@pytest.mark.parametrize("code_type", ["int4", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("host", ["cpu", "reference"])
def test_device_codes_keep_their_type_on_a_host_backend(code_type, host, emulator):
    x = np.float32([-1, -0.5, 0.5, 1])
    codes = affine.quantize(emulator.asarray(x), 0.25, 0, code_type)
    with gq.use_backend(host):
        assert affine.dequantize(codes, 0.25, 0, shape=(4,)).get().tolist() == x.tolist()


def test_a_4_bit_zero_point_on_the_device(emulator):
    zero_points = np.array([-3, 2], "int4")
    on_device = emulator.asarray(zero_points.view("u1")).view(zero_points.dtype)
    x, scales = emulator.asarray(np.float32([1, 1])), [1, 1]
    assert affine.quantize(x, scales, on_device, "int4", axis=0).get().tolist() == [0x3E]


def test_a_size_is_read_at_each_call():
    codes, size = affine.quantize(np.ones(4), 1, False, "int4"), np.array(4)
    assert affine.dequantize(codes, 1, 0, shape=(size,)).shape == (4,)
    size -= 1
    assert affine.dequantize(codes, 1, 0, shape=(size,)).shape == (3,)


def _four_codes(_):
    import torch

    return affine.quantize(torch.tensor([-1.0, 0, 1, 2]), 1.0, 0, "int4")


@pytest.mark.peer
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("batch_size", [None, 1])
def test_packed_tensors_keep_their_type_on_the_way_from_a_worker(batch_size, torch):
    loader = torch.utils.data.DataLoader([0], batch_size, num_workers=1, collate_fn=_four_codes)
    (codes,) = loader
    assert affine.dequantize(codes, 1.0, 0, shape=(4,)).tolist() == [-1, 0, 1, 2]


@pytest.mark.peer
def test_packed_tensors_are_joined_only_with_their_like(torch):
    signed, unsigned = _four_codes(0), affine.quantize(torch.ones(4), 1.0, 0, "uint4")
    stacked = torch.utils.data.default_collate([signed, signed])
    assert affine.dequantize(stacked, 1.0, 0, shape=(8,)).tolist() == [-1, 0, 1, 2] * 2
    with pytest.raises(TypeError, match="cannot mix int4 and uint4"):
        torch.cat([signed, unsigned])
