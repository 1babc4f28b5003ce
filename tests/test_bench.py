"""The benchmark's and the GPU check's own logic. No test here judges a time."""

import copy
import json
import re
import shutil
import sys
import time
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from bench import __main__ as command
from bench import (
    dry_run,
    gpu_check,
    machine,
    measure,
    publish,
    report,
    static_analysis,
    tuning_sweep,
)
from bench.checks import Expected, check_peer
from bench.data import Inputs, native_library, torch_library
from bench.peers import Peer, Setting, peers_for
from bench.timing import GpuClock
from bench.workloads import SAMPLE_SIZE, Workload, headline, suite
from gpuquant.testing import assert_same_bits
from tests.traversals import every_traversal, traversal_of

HOST = native_library(False)
SMALL = ["--backend", "cpu", "--quick", "--sizes", "1K", "--only"]


@pytest.fixture
def no_peers(monkeypatch):
    monkeypatch.setattr("bench.peers._MODULES", {})


def test_a_run_saves_rows_and_compares_them(tmp_path, capsys, no_peers):
    path = tmp_path / "run.json"
    assert command.main([*SMALL, "shrink/*", "--json", str(path)]) == 0
    saved = json.loads(path.read_text())
    (row,) = saved["rows"]
    assert (row["name"], row["bytes"]) == ("shrink/tensor/float32/1K", 9 * 1024 + 8)
    assert saved["machine"]["kernel_hash"] == machine.kernel_hash()
    assert "x NumPy" in capsys.readouterr().out


def test_only_a_slowdown_beyond_the_noise_is_a_regression():
    old = [{"name": "a", "ours": {"NumPy": {"call": 100, "call_spread": 0.1}}}]
    new = copy.deepcopy(old)
    new[0]["ours"]["NumPy"]["call"] = 119
    assert report.regressions(old, new) == []
    new[0]["ours"]["NumPy"]["call"] = 121
    assert report.regressions(old, new) == ["a on NumPy: call 100 -> 121 µs"]
    assert report.regressions(old, [{"name": "b"}]) == ["the two runs have no workload in common"]


def test_a_wrong_result_is_not_timed(monkeypatch, capsys, no_peers):
    answers = iter(range(9))
    monkeypatch.setattr(Workload, "call", lambda self: lambda x: np.float32(next(answers)))
    assert command.main([*SMALL, "min_max/tensor/*"]) == 1
    assert "FAILED min_max/tensor/float32/1K: AssertionError" in capsys.readouterr().out


def test_each_large_workload_repeats_the_results_of_its_sample():
    size = 1 << 21
    sampled = {w for w in (*dict(suite([size])), *headline(size)) if w.sample != w}
    assert len(sampled) > 70
    for workload in sampled:
        inputs = Inputs(workload)
        Expected(inputs, HOST).check(workload.call()(*inputs.on(HOST)))


def test_the_check_sees_one_wrong_element_or_a_short_result_beyond_the_sample():
    inputs = Inputs(Workload("affine dynamic", "first axis", 1 << 22))
    expected, result = Expected(inputs, HOST), inputs.workload.call()(*inputs.on(HOST))
    with pytest.raises(AssertionError, match=r"result 1 is float32\[1023\]"):
        expected.check(result._replace(scale=result.scale[:-1]))
    result.codes[-1, -1] ^= 1
    with pytest.raises(AssertionError, match=f"1 of {1 << 22} differ"):
        expected.check(result)


@pytest.mark.peer
def test_every_peer_does_the_same_job_as_we_do(tf, torch):
    pytest.importorskip("onnxruntime")
    names = set()
    for workload in (*dict(suite([1024])), *headline(1 << 20)):
        inputs = Inputs(workload)
        ours = workload.call()(*inputs.on(library := torch_library(False)))
        Expected(inputs, library).check(ours)
        for peer in peers_for(inputs, Setting(False, 1, False)):
            check_peer(workload, peer.run(), ours)
            names.add(peer.name)
    assert names == {"NumPy", "torch", "torch eager", "TensorFlow", "ONNX Runtime"}


def test_a_peer_that_cannot_be_imported_costs_no_other(monkeypatch):
    monkeypatch.setattr("bench.peers._MODULES", {"json": "missing_ops"})
    bench, _ = command.make_bench(False, False, 1)
    row = bench.measure(Workload("min_max", "tensor", 1024), False)
    assert list(row["peers"]) == ["NumPy"]
    assert row["failed_peers"]["missing"].startswith("ModuleNotFoundError")


@pytest.fixture
def gpu_clock(emulator, monkeypatch):
    """The emulator with wall-clock events. It exercises the code; its times mean nothing."""

    def event(**options):
        stamp = SimpleNamespace(synchronize=lambda: None)
        stamp.record = lambda: setattr(stamp, "time", time.perf_counter())
        return stamp

    def memory(shape, dtype):
        pointer = SimpleNamespace(copy_from_device_async=lambda source, size: None)
        return SimpleNamespace(fill=lambda value: None, data=pointer)

    cuda = SimpleNamespace(
        Event=event,
        get_elapsed_time=lambda start, end: 1e3 * (end.time - start.time) + 1e-3,
        runtime=SimpleNamespace(deviceSynchronize=lambda: None),
    )
    # CuPy compares on the device, which the emulator's arrays cannot.
    array_type = type(emulator.ndarray((1,), np.uint8))
    monkeypatch.setattr(array_type, "__ne__", lambda a, b: a.get() != b.get(), raising=False)
    monkeypatch.setattr(machine, "card", dict)
    pool = partial(SimpleNamespace, free_all_blocks=lambda: None)
    return GpuClock(SimpleNamespace(cuda=cuda, ndarray=memory, get_default_memory_pool=pool))


def test_gpu_rows_label_cpu_peers_and_survive_a_broken_one(gpu_clock, tmp_path):
    def find_peers(inputs, setting):
        yield Peer("NumPy", inputs.on(HOST)[0].min)
        yield Peer("wrong", lambda: np.float32(99), on_gpu=True)

    bench = measure.Bench(gpu_clock, Setting(True, 1, False), 0.001, 1, find_peers)
    rows = [
        bench.measure(Workload("min_max", "misaligned", 1024), False),
        bench.measure_stream(1024, 4),
    ]
    assert {"call", "kernel", "host"} <= rows[0]["ours"]["CuPy"].keys()
    assert (list(rows[0]["peers"]), list(rows[0]["failed_peers"])) == (["NumPy (CPU)"], ["wrong"])
    assert "kernel µs" in report.table(rows) and "x NumPy (CPU)" in report.table(rows)
    assert "NumPy (CPU)" in publish.summary(rows)


@pytest.mark.parametrize("operation", ["affine dynamic fp8", "affine quantize int4"])
def test_codes_that_cupy_has_no_type_for_are_checked_as_bytes(operation, gpu_clock):
    workload = Workload(operation, "blocks", 1024, "bfloat16")

    def find_peers(inputs, setting):
        yield Peer("host", partial(workload.call(), *inputs.on(HOST)))

    bench = measure.Bench(gpu_clock, Setting(True, 1, False), 0.001, 1, find_peers)
    assert list(bench.measure(workload, False)["peers"]) == ["host (CPU)"]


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


def test_the_tuning_sweep_ranks_its_candidates_and_drops_a_broken_one(gpu_clock, tmp_path, capsys):
    changes = [{}, {"threads": 128, "pack_bytes": 32, "streaming": True}, {"pack_bytes": 1}]
    workloads = [Workload(name, "tensor", 20_000) for name in ("quantize SCALED", "calibrate")]
    tuning_sweep.sweep(gpu_clock, workloads, tmp_path / "sweep.json", changes)
    saved = report.load(tmp_path / "sweep.json")
    assert list(saved["gains"]) == [*map(str, changes[:2])] and saved["gains"]["{}"] == 1
    assert list(saved["failures"]) == [f"{w.name} with {changes[2]}" for w in workloads]
    assert f"| {workloads[1].name} |" in capsys.readouterr().out


def test_the_tuning_sweep_tries_every_traversal_in_more_than_one_way():
    with dry_run.no_gpu():
        candidates = tuning_sweep.candidates(tuning_sweep.CHANGES).values()
    ways = defaultdict(set)
    for workload in tuning_sweep.workloads(1 << 26):
        for backend in candidates:
            call = partial(tuning_sweep.run_on, backend, static_analysis.dry_call(workload))
            for launch in dry_run.launches_of(call):
                ways[workload, launch.name].add(
                    (traversal_of(launch), launch.source, launch.blocks)
                )
    tuned = {way[0] for tried in ways.values() if len(tried) > 1 for way in tried}
    assert tuned == every_traversal()


def python(name, code, seconds=60, saves=None):
    return gpu_check.Step(name, [sys.executable, "-S", "-c", code], seconds, saves)


def run_check(plan, folder):
    is_good = gpu_check.run(plan, folder, {}, time.monotonic())
    return is_good, report.load(folder / "gpu-check.json")["rows"]


def test_a_failing_step_of_the_gpu_check_stops_no_other(tmp_path, capsys):
    unfinished, stale = tmp_path / "unfinished.json", tmp_path / "stale.json"
    report.save(stale, {"failures": {}, "rows": [1]})
    saves_and_hangs = f"""
import time
open({str(report.draft_of(unfinished))!r}, "w")
print('{{"failures": {{}}, "rows": [1, 2]}}', file=open({str(unfinished)!r}, "w"), flush=True)
print("a row")
time.sleep(99)"""
    plan = [
        python("hangs", "import time; time.sleep(99)", 0.1, stale),
        python("saves", saves_and_hangs, 3, unfinished),
        gpu_check.Step("missing", ["/no/such/tool"], 0),
        python("fails", "print('========= Invalid read'); raise SystemExit('why')"),
        python("passes", f"assert 'fails' in open({str(tmp_path / 'gpu-check.json')!r}).read()"),
    ]
    is_good, rows = run_check(plan, tmp_path)
    assert not is_good
    assert [row["status"] for row in rows] == [
        "timed out",
        "cut short",
        "failed",
        "failed",
        "passed",
    ]
    assert rows[1]["counts"] == {"measured": 2, "failed": 0}
    printed = capsys.readouterr().out
    assert printed.splitlines()[-2:] == ["fails: ========= Invalid read", "fails: why"]
    assert "a row" in printed and printed == (tmp_path / "gpu-check.log").read_text()
    assert {path.stem for path in tmp_path.iterdir()} == {"gpu-check", "unfinished"}


def test_the_gpu_check_counts_skipped_tests_and_those_that_a_crash_left_out(tmp_path):
    (tmp_path / "test_absent.py").write_text(
        "import pytest; pytest.skip('no Dask', allow_module_level=True)"
    )
    (tmp_path / "test_some.py").write_text("""
import os, cupy, pytest
def test_no_pool(): assert cupy.cuda.get_allocator() != cupy.get_default_memory_pool().malloc
def test_skips(): pytest.skip("no TensorFlow")
def test_fails(): raise ValueError("why")
def test_crashes(): os._exit(3)
def test_is_too_late(): pass
""")
    pytest_command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--no-pool", tmp_path]
    _, (row,) = run_check([gpu_check.Step("tests", pytest_command, 300, is_pytest=True)], tmp_path)
    assert row["counts"] == {"passed": 1, "failed": 1, "skipped": 2, "not run": 2}
    assert row["skipped"] == {"no Dask": 1, "no TensorFlow": 1}
    assert row["failures"][0].endswith("test_fails: ValueError: why")
    assert "1 passed, 1 failed, 2 skipped, 2 not run | no " in report.steps_table([row])


def test_the_gpu_check_keeps_to_its_order_time_and_files(tmp_path):
    steps = {step.name: step for step in gpu_check.steps(tmp_path)}
    assert [*steps][:2] == ["smoke", "headline"] and steps["smoke"].seconds <= 60
    assert sum(step.seconds for step in steps.values()) == gpu_check.TOTAL_SECONDS < 480
    saved = [step.saves.name for step in steps.values() if step.saves]
    names = {gpu_check.LOG, gpu_check.SUMMARY, *saved}
    assert len(names) <= 6 and all(re.fullmatch(r"[a-z0-9.-]+", name) for name in names)
    assert all("--no-pool" in steps[tool].command for tool in ("memcheck", "racecheck"))
    first, rest = (command.parse(steps[name].command[3:]) for name in ("headline", "benchmark"))
    assert (first.headline, first.compile, rest.headline, rest.compile) == (
        True,
        None,
        False,
        False,
    )


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of what publishing reads and writes, with no GPU run."""
    root = tmp_path / "checkout"
    for folder in ("docs", "bench/results"):
        shutil.copytree(
            publish.ROOT / folder, root / folder, ignore=shutil.ignore_patterns("gpu-*")
        )
    shutil.copy(publish.ROOT / "README.md", root)
    monkeypatch.setattr(publish, "ROOT", root)
    monkeypatch.setattr(report, "plot", lambda rows, title, path: None)
    return root


def test_publish_takes_the_gpu_checks_folder(checkout, gpu_clock, tmp_path, monkeypatch):
    def find_peers(inputs, setting):
        call = partial(inputs.workload.call(), *inputs.on(native_library(True)))
        yield Peer("torch.compile", call, on_gpu=True)

    bench = measure.Bench(gpu_clock, Setting(True, 1, True), 0.001, 1, find_peers)
    monkeypatch.setattr(command, "make_bench", lambda *options: (bench, 1 << 30))
    monkeypatch.setattr(measure, "find_spec", lambda name: None)
    out, about = tmp_path / "out", machine.describe(True)
    options = ["--backend", "cuda", "--headline", "--only", "*/1K"]
    assert command.main([*options, "--json", str(out / gpu_check.HEADLINE)]) == 0
    report.save(out / "gpu-bench.json", {"machine": about, "failures": {"a": "why"}, "rows": []})
    for step in ("smoke", "memcheck"):  # As two runs with --only.
        gpu_check.run([python(step, "pass")], out, about, time.monotonic())
        publish.main([str(out)])

    results = {path.name for path in checkout.glob("bench/results/gpu-*")}
    assert results == {"gpu-check.json", "gpu-headline.json", "gpu-bench.json"}
    readme, page = ((checkout / name).read_text() for name in ("README.md", "docs/performance.md"))
    assert "| quantize MIN_COMBINED/tensor/float32/1K |" in readme and "not a GPU" in readme
    assert all(
        text in page for text in ("| smoke | passed", "| memcheck | passed", "Failed: a: why")
    )


def test_publish_refuses_a_folder_without_a_gpu_run(checkout, tmp_path):
    with pytest.raises(SystemExit, match=r"has no gpu-check\.json"):
        publish.main([str(tmp_path)])
    for content in ("{", "[1]", (checkout / "bench/results/cpu.json").read_text()):
        (tmp_path / "gpu-check.json").write_text(content)
        with pytest.raises(SystemExit, match="is not the result of a run on a GPU"):
            publish.main([str(tmp_path)])
    assert not [*checkout.glob("bench/results/gpu-*")]


def test_the_docs_hold_the_recorded_figures():
    for path, text in publish.pages().items():
        assert path.read_text() == text, f"run python -m bench.publish to update {path.name}"


@pytest.mark.peer
def test_the_plot(tmp_path):
    pytest.importorskip("matplotlib")
    rows = json.loads((gpu_check.ROOT / "bench/results/cpu.json").read_text())["rows"]
    report.plot(rows[:3] + rows[-3:], "title", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
