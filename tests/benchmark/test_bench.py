"""`gpuquant bench`, and the method of our own figures. No test here judges a time."""

import ctypes
import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from bench import __main__ as command
from bench import summary
from bench.markdown import rows_table
from bench.peers import Setting, peers_for
from bench.suite import headline, suite
from gpuquant.backends.job import pack_words
from gpuquant.benchmark import host_copy, report
from gpuquant.benchmark.checks import Expected, check_peer
from gpuquant.benchmark.data import Inputs, native_library
from gpuquant.benchmark.measure import Bench, Peer
from gpuquant.benchmark.workloads import SAMPLE_SIZE, Workload, format_dequantize, workloads_for
from gpuquant.cli import main
from gpuquant.testing import assert_same_bits

pytestmark = pytest.mark.usefixtures("as_cold_as_before")
HOST = native_library(False)


def bench(*options):
    return main(["bench", "--backend", "cpu", *map(str, options)])


def test_a_run_saves_the_bytes_that_each_algorithm_must_move(tmp_path, capsys):
    path = tmp_path / "new" / "run.json"
    only = ["--only", "shrink", "affine dynamic/first axis"]
    assert bench(*only, "--shape", "30x50", "--dtype", "bfloat16", "--json", path) == 0
    assert {row["name"]: row["bytes"] for row in report.load(path)["rows"]} == {
        "shrink/tensor/float32/30x50": 1500 * (2 * 4 + 1) + 2 * 4,
        "affine dynamic/first axis/bfloat16/30x50": 1500 * (2 + 1) + 30 * (4 + 1),
    }
    assert "of copy" in capsys.readouterr().out


def test_the_command_imports_no_peer():
    script = """
import sys
from gpuquant.cli import main
assert main("bench --backend cpu --only min_max/tensor --shape 9".split()) == 0
assert not {"bench", "torch", "tensorflow", "onnxruntime", "matplotlib"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("old", "status"), [(1e-3, 1), (1e9, 0)])
def test_a_run_is_compared_with_one_that_release_0_1_saved(old, status, tmp_path, capsys):
    times = {"NumPy": {"call": old, "call_spread": 0.1}}
    rows = [{"name": "min_max/tensor/float32/1K", "ours": times, "peers": {"torch": times}}]
    (path := tmp_path / "old.json").write_text(json.dumps({"rows": rows}), "utf-8-sig")
    assert bench("--only", "min_max/tensor", "--shape", "1K", "--compare", path) == status
    assert ("REGRESSION min_max" in capsys.readouterr().out) == status


def test_only_a_slowdown_beyond_the_noise_is_a_regression():
    def run(call):
        return [{"name": "a", "ours": {"NumPy": {"call": call, "call_spread": 0.1}}}]

    assert report.regressions(run(100), run(119)) == []
    assert report.regressions(run(100), run(121)) == ["a, NumPy: call 100 -> 121 µs"]
    assert report.regressions(run(100), [{"name": "b"}]) == [
        "the two runs have no workload in common"
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--shape", "8x"], "expected one like 8192x4096"),
        (["--shape", "0x4"], "expected one like"),
        (["--shape", "9999999x9999999"], "too large for this memory"),
        (["--only", "min_max", "quantise"], "no workload matches 'quantise'"),
        (["--compare", __file__], "is no result of a benchmark"),
        (["--json", "."], "is a directory"),
        (["--plot", "run.xyz"], "expected a .png"),
        (["--type", "uint8"], "--type needs --function"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(options, cause, capsys):
    assert bench(*options) == 1
    printed = capsys.readouterr()
    assert cause in printed.err and "call µs" not in printed.out


def test_a_users_function_is_timed_only_if_it_does_the_job(kernels, capsys):
    assert bench("--function", "my_kernels:good", "--shape", "50x70", "--json", "run.json") == 0
    (row,) = json.loads((kernels / "run.json").read_text())["rows"]
    assert [*row["peers"]] == ["my_kernels:good"] and "x as fast" in capsys.readouterr().out
    assert bench("--function", "my_kernels:good", "--shape", "50x70", "--type", "uint8") == 1
    assert "wrong type or size in values: int8, expected uint8" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("stops_early", "of 4,194,313 codes differ"),
        ("in_place", "changes its input"),
        ("exits", "SystemExit"),
    ],
)
def test_a_function_that_cheats_is_not_timed(name, cause, kernels, capsys):
    assert bench("--function", f"my_kernels:{name}", "--shape", 2**22 + 9) == 1
    assert cause in capsys.readouterr().out


def test_a_slower_function_is_a_regression(kernels, capsys):
    own = ["--function", "my_kernels:good", "--shape", "50x70"]
    assert bench(*own, "--json", "old.json") == 0
    old = report.load(kernels / "old.json")
    old["rows"][0]["ours"]["NumPy"]["call"] = 1e9
    old["rows"][0]["peers"]["my_kernels:good"]["call"] = 1e-3
    report.save(kernels / "old.json", old)
    assert bench(*own, "--compare", "old.json") == 1
    assert "50x70, my_kernels:good: call 0.001 ->" in capsys.readouterr().out


@pytest.mark.peer
def test_a_function_on_torch_tensors_meets_ours_on_torch_tensors(kernels, torch):
    pytest.importorskip("matplotlib")
    own = [
        "--function",
        "my_kernels:with_torch",
        "--to-array",
        "torch:from_numpy",
        "--type",
        "uint8",
    ]
    assert (
        bench(*own, "--shape", 99, "--dtype", "bfloat16", "--json", "run.json", "--plot", "run.png")
        == 0
    )
    (row,) = report.load(kernels / "run.json")["rows"]
    assert report.like(row, "my_kernels:with_torch") is row["ours"]["torch"]
    assert (kernels / "run.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_result_is_not_timed(monkeypatch, capsys):
    answers = iter(range(9))
    monkeypatch.setattr(Workload, "call", lambda self: lambda x: np.float32(next(answers)))
    assert bench("--only", "min_max/tensor", "--shape", "1K") == 1
    assert "FAILED min_max/tensor/float32/1K: AssertionError" in capsys.readouterr().out


@pytest.mark.parametrize(
    "size", [1 << 21, (1056, 1408), (801, 3, 601), (13, 201, 199, 3), (7,)], ids=str
)
@pytest.mark.variants
def test_every_workload_passes_its_check_on_any_shape(size):
    workloads = [w for w in workloads_for(size, "float32") if w.sample != w or size == (7,)]
    assert len(workloads) > 20
    for workload in workloads:
        inputs = Inputs(workload)
        Expected(inputs, False).check(workload.call()(*inputs.on(HOST)))


def test_the_check_sees_one_wrong_element_or_a_short_result_beyond_the_sample():
    inputs = Inputs(Workload("affine dynamic", "first axis", 1 << 22))
    expected, result = Expected(inputs, False), inputs.workload.call()(*inputs.on(HOST))
    with pytest.raises(AssertionError, match=r"result 1 is float32\[1023\]"):
        expected.check(result._replace(scale=result.scale[:-1]))
    result.codes[-1, -1] ^= 1
    with pytest.raises(AssertionError, match=f"1 of {1 << 22} differ"):
        expected.check(result)


@pytest.mark.parametrize(("reads", "writes"), [(4, 1), (1, 2)])
@pytest.mark.parametrize("streams", [False, True])
def test_the_copy_reads_and_writes_every_line(reads, writes, streams):
    steps = 37
    for line in range(steps * reads):
        source, target = host_copy._lines(steps * reads), host_copy._lines(steps * writes)
        source[:], source[64 * line] = 0, 7
        fields = pack_words(source.ctypes.data, target.ctypes.data, 0, 1, steps, 5)
        host_copy._loop(reads, writes, streams)(fields)
        written = target[: 64 * steps * writes].reshape(steps, -1)
        assert np.flatnonzero(written.any(axis=1)).tolist() == [line // reads]


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallopt"), reason="needs glibc")
def test_a_warm_allocator_touches_no_fresh_page():
    script = """
import sys, numpy
from gpuquant.benchmark.timing import HostClock, race, warm_allocators
def faults():
    return race({"": (HostClock(), lambda: numpy.ones(1 << 23))}, 0, 3)[""].get("page_faults")
assert faults()
warm_allocators()
assert not faults()"""
    subprocess.run([sys.executable, "-c", script], check=True)


def row(name, ours, **peers):
    """Ours takes ten times as long on torch tensors. A peer named eager is not fused."""
    own = {"NumPy": {"call": ours}, "torch": {"call": 10 * ours}}
    theirs = {
        peer: {
            "call": call,
            "on": "torch" if peer == "torch" else "NumPy",
            "fused": peer != "eager",
        }
        for peer, call in peers.items()
    }
    return {"name": f"{name}/float32/1M", "ours": own, "peers": theirs}


def test_the_mean_is_like_for_like_and_cannot_be_padded():
    rows = [row("quantize SCALED/tensor", 1, onnx=8), row("affine quantize/tensor", 1, torch=5)]
    assert summary.mean_speedup(rows) == pytest.approx(2)  # Of 8 and 0.5.
    more_forms = [row(f"quantize MIN_FIRST/{form}", 1, onnx=8) for form in ("first axis", "odd")]
    weak_peer = row("shrink/tensor", 1, eager=1000)
    assert summary.mean_speedup([*rows, *more_forms, weak_peer]) == pytest.approx(2)
    assert [*map(summary.is_per_tensor, more_forms)] == [False, True]
    beaten = row("shrink/tensor", 1, eager=0.5, onnx=9)
    assert summary.mean_speedup([beaten]) == pytest.approx(0.5)
    assert summary.losses([*rows, beaten]) == [(rows[1], "torch"), (beaten, "eager")]


@pytest.mark.peer
def test_every_peer_does_the_same_job_as_we_do(tf, torch):
    pytest.importorskip("onnxruntime")
    names, formats = set(), [w for w in suite([(384, 4096)]) if w.operation.startswith("format")]
    for workload in (*suite([1024]), *headline(1 << 20), *formats):
        inputs = Inputs(workload)
        expected = Expected(inputs, False)
        for peer in peers_for(Setting(False, 1, False), inputs):
            expected.check(ours := workload.call()(*peer.arguments))
            check_peer(workload, peer.run(), ours)
            names.add(peer.name)
    assert names == {"NumPy", "torch", "torch eager", "TensorFlow", "ONNX Runtime", "torchao"}


def test_a_peer_that_cannot_be_imported_costs_no_other(monkeypatch, tmp_path):
    monkeypatch.setattr("bench.peers._MODULES", {"json": "missing_ops", "numpy": "array_ops"})
    options = ["--backend", "cpu", "--quick", "--sizes", "1K", "--only", "min_max/tensor/*"]
    assert command.main([*options, "--json", str(tmp_path / "run.json")]) == 0
    (row,) = report.load(tmp_path / "run.json")["rows"]
    assert list(row["peers"]) == ["NumPy"]
    assert row["failed_peers"]["missing"].startswith("ModuleNotFoundError")


def test_gpu_rows_label_cpu_peers_and_survive_a_broken_one(gpu_clock):
    def find_peers(inputs):
        yield Peer("NumPy", inputs.on(HOST)[0].min, "NumPy", inputs.on(HOST))
        yield Peer("wrong", lambda: np.float32(99), "CuPy", ())

    timer = Bench(gpu_clock, find_peers, 1, 0.001)
    rows = [timer.measure(Workload("min_max", "misaligned", 1024))]
    assert [*rows[0]["ours"]] == ["CuPy"] and {"kernel", "host"} < rows[0]["ours"]["CuPy"].keys()
    assert (list(rows[0]["peers"]), list(rows[0]["failed_peers"])) == (["NumPy (CPU)"], ["wrong"])
    assert "| NumPy (CPU) |" in rows_table(rows)
    assert all(row["name"] in report.Table(9, True).line(row) for row in rows)


@pytest.mark.parametrize("replays", [True, False])
def test_a_users_kernel_and_ours_are_timed_the_same_way(replays, gpu_clock, emulator):
    workload = Workload("fp8", "blocks", (4, 64), own_recipe=format_dequantize("fp8", 32))
    captured = []

    def function(*arguments):
        captured.append(emulator.cuda.get_current_stream().ptr != 0)
        return workload.call()(*arguments)

    def find_peers(inputs):
        arguments = inputs.on(native_library(True))
        run = partial(function, *arguments)
        yield Peer("mine", run, "CuPy", arguments, bind=lambda given: partial(function, *given))

    row = Bench(gpu_clock, find_peers, 1, 0.001, replays).measure(workload)
    assert any(captured) == replays == any(launch.stream for launch in emulator.launches)
    assert "and its kernels" in report.Table(9, True).line(row)


@pytest.mark.parametrize("operation", ["affine dynamic fp8", "affine quantize int4"])
def test_codes_that_cupy_has_no_type_for_are_checked_as_bytes(operation, gpu_clock):
    workload = Workload(operation, "blocks", 1024, "bfloat16")

    def find_peers(inputs):
        yield Peer("host", partial(workload.call(), *inputs.on(HOST)), "NumPy", inputs.on(HOST))

    assert list(Bench(gpu_clock, find_peers, 1, 0.001).measure(workload)["peers"]) == ["host (CPU)"]


def test_a_large_input_is_made_on_the_device(emulator, monkeypatch):
    inputs, library = (
        Inputs(Workload("quantize SCALED", "first axis", 1 << 22)),
        native_library(True),
    )
    uploaded, upload = [], library.from_numpy
    monkeypatch.setattr(library, "from_numpy", lambda a: uploaded.append(a.size) or upload(a))
    on_device = inputs.on(library)
    assert max(uploaded) == SAMPLE_SIZE and emulator.host_waits == 0
    assert_same_bits(tuple(on_device), tuple(inputs.on(HOST)))


@pytest.mark.peer
@pytest.mark.filterwarnings("ignore")
def test_whole_calls_are_timed_beside_their_yardsticks(torch, tmp_path):
    from bench import calls

    path = tmp_path / "calls.json"
    assert calls.main(["--only", "small_calls", "--rounds", "1", "--json", str(path)]) == 0
    rows = report.load(path)["rows"]
    assert len(rows) == 6 and all(row["ours"] > 0 < row["theirs"] for row in rows)
