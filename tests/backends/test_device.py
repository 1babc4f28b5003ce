"""What differs for arrays on a GPU."""

import gc
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import gpuquant as gq
from gpuquant import backends
from gpuquant.arrays import devices
from gpuquant.backends.cuda import CudaBackend, driver
from gpuquant.backends.cuda.tuning import Tuning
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


@pytest.mark.parametrize("size", [1000, 100_000])
def test_shrink_is_one_launch_and_stays_on_the_device(emulator, size):
    codes = emulator.asarray(np.arange(size, dtype=np.int32))
    gq.quantize_down_and_shrink_range(codes, -1, 1, gq.quint8)
    assert (len(emulator.launches), emulator.host_waits) == (1, 0)


TWO_PHASES = {
    "found range": lambda x: gq.affine.quantize_dynamic(x, "uint8", symmetric=False),
    "found global scale": lambda x: gq.formats.fake_quantize(x, "nvfp4"),
    "rows": gq.min_max,
    "columns": lambda x: gq.min_max(x.reshape(-1, 3), 1),
    "bands": lambda x: gq.min_max(x.reshape(-1, 128), 1),
    "histogram": lambda x: gq.calibrate.Percentile(99).update(x).range(),
}


@pytest.mark.parametrize("name", TWO_PHASES)
def test_where_a_cooperative_launch_is_refused_two_ordinary_ones_serve(name, emulator, rng):
    x = rng.standard_normal((384, 384), np.float32)
    expected, on_device = TWO_PHASES[name](x), emulator.asarray(x)
    for resident_threads, launches in ((10_000, [True]), (0, [False, False])):
        emulator.launches.clear()
        emulator.resident_threads = resident_threads
        with backends.forcing(CudaBackend(devices.load(), Tuning(reduced_band_width=32))):
            assert_same_bits(TWO_PHASES[name](on_device), expected)
        assert [launch.is_cooperative for launch in emulator.launches] == launches


def test_a_grid_that_cannot_all_run_at_once_is_never_offered_as_cooperative(emulator, rng):
    """A refusal may end a capture."""
    x = rng.standard_normal((384, 384), np.float32)
    emulator.resident_threads = emulator.threads_per_sm = 0
    with backends.forcing(CudaBackend(devices.load())):
        result = gq.min_max(emulator.asarray(x))
    assert_same_bits(result, gq.min_max(x))
    assert (len(emulator.launches), emulator.refusals) == (2, 0)


def test_a_thread_that_outlives_the_main_one_can_still_start_and_stream():
    script = """import threading, numpy as np, gpuquant as gq
from tests.support.emulator import emulated_gpu
def work():
    threading.main_thread().join()
    with emulated_gpu() as cupy:
        with cupy.cuda.Device(1):
            x = cupy.asarray(np.float32([1, 4]))
        (codes,) = gq.Preprocessor(1, 0, "uint8").stream([np.full((1, 700, 700, 3), 7, np.uint8)])
        print(gq.min_max(x).max.get(), codes.get().min())
threading.Thread(target=work).start()"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "4.0 7\n", done.stderr


def test_a_captured_call_keeps_its_memory_for_as_long_as_the_graph(emulator, rng, monkeypatch):
    values = rng.standard_normal((400, 300), np.float32)
    x, stream = emulator.asarray(values), emulator.cuda.Stream(non_blocking=True)

    def capture():
        with stream:
            stream.begin_capture()
            codes = gq.quantize(x, *gq.min_max(x), gq.qint16).output
            shrunk = gq.quantize_down_and_shrink_range(codes, -1, 1, gq.quint8).output
            return stream.end_capture(), shrunk

    graph, result = capture()
    gc.collect()
    graph.launch()  # The emulator faults on memory that has been freed.
    codes = gq.quantize(values, *gq.min_max(values), gq.qint16).output
    assert_same_bits(result, gq.quantize_down_and_shrink_range(codes, -1, 1, gq.quint8).output)
    memory = weakref.ref(result._allocation)
    del graph, result
    monkeypatch.setattr("gpuquant.backends.cuda.graphs._next_search", 0)
    gq.min_max(x)
    assert memory() is None


def test_a_call_that_uploads_is_refused_in_a_graph(emulator):
    x = emulator.asarray(FLOATS)
    with emulator.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for call in (
            lambda: gq.affine.quantize(x, [1, 2], 0, "int8", axis=0),
            lambda: gq.quantize_batch([x], gq.qint8),
        ):
            with pytest.raises(gq.BackendError, match="a CUDA graph cannot capture"):
                call()
        assert not stream.end_capture().launches


@pytest.mark.parametrize("rows", [3, 20_000])
def test_scales_from_the_host_are_read_during_the_call_and_block_nothing(rows, emulator):
    scales = np.frombuffer(emulator.cuda.PinnedMemory(4 * rows), np.float32)
    scales[:], blocking = 0.5, emulator.transfers.blocking
    codes = gq.affine.quantize(
        emulator.asarray(np.ones((rows, 2), "f4")), scales, 0, "int8", axis=0
    )
    scales[:] = 1
    assert (codes.get() == 2).all() and emulator.transfers.blocking == blocking
    # The driver would read pinned memory only when the GPU gets to the copy.
    assert scales.ctypes.data not in emulator.transfers.sources


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_zero_points_on_the_device_may_have_any_type_that_the_hosts_may(dtype, device):
    x, scales = np.float32([[1, -3], [2, 90]]), np.float32([0.5, 0.25])
    calls = [partial(gq.affine.fake_quantize, dtype="int8")] * (dtype != "float32")
    calls += [partial(gq.affine.quantize, dtype="uint4")] * (dtype != "int32")
    for call in calls:
        for zero_points in (np.array([3, 7], dtype), np.array(5, dtype)):
            result = call(device.put(x), scales, device.put(zero_points), axis=0)
            assert_same_bits(result, call(x, scales, zero_points, axis=0))
    # Narrowed to a byte, 259 would pass for 3.
    faulty = device.put([3, 2.5 if dtype == "float32" else 259], dtype)
    if dtype == "float32":
        restored = gq.affine.dequantize(device.put(CODES), scales, faulty, axis=0)
    else:
        restored = calls[0](device.put(x), scales, faulty, axis=0)
    assert np.isnan(device.get(restored)).tolist() == [[False, False], [True, True]]


def test_a_new_thread_gets_a_context_before_it_launches(emulator):
    x, out = emulator.asarray(FLOATS), emulator.ndarray((2, 2), np.int8)
    gq.affine.quantize(x, 0.5, 0, "int8", out=out)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(gq.affine.quantize, x, 0.25, 0, "int8", out=out).result()
    assert out.get().tolist() == [[-4, 2], [-4, 2]]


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


@pytest.mark.parametrize(
    ("cause", "remedy"),
    [
        ("libnvrtc.so.13 not found", "cuda13 extra"),
        ("ptxas error   : Entry function uses too much shared data", "a fault in gpuquant"),
    ],
)
def test_a_compile_failure_names_its_remedy(cause, remedy, emulator, monkeypatch):
    def fail(code, options):
        raise OSError(cause)

    monkeypatch.setattr(emulator, "RawModule", fail)
    with pytest.raises(gq.BackendError, match=f"{remedy}.*{cause}"):
        driver.compile_kernel(devices.Devices(emulator), "", "kernel", 0, 32, 0)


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


def test_every_launch_goes_to_the_librarys_stream(emulator):
    with emulator.cuda.Stream(non_blocking=True) as stream:
        gq.quantize_batch([emulator.asarray(np.ones(100_077, np.float32))], gq.qint8)
    assert [launch.stream for launch in emulator.launches] == [stream.ptr] * 3


def test_an_old_card_and_rocm_each_get_one_clear_message(emulator, monkeypatch):
    old = devices.Devices(emulator)
    old.gpus[0] = old.gpus[0]._replace(name="V100", compute_capability="7.0")
    refusal = pytest.raises(gq.BackendError, match=r"V100 has compute capability 7\.0.*needs 7\.5")
    with backends.forcing(CudaBackend(old)), refusal:
        gq.min_max(FLOATS)
    monkeypatch.setattr(emulator.cuda.runtime, "is_hip", True)
    with pytest.raises(gq.BackendError, match="not on ROCm"):
        devices.Devices(emulator)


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


def test_threads_whose_first_calls_meet_build_one_kernel(emulator, monkeypatch):
    """A second module would be unloaded while its thread's launcher still used it."""
    built, build = [], driver.compile_kernel

    def slowly(*arguments):
        built.append(arguments)
        time.sleep(0.05)
        return build(*arguments)

    monkeypatch.setattr(driver, "compile_kernel", slowly)
    x = emulator.asarray(FLOATS)
    fresh = CudaBackend(devices.load())

    def quantize(x):
        with backends.forcing(fresh):
            return gq.affine.quantize(x, 0.25, 0, "int8")

    with ThreadPoolExecutor(2) as threads:
        results = [*threads.map(quantize, (x, x))]
    assert len(built) == 1 and [r.get().tolist() for r in results] == [[[-4, 2], [-4, 2]]] * 2
