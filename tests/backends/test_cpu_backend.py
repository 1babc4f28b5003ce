"""The compiler, its cache, and the threads. Each scenario runs in a process of its own."""

import os
import shutil
import subprocess
import sys
import textwrap
from platform import machine

import pytest

from gpuquant.backends.cpu import tasks
from gpuquant.backends.protocol import Task
from gpuquant.core.dtypes import float16
from gpuquant.core.geometry import Layout
from gpuquant.schemes import min_max

PRELUDE = """
import os, numpy as np, gpuquant as gq
def check(size=1000):
    x = np.arange(size, dtype=np.float32)
    assert gq.min_max(x) == (0, size - 1)
def threads():
    return len(os.listdir("/proc/self/task"))
"""


@pytest.fixture
def start(tmp_path):
    def start(script="check()", **environment):
        defaults = {"GPUQUANT_CACHE_DIR": tmp_path / "cache", "GPUQUANT_NUM_THREADS": 2}
        settings = os.environ | {k: str(v) for k, v in (defaults | environment).items()}
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
        return subprocess.Popen(command, env=settings, stderr=subprocess.PIPE, text=True)

    return start


def finish(process):
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 0, errors
    return errors


def entries(tmp_path):
    return sorted((tmp_path / "cache").glob("*.so"))


def test_concurrent_processes_share_one_private_entry(start, tmp_path):
    assert [finish(process) for process in [start() for _ in range(3)]] == [""] * 3
    (entry,) = entries(tmp_path)
    assert entry.parent.stat().st_mode & 0o777 == 0o700
    built = entry.stat().st_mtime_ns
    finish(start())
    assert entry.stat().st_mtime_ns == built


def test_a_damaged_entry_is_rebuilt(start, tmp_path):
    finish(start())
    (entry,) = entries(tmp_path)
    whole = entry.read_bytes()
    for damaged in (b"", whole[:5000], whole[:4200] + bytes(500) + whole[4700:]):
        entry.write_bytes(damaged)
        finish(start())
        assert entry.read_bytes() != damaged


def test_a_killed_compile_leaves_no_entry(start, tmp_path):
    compiler = tmp_path / "dying-c++"
    compiler.write_text(
        "#!/bin/sh\nfor last; do :; done\n"
        'if [ "$DIE" ] && [ "$last" != - ]; then echo half > "$last"; kill -9 $PPID; exit; fi\n'
        'exec c++ "$@"\n'
    )
    compiler.chmod(0o700)
    killed = start(CXX=compiler, DIE=1)
    killed.communicate()
    assert (killed.returncode, entries(tmp_path)) == (-9, [])
    finish(start(CXX=compiler))


def test_other_flags_get_another_entry(start, tmp_path):
    finish(start())
    finish(start(CXX="c++ -DOTHER"))
    assert len(entries(tmp_path)) == 2


def test_a_cache_that_cannot_be_made_or_that_others_can_write_is_not_used(start, tmp_path):
    (tmp_path / "file").touch()
    finish(start(GPUQUANT_CACHE_DIR="", XDG_CACHE_HOME="", HOME=tmp_path / "file"))
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    finish(start())
    assert entries(tmp_path) == []


@pytest.mark.parametrize("compiler", ["/no/such/compiler", "true", "c++ -c", "c++ -lmissing"])
def test_without_a_working_compiler_the_reference_runs_and_says_so_once(compiler, start):
    script = """
    check(); check(2000)
    status = gq.backend_status("cpu")
    assert not status.available and "point CXX at" in status.detail
    """
    assert finish(start(script, CXX=compiler)).count("NumPy reference") == 1


def test_a_home_that_cannot_be_written_to_leaves_cupy_usable(start, tmp_path):
    (tmp_path / "file").touch()
    script = """
    os.environ.pop("CUPY_CACHE_DIR", None)
    assert "cannot be imported" not in gq.backend_status("cuda").detail
    assert "CUPY_CACHE_DIR" not in os.environ
    """
    finish(start(script, HOME=tmp_path / "file", TMPDIR=tmp_path))
    assert not list(tmp_path.glob("gpuquant-*"))


@pytest.mark.parametrize("limited_from_the_start", [True, False])
def test_spare_memory_makes_no_allocation_fail(limited_from_the_start, start):
    script = f"""
    import resource
    def result(mebibytes):
        return gq.dequantize(codes[: mebibytes << 18], 0, 1)
    codes = np.zeros(480 << 18, np.uint8)
    result(4)
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    {limited_from_the_start} or result(400)
    resource.setrlimit(resource.RLIMIT_AS, (used + (700 << 20), resource.RLIM_INFINITY))
    for mebibytes in (440, 400, 480):
        result(mebibytes)
    np.empty(500 << 20, np.uint8)
    """
    finish(start(script))


FORK_UNTIL_DONE = """
import signal, threading, time
signal.alarm(60)
worker = threading.Thread(target=work)
worker.start()
# Children outlive the work, as a data loader's do, and so keep any pipe that they inherit.
done, release = os.pipe()
children = []
while worker.is_alive() and len(children) < 12:
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os.read(done, 1)
        in_child()
        os._exit(0)
    children.append(child)
    time.sleep(0.01)
worker.join()
os.write(release, bytes(len(children)))
assert children and not any(os.waitpid(child, 0)[1] for child in children)
"""


@pytest.mark.parametrize(
    "scenario",
    [
        "work = in_child = check",
        "check()\nwork = in_child = lambda: check(4_000_000)",
        """
x = np.ones(2_000_000, np.float32)
calibrator = gq.calibrate.Percentile(99).update(x)
work = lambda: [calibrator.update(x) for _ in range(100)]
def in_child():
    assert sum(calibrator.update(x).__getstate__()["counts"].values()) % x.size == 0
""",
    ],
    ids=["starting the compiler", "first large call", "calibrating"],
)
def test_a_fork_hangs_nobody_while_another_thread_is(scenario, start):
    finish(start(scenario + FORK_UNTIL_DONE))


def test_threads_start_only_for_large_inputs_and_within_the_limit(start):
    script = """
    before = threads()
    check(100_000)
    gq.set_num_threads(1)
    check(4_000_000)
    assert threads() == before
    gq.set_num_threads(None)
    check(4_000_000)
    assert (threads(), gq.get_num_threads()) == (before + 2, 3)
    """
    finish(start(script, GPUQUANT_NUM_THREADS=3))


def test_a_child_forked_in_mid_call_gets_its_own_threads(start):
    script = """
    import threading
    check(4_000_000)
    threading.Thread(target=lambda: [check(4_000_000) for _ in range(50)]).start()
    for _ in range(5):
        if (child := os.fork()) == 0:
            check(4_000_000)
            os._exit(threads() != 2)
        assert os.waitpid(child, 0)[1] == 0
    """
    finish(start(script))


def test_the_callers_float_mode_neither_changes_nor_matters(start):
    script = """
    import ctypes, platform
    check(4_000_000)
    assert np.float32(1e-38) / np.float32(16) > 0
    x = np.linspace(-1, 1, 1001, dtype=np.float32)
    usual = gq.fake_quant_with_min_max_args(x)
    libm, upward = ctypes.CDLL("libm.so.6"), 0x800 if platform.machine() == "x86_64" else 0x400000
    assert libm.fesetround(upward) == 0
    assert (gq.fake_quant_with_min_max_args(x) == usual).all() and libm.fegetround() == upward
    """
    finish(start(script))


def test_the_gil_is_released_during_a_call(start):
    # With no forced switches, the other thread runs only if the call lets go.
    script = """
    import sys, threading, time
    x = np.ones(20_000_000, np.float32)
    gq.min_max(x)
    sys.setswitchinterval(1000)
    ticks = []
    def tick():
        while True:
            time.sleep(0.0005)
            ticks.append(1)
    threading.Thread(target=tick, daemon=True).start()
    ticks.clear()
    for _ in range(30):
        gq.min_max(x)
    assert ticks
    """
    finish(start(script, GPUQUANT_NUM_THREADS=1))


@pytest.mark.peer
def test_the_host_loops_compile_for_arm():
    if not shutil.which("clang++"):
        pytest.skip("no clang++")
    source = tasks.divide_work(Task(min_max.find(float16, False), Layout(9, 9, 1))).variant.source()
    command = [
        "clang++",
        "--target=aarch64-linux-gnu",
        "-std=c++17",
        "-O3",
        "-S",
        "-o-",
        "-xc++",
        "-",
    ]
    assert "fpcr" in subprocess.check_output(command, input=source, text=True).lower()


@pytest.mark.peer
@pytest.mark.parametrize("compiler", ["g++", "clang++", "g++ -mno-avx512f"])
@pytest.mark.variants(keep=0)
def test_other_builds_give_the_same_bits_when_they_stream(compiler, start):
    if not shutil.which(compiler.split()[0]) or ("-m" in compiler and machine() != "x86_64"):
        pytest.skip(f"no {compiler}")
    script = """
    from gpuquant.backends.cpu import tasks
    from gpuquant.verify import CASES, run_case
    tasks._STREAMED_BYTES = 0
    for case in {case.name.partition("/")[0]: case for case in CASES}.values():
        outcome = run_case(case, "cpu", 2)
        assert not outcome.failure, outcome
    """
    finish(start(script, CXX=compiler))


def test_sums_do_not_depend_on_where_a_streamed_output_lies(start):
    script = """
    from gpuquant.backends.cpu import tasks
    tasks._STREAMED_BYTES = 0
    # The large terms cancel, and how many of the ones survive them shows the order.
    gradient = np.ones(1000, np.float32)
    gradient[[3, 500]] = 1e30, -1e30
    x, memory = np.full(1000, 9, np.float32), np.empty(1016, np.float32)
    run = gq.fake_quant_with_min_max_vars_gradient
    sums = {float(run(gradient, x, 0, 1, out=memory[n : n + 1000])[2]) for n in range(16)}
    assert len(sums) == 1, sums
    """
    finish(start(script))
