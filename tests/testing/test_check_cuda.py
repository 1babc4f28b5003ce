"""The example kernel in CUDA C, as it is and with planted faults, on the emulator."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpuquant as gq
from bench.machine_code import compile_ptx
from gpuquant.testing import engine
from tests.support.emulator.raw_kernels import as_module
from tests.support.paths import ROOT

EXAMPLE = ROOT / "examples/cupy_kernel"
SECOND_LOOP = "n < columns; n += kThreads) {\n    codes"
LAUNCH = "np.int64(columns)))"

PLANTED = [
    ("peak keeps its sign", [("fabsf(widen(x[start + n]))", "widen(x[start + n])")]),
    ("peak of part of a block", [("distance = kWarp / 2", "distance = kWarp / 4")]),
    ("peak of part of a block", [("warp < kThreads / kWarp", "warp < kThreads / kWarp - 1")]),
    ("truncates", [("__float2int_rn", "__float2int_rz")]),
    ("wraps", [("/ 127,", "/ 127.5f,")]),
    ("raises in values", [("  __syncthreads();\n", "")]),
    ("raises in empty input", [("if rows:", "if True:")]),
    ("ignores strides", [("cupy.ascontiguousarray(", "(")]),
    ("ignores the current stream", [(LAUNCH, "np.int64(columns)), stream=0)")]),
    ("fails under graph replay", [("    return codes", "    scales.get()\n    return codes")]),
    (
        "wrong in wide rows",
        [
            (SECOND_LOOP, SECOND_LOOP.replace("columns", "min(columns, 1024LL)")),
            ("cupy.empty", "cupy.zeros"),
        ],
    ),
    ("wrong in many rows", [("kernel((rows,)", "kernel((min(rows, 4000),)"), ("empty", "zeros")]),
]


@pytest.fixture
def cupy(emulator, monkeypatch):
    monkeypatch.setattr(engine, "MANY_ROWS", 4100)  # The emulator takes its time over each block.
    module = as_module(emulator)
    monkeypatch.setitem(sys.modules, "cupy", module)
    return module


@pytest.mark.parametrize(("fault", "changes"), PLANTED, ids=[name for name, _ in PLANTED])
def test_a_planted_fault_is_named(fault, changes, cupy, tmp_path):
    files = [Path(shutil.copy(path, tmp_path)) for path in sorted(EXAMPLE.glob("int8_rows.*"))]
    for sound, faulty in changes:
        (file,) = [file for file in files if sound in file.read_text()]
        file.write_text(file.read_text().replace(sound, faulty))
    function = runpy.run_path(str(files[1]))["quantize"]
    report = gq.testing.check_format(function, "int8", to_array=cupy.asarray)
    assert [found.name for found in report.faults] == [fault], report


def run_the_examples_test(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    try:
        names = runpy.run_path(str(EXAMPLE / "test_int8_rows.py"))
        names["test_the_kernel_keeps_its_convention_and_has_no_fault"]()
    finally:
        sys.modules.pop("int8_rows", None)


def test_the_example_passes_its_test(cupy, monkeypatch):
    run_the_examples_test(monkeypatch)


@pytest.mark.gpu
def test_the_example_passes_its_test_on_a_gpu(monkeypatch):
    run_the_examples_test(monkeypatch)


@pytest.mark.gpu
def test_the_triton_example_passes_its_test_on_a_gpu():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "pytest", "-q", EXAMPLE.with_name("triton_kernel")]
    assert subprocess.run(command).returncode == 0


def test_nvrtc_compiles_the_example():
    source = (EXAMPLE / "int8_rows.cu").read_text()
    assert ".entry int8_rows" in compile_ptx(source, ("--gpu-architecture=compute_75",))
