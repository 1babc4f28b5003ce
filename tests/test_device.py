"""What differs for arrays on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.arrays import cupy_arrays, devices
from gpuquant.backends.cuda import driver
from gpuquant.testing import as_arrays, assert_same_bits

NAN, INF = np.nan, np.inf


def test_finding_and_using_a_range_never_waits_for_the_device(emulator):
    x = emulator.asarray(np.ones((300, 200), np.float32))
    for axis in (None, 0, 1):
        codes = gq.quantize(x, *gq.min_max(x, axis), gq.qint16, axis=axis)
        gq.dequantize(*codes, axis=axis)
        gq.quantize_and_dequantize(x, 0, 0, axis=axis)
    gq.quantize(x, [0] * 200, [1] * 200, gq.qint8, axis=1)
    assert emulator.host_waits == 0
    assert {type(part) for part in codes} == {type(x)}


@pytest.mark.parametrize(("size", "launches"), [(1000, 2), (100_000, 3)])
def test_shrink_stays_on_the_device(emulator, size, launches):
    gq.quantize_down_and_shrink_range(
        emulator.asarray(np.arange(size, dtype=np.int32)), -1, 1, gq.quint8
    )
    assert (len(emulator.launches), emulator.host_waits) == (launches, 0)


def test_work_goes_to_the_arrays_device(emulator):
    with emulator.cuda.Device(1):
        x = emulator.asarray(np.float32([[0, 1], [2, 4]]))
    result = gq.quantize(x.T, [0, 0], gq.min_max(x, 1).max, gq.quint8, axis=0)
    assert result.output.get().tolist() == [[0, 255], [64, 255]]
    assert (result.output.device.id, emulator.current_device) == (1, 0)

    elsewhere = emulator.asarray(np.float32(1))
    with pytest.raises(ValueError, match="max_range is in CuPy on GPU 0; expected CuPy on GPU 1"):
        gq.quantize(x, 0, elsewhere, gq.quint8)
    with pytest.raises(TypeError, match="out is in CuPy on GPU 0"):
        gq.quantize(x, 0, 1, gq.quint8, out=emulator.ndarray((2, 2), np.uint8))


@pytest.mark.parametrize("name", ["reference", "cpu"])
def test_a_forced_host_backend_copies_there_and_back(emulator, name):
    x, high = emulator.asarray(np.float32([1, 2])), emulator.asarray(np.float32(255))
    with gq.use_backend(name):
        codes = gq.quantize(x, 0, high, gq.quint8).output
    assert (codes.get().tolist(), emulator.launches) == ([1, 2], [])


FLOATS = np.float32([[-1, 0.5], [-1, 0.5]])
CODES = np.int8([[-100, 100], [-100, 100]])
SLICED = {
    "MIN_COMBINED": lambda put, *r: gq.quantize(put(FLOATS), *r, gq.qint8, axis=0),
    "MIN_FIRST": lambda put, *r: gq.quantize(put(FLOATS), *r, gq.qint8, "MIN_FIRST", axis=0),
    "SCALED": lambda put, *r: gq.quantize(put(FLOATS), *r, gq.qint8, "SCALED", axis=0),
    "round trip": lambda put, *r: gq.quantize_and_dequantize(
        put(FLOATS), *r, range_given=True, axis=0
    ),
    "fake": lambda put, *r: gq.fake_quant_with_min_max_vars_per_channel(put(FLOATS.T), *r).T,
    "sums": lambda put, *r: gq.fake_quant_with_min_max_vars_per_channel_gradient(
        put(FLOATS), put(FLOATS), *r
    )[1:],
}
UNORDERED = {
    f"dequantize {mode}": lambda put, *r, mode=mode: gq.dequantize(put(CODES), *r, mode, axis=0)
    for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
}
NOT_FINITE = [(NAN, 1), (-1, NAN), (-INF, 1), (-1, INF)]


def assert_marked_as_faulty(result):
    for array in result:
        assert np.isnan(array).all() if array.dtype.kind == "f" else not array.any()


@pytest.mark.parametrize("name", SLICED | UNORDERED)
def test_a_faulty_slice_gets_nan_and_spares_the_others(name, device):
    call = (SLICED | UNORDERED)[name]
    sound = as_arrays(call(np.array, [-1, -1], [1, 1]))
    for low, high in NOT_FINITE + [(1, -1)] * (name in SLICED):
        result = as_arrays(
            call(device.put, device.put([-1, low], "f4"), device.put([1, high], "f4"))
        )
        assert_same_bits(tuple(part[0] for part in result), tuple(part[0] for part in sound))
        assert_marked_as_faulty([part[1, ...] for part in result])


@pytest.mark.parametrize("out_type", [gq.qint8, gq.quint8])
def test_faulty_ranges_in_requantization(out_type, device):
    codes = device.put([-(2**30), 2**30], np.int32)
    for bounds in [*NOT_FINITE, (-3e38, 3e38)]:
        faulty = [device.put(bound, "f4") for bound in bounds]
        assert_marked_as_faulty(as_arrays(gq.requantization_range(codes, *faulty)))
        assert_marked_as_faulty(
            as_arrays(gq.quantize_down_and_shrink_range(codes, *faulty, out_type))
        )
        assert_marked_as_faulty(as_arrays(gq.requantize(codes, *faulty, -1, 1, out_type)))
        assert_marked_as_faulty(as_arrays(gq.requantize(codes, -1, 1, *faulty, out_type)))
        assert_marked_as_faulty(
            as_arrays(gq.quantized_concat(0, [codes] * 2, [0, faulty[0]], [1, faulty[1]]))
        )
    assert_marked_as_faulty(
        as_arrays(gq.requantize(codes, -1, 1, device.put(0.5, "f4"), 1, out_type))
    )


def test_a_compile_failure_names_its_remedy(emulator, monkeypatch):
    def fail(code, options):
        raise OSError("libnvrtc.so.13 not found")

    monkeypatch.setattr(emulator, "RawModule", fail)
    with pytest.raises(gq.BackendError, match=r"cuda13 extra.*libnvrtc"):
        driver.compile_kernel(devices.Devices(emulator), "", "kernel", 0)


def test_without_a_gpu_the_cuda_backend_is_an_error(emulator, monkeypatch):
    def fail():
        raise emulator.cuda.runtime.CUDARuntimeError("cudaErrorNoDevice")

    monkeypatch.setattr(emulator.cuda.runtime, "getDeviceCount", fail)
    monkeypatch.setattr(devices, "load", lambda: devices.Devices(emulator))
    with (
        pytest.raises(gq.BackendError, match=r"cudaErrorNoDevice.*nvidia-smi"),
        gq.use_backend("cuda"),
    ):
        pass
    assert not gq.backend_status("cuda").available


def test_every_launch_goes_to_the_librarys_stream(emulator, monkeypatch):
    monkeypatch.setattr(cupy_arrays.CupyLibrary, "stream", lambda self: 77)
    gq.min_max(emulator.asarray(np.ones(100_077, np.float32)))
    assert [launch.stream for launch in emulator.launches] == [77, 77]


def test_work_on_one_gpu_leaves_the_other_without_a_context(emulator):
    def upload():
        emulator.cuda.runtime.setDevice(1)
        return emulator.asarray(np.float32([[0, 1], [2, 4]]))

    with ThreadPoolExecutor(1) as thread:
        x = thread.submit(upload).result()
    codes = gq.quantize(x.T, [0, 0], gq.min_max(x, 1).max, gq.quint8, axis=0).output
    assert as_arrays(codes)[0].tolist() == [[0, 255], [64, 255]]
    assert (emulator.contexts, emulator.current_device) == ({1}, 0)


def test_cupys_own_switches_do_not_change_the_current_device(emulator):
    with devices.load().on(1), emulator.cuda.Device(1):  # As ndarray.get does.
        pass
    assert emulator.cuda.runtime.getDevice() == 0
