import os
import sys
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpuquant as gq
from bench.outcomes import Recorder
from gpuquant import machine
from gpuquant.arrays import cupy_arrays
from gpuquant.benchmark.timing import GpuClock
from gpuquant.testing import as_arrays
from tests.support.emulator import emulated_gpu
from tests.support.hub import NO_DOWNLOAD

# With oneDNN, TensorFlow's answers depend on the processor.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_addoption(parser):
    parser.addoption("--require-peers", action="store_true", help="fail peer tests that would skip")
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests that would skip")
    parser.addoption("--every-variant", action="store_true", help="compile and test all of them")
    # A string, since older releases of xdist cannot send a Path to their workers.
    parser.addoption("--outcomes", help="append each test's outcome to this file")
    parser.addoption("--no-pool", action="store_true", help="turn CuPy's memory pool off")


def pytest_configure(config):
    if path := config.getoption("--outcomes"):
        config.pluginmanager.register(Recorder(Path(path)))
    if config.getoption("--no-pool"):
        import cupy

        # The pool rounds sizes up, which hides an overrun of a tail from compute-sanitizer.
        cupy.cuda.set_allocator(None)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    has_gpu = gq.backend_status("cuda").available
    if config.getoption("--require-gpu") and not has_gpu:
        raise pytest.UsageError(gq.backend_status("cuda").detail)
    for item in items:
        if item.get_closest_marker("gpu") and not has_gpu:
            item.add_marker(pytest.mark.skip(reason="no GPU"))
    if not config.getoption("--every-variant"):
        _skip_further_variants(items)


def _skip_further_variants(items):
    """Compiling takes most of the suite's time, so a marked test runs on one variant per backend.

    `of` sorts a test's cases into kinds that each get one. `keep=0` is for a test that only
    repeats others under another compiler. A real GPU is too rare to skip anything.
    """
    counts = Counter()
    for item in items:
        if (marker := item.get_closest_marker("variants")) and not item.get_closest_marker("gpu"):
            given = item.callspec.params if hasattr(item, "callspec") else {}
            backends = [given.get(name) for name in ("backend", "compiled", "device")]
            kind = item.function, *backends, marker.kwargs.get("of", lambda **_: None)(**given)
            counts[kind] += 1
            if counts[kind] > marker.kwargs.get("keep", 1):
                reason = "further variants of a kernel; pass --every-variant, as .ci/run does"
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--require-peers"):
        needs_only_a_peer = item.get_closest_marker("peer") and not item.get_closest_marker("gpu")
        if needs_only_a_peer or NO_DOWNLOAD in report.longreprtext:
            report.outcome = "failed"
    return report


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, where pytest's own `-rs` has one for each place."""
    skipped = terminalreporter.stats.get("skipped", ())
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count:>5} skipped: {reason.partition(': No module')[0]}")


@dataclass
class Backend:
    name: str

    @property
    def on_device(self):
        return self.name == "cuda"

    def put(self, values, dtype=None):
        """An array where this backend works."""
        array = np.array(values, dtype)
        return cupy_arrays.library(0).from_numpy(array) if self.on_device else array

    def get(self, array):
        return as_arrays(array)[0]


GPU = pytest.param("gpu", marks=pytest.mark.gpu)


def _forced(request):
    if request.param == "emulator":
        request.getfixturevalue("emulator")
    name = "cuda" if request.param in ("emulator", "gpu") else request.param
    with gq.use_backend(name):
        yield Backend(name)


backend = pytest.fixture(_forced, name="backend", params=["reference", "cpu", "emulator", GPU])
compiled = pytest.fixture(_forced, name="compiled", params=["cpu", "emulator", GPU])
device = pytest.fixture(_forced, name="device", params=["emulator", GPU])


@pytest.fixture
def emulator():
    with emulated_gpu() as cupy:
        yield cupy


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def gpu_clock(emulator, monkeypatch):
    """The emulator with wall-clock events. It exercises the code; its times mean nothing."""

    def event(**options):
        stamp = SimpleNamespace(synchronize=lambda: None)
        stamp.record = lambda: setattr(stamp, "time", time.perf_counter())
        return stamp

    cuda = SimpleNamespace(**vars(emulator.cuda))
    cuda.Event = event
    cuda.get_elapsed_time = lambda start, end: 1e3 * (end.time - start.time) + 1e-3
    monkeypatch.setattr(cuda.runtime, "memGetInfo", lambda: (80 << 30,) * 2, raising=False)

    def memory(shape, dtype):
        pointer = SimpleNamespace(copy_from_device_async=lambda source, size: None)
        return SimpleNamespace(fill=lambda value: None, data=pointer)

    monkeypatch.setattr(GpuClock, "_copy_by_kernel", GpuClock._copy_by_driver)
    # CuPy compares on the device, which the emulator's arrays cannot.
    array_type = type(emulator.ndarray((1,), np.uint8))
    monkeypatch.setattr(array_type, "__ne__", lambda a, b: a.get() != b.get(), raising=False)
    monkeypatch.setattr(machine, "current_card", lambda: {"error": "emulated"})
    pool = partial(SimpleNamespace, free_all_blocks=lambda: None)
    return GpuClock(SimpleNamespace(cuda=cuda, ndarray=memory, get_default_memory_pool=pool))


@pytest.fixture
def as_cold_as_before(monkeypatch):
    """A benchmark would change malloc's settings for all later tests."""
    monkeypatch.setattr("gpuquant.benchmark.timing.warm_allocators", lambda: None)


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """A user's module, in the directory that a command runs in."""
    (tmp_path / "my_kernels.py").write_text("""
import ctypes, time
import numpy as np
import gpuquant as gq
def tiles(x): return gq.formats.quantize(x, "fp8", block=(128, 128))
def swizzles(x): return gq.formats.quantize(x, "nvfp4", swizzle=True)
def restores(codes, scales): return codes * scales
def dies(x):
    if not x.flags.c_contiguous: ctypes.string_at(0)
    time.sleep(99 * (len(x) > 65535))
    return gq.formats.quantize(x, "int8")
def wraps(x, scale, zero_point): return (np.rint(x / scale) + zero_point).astype(np.int8)
def good(x, scale, zero_point):
    return np.clip(np.rint(x / scale) + zero_point, -128, 127).astype(np.int8)
def stops_early(x, scale, zero_point):
    return np.where(np.arange(x.size) < 2**22, good(x, scale, zero_point), np.int8(-128))
def in_place(x, scale, zero_point): return good(np.divide(x, scale, x), 1, zero_point)
def exits(x, scale, zero_point): raise SystemExit(0)
def shouts(x, scale, zero_point): raise ValueError("\\x1b[2J\\0")
def with_torch(x, scale, zero_point):
    return (x.float() / scale + zero_point).round().clamp(0, 255).byte()
""")
    (tmp_path / "broken.py").write_text("1 / 0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path
