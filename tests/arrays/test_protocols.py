"""Arrays of libraries that gpuquant does not know."""

from types import SimpleNamespace

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.testing import assert_same_bits

X = np.float32([[0, 1], [2, 4]])


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class ArrayApi(OnlyDlpack):
    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=ArrayApi)


class OnlyCudaInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def test_dlpack_as_input_bound_and_out(backend):
    out = OnlyDlpack(backend.put(np.zeros((2, 2)), np.uint8))
    x, high = OnlyDlpack(backend.put(X).T), OnlyDlpack(backend.put([255, 4], "f4"))
    assert gq.quantize(x, [0, 0], high, gq.quint8, axis=0, out=out).output is out
    assert backend.get(out.array).tolist() == [[0, 2], [64, 255]]
    assert gq.calibrate.MinMax().update(x).range() == (0, 4)
    assert_same_bits(gq.quantize_batch([x], gq.qint8)[0], gq.quantize_batch([X.T], gq.qint8)[0])


def test_an_array_api_library_gets_its_own_arrays_back():
    low, high = gq.min_max(ArrayApi(X))
    assert (type(low), type(high), high.array) == (ArrayApi, ArrayApi, 4)


@pytest.mark.peer
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_dlpack_types_that_numpy_refuses(dtype, torch):
    x = OnlyDlpack(torch.tensor(X).to(getattr(torch, dtype)))
    assert_same_bits(gq.fake_quant_with_min_max_args(x, 0, 255).astype("f4"), X)


@pytest.mark.parametrize("foreign", [OnlyDlpack, OnlyCudaInterface])
def test_a_foreign_gpu_array_is_used_where_it_is_and_is_free_on_return(foreign, emulator):
    with emulator.cuda.Device(1):
        x = foreign(emulator.asarray(X))
    high = gq.min_max(x).max
    assert (high.device.id, emulator.host_waits) == (1, 1)
    assert high.get() == 4


@pytest.mark.gpu
@pytest.mark.parametrize("foreign", [OnlyDlpack, OnlyCudaInterface])
def test_foreign_arrays_on_a_real_gpu(foreign, torch):
    assert_same_bits(gq.min_max(foreign(torch.tensor(X, device="cuda")), 0), gq.min_max(X, 0))


@pytest.mark.parametrize("code_type", ["int4", "uint4", "float8_e4m3fn", "float8_e5m2"])
def test_codes_that_dlpack_cannot_carry_keep_their_type(code_type):
    codes = gq.affine.quantize(ArrayApi(X), 1, 0, code_type)
    assert_same_bits(gq.affine.dequantize(codes, 1, 0, shape=X.shape), X)


def test_data_that_dlpack_refuses_comes_through_the_array_interface():
    class Both(OnlyDlpack):
        def __array__(self, *arguments, **options):
            return self.array

    assert gq.min_max(Both(X.astype(">f4"))) == (0, 4)


@pytest.mark.parametrize("foreign", [OnlyDlpack, OnlyCudaInterface])
def test_a_read_only_gpu_array_is_no_out(foreign, emulator):
    out = emulator.asarray(X.copy())
    out._values.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        gq.fake_quant_with_min_max_args(emulator.asarray(X), out=foreign(out))


@pytest.mark.peer
def test_a_list_is_float32_whatever_its_bounds_are():
    jax = pytest.importorskip("jax")
    bounds = jax.device_put([np.float32(-1), np.float32(1)], jax.devices("cpu")[0])
    assert gq.quantize_and_dequantize([0.1], *bounds, range_given=True).dtype == np.float32


@pytest.mark.peer
def test_another_frameworks_bound_drops_no_gradient(torch, tf):
    jax = pytest.importorskip("jax")
    for low in (jax.numpy.float32(0), tf.constant(0.0)):
        high = torch.tensor(1.5, requires_grad=True)
        gq.fake_quant_with_min_max_vars(torch.tensor(X), low, high).sum().backward()
        assert high.grad == 2
