"""The benchmark's and the GPU check's own logic. No test here judges a time."""

import copy
import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpuquant as gq
from bench import __main__ as command
from bench import data, gpu_check, machine, measure, publish, report, tuning_sweep
from bench.peers import Peer, Setting, peers_for
from bench.timing import GpuClock
from bench.workloads import Workload, suite
from gpuquant.backends.cuda.tuning import Tuning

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
    def wrong_off_the_reference(self):
        return lambda x: np.float32(gq.backends._forced.get() is None)

    monkeypatch.setattr(Workload, "call", wrong_off_the_reference)
    assert command.main([*SMALL, "min_max/tensor/*"]) == 1
    assert "FAILED min_max/tensor/float32/1K: AssertionError" in capsys.readouterr().out


@pytest.mark.peer
def test_every_peer_does_the_same_job_as_we_do(tf, torch):
    pytest.importorskip("onnxruntime")
    names = set()
    for workload, _ in suite([1024]):
        arguments = data.generate(workload.arguments)
        expected = measure.flatten(workload.call()(*arguments))[0]
        for peer in peers_for(workload, arguments, Setting(False, 1, False)):
            measure.check_peer(workload, peer, expected)
            names.add(peer.name)
    assert names == {"NumPy", "torch", "torch eager", "TensorFlow", "ONNX Runtime"}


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
    return GpuClock(SimpleNamespace(cuda=cuda, ndarray=memory))


def test_gpu_rows_label_cpu_peers_and_survive_a_broken_one(gpu_clock, tmp_path):
    def find_peers(workload, arguments, setting):
        yield Peer("NumPy", lambda: arguments[0].min())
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


def test_the_tuning_sweep_checks_and_ranks_its_candidates(gpu_clock, tmp_path):
    changes = [{}, {"threads": 128, "pack_bytes": 32, "streaming": True, "backwards": False}]
    tuning_sweep.sweep(gpu_clock, 20_000 // 32 * 32, tmp_path / "sweep.json", changes)
    saved = json.loads((tmp_path / "sweep.json").read_text())
    assert saved["gains"]["{}"] == pytest.approx(1)
    assert saved["gains"][saved["best"]] == max(saved["gains"].values())
    assert {key for change in tuning_sweep.CHANGES for key in change} <= vars(Tuning()).keys()


def test_a_failing_step_of_the_gpu_check_stops_no_other(tmp_path):
    partial, stale = tmp_path / "partial.json", tmp_path / "stale.json"
    stale.touch()

    def python(name, code, seconds=60, saves=None):
        return gpu_check.Step(name, [sys.executable, "-S", "-c", code], seconds, saves)

    plan = [
        python("hangs", "import time; time.sleep(99)", 0.1, stale),
        python("saves", f"import time; open({str(partial)!r}, 'w'); time.sleep(99)", 2, partial),
        gpu_check.Step("missing", ["/no/such/tool"], 0),
        python("fails", "raise SystemExit('why')"),
        python(
            "passes", f"print(open({str(tmp_path / 'gpu-check.json')!r}).read().count('status'))"
        ),
    ]
    assert not gpu_check.run(plan, tmp_path, {})
    rows = json.loads((tmp_path / "gpu-check.json").read_text())["rows"]
    assert [row["status"] for row in rows] == [
        "timed out",
        "cut short",
        "failed",
        "failed",
        "passed",
    ]
    assert (rows[3]["output"], rows[4]["output"]) == (["why"], ["4"])


def test_the_gpu_checks_commands_are_valid_and_fit_8_minutes(tmp_path):
    steps = gpu_check.steps(tmp_path)
    assert sum(step.seconds for step in steps) <= gpu_check.TOTAL_SECONDS < 480
    benchmarks = [step.command[3:] for step in steps if step.command[1:3] == ["-m", "bench"]]
    assert [command.parse(arguments).compile for arguments in benchmarks] == [False, True]


def test_the_docs_hold_the_recorded_figures():
    for path, text in publish.pages().items():
        assert path.read_text() == text, f"run python -m bench.publish to update {path.name}"


@pytest.mark.peer
def test_the_plot(tmp_path):
    pytest.importorskip("matplotlib")
    rows = json.loads((Path(gpu_check.ROOT) / "bench/results/cpu.json").read_text())["rows"]
    report.plot(rows[:3] + rows[-3:], "title", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
