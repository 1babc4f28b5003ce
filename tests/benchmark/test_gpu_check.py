"""The GPU check, the tuning sweep and publishing, run without a GPU."""

import shutil
import sys
import time
from collections import defaultdict
from functools import partial
from unittest import mock

import pytest

from bench import __main__ as command
from bench import dry_run, gpu_check, publish, tuning_sweep
from bench.markdown import steps_table
from gpuquant import machine
from gpuquant.benchmark import report
from gpuquant.benchmark.data import native_library
from gpuquant.benchmark.measure import Bench, Peer
from gpuquant.benchmark.workloads import Workload
from tests.support.traversals import every_traversal, traversal_of


def test_the_tuning_sweep_ranks_its_candidates_and_drops_a_broken_one(gpu_clock, tmp_path, capsys):
    changes = [{}, {"threads": 128, "pack_bytes": 32, "streaming": True}, {"threads": 2048}]
    workloads = [Workload(name, "tensor", 20_000) for name in ("quantize SCALED", "requantize")]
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
            call = partial(tuning_sweep.run_on, backend, dry_run.call_of(workload))
            for launch in dry_run.launches_of(call):
                ways[workload, launch.name].add(
                    (traversal_of(launch), launch.source, launch.blocks)
                )
    tuned = {way[0] for tried in ways.values() if len(tried) > 1 for way in tried}
    assert tuned == every_traversal() - {"MakeTables"}  # It has a block for each table.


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
    assert "1 passed, 1 failed, 2 skipped, 2 not run | no " in steps_table([row])


def test_the_commands_of_the_gpu_checks_benchmarks_choose_workloads(
    tmp_path, gpu_clock, monkeypatch, capsys
):
    monkeypatch.setattr(command, "clock_for", lambda on_gpu: gpu_clock)
    for step in gpu_check.steps(tmp_path, tmp_path):
        if step.command[2] == "bench":
            assert command.main([*step.command[3:], "--list"]) == 0
            assert "shrink/tensor/float32/" in capsys.readouterr().out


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
    monkeypatch.setitem(sys.modules, "gpuquant.benchmark.plot", mock.Mock())
    return root


def test_publish_takes_the_gpu_checks_folder(checkout, gpu_clock, tmp_path, monkeypatch):
    def find_peers(inputs):
        arguments = inputs.on(native_library(True))
        yield Peer("torch.compile", partial(inputs.workload.call(), *arguments), "CuPy", arguments)

    bench = Bench(gpu_clock, find_peers, 1, 0.001)
    monkeypatch.setattr(command, "make_bench", lambda *options: bench)
    out, about = tmp_path / "out", machine.describe(True)
    options = ["--backend", "cuda", "--headline", "--only", "*/1K"]
    assert command.main([*options, "--json", str(out / gpu_check.HEADLINE)]) == 0
    report.save(out / "gpu-bench.json", {"machine": about, "failures": {"a": "why"}, "rows": []})
    for step in ("smoke", "memcheck"):  # As two runs with --only.
        gpu_check.run([python(step, "pass")], out, about, time.monotonic())
        publish.main([str(out), "--commit", "abc1234"])

    results = {path.name for path in checkout.glob("bench/results/gpu-*")}
    assert results == {"gpu-check.json", "gpu-headline.json", "gpu-bench.json"}
    readme, page = ((checkout / name).read_text() for name in ("README.md", "docs/performance.md"))
    assert "| quantize MIN_COMBINED/tensor/float32/1K |" in page and "(not a GPU)" in page
    assert all(
        text in page for text in ("| smoke | passed", "| memcheck | passed", "Failed: a: why")
    )
    assert "last ran on commit abc1234" in readme and "Since that commit" not in readme + page
    with pytest.raises(SystemExit, match="pass --commit"):
        publish.main([str(out)])
    for key, part in (("kernel_hash", "the kernels"), ("launch_hash", "the launch path")):
        with mock.patch.object(machine, "source_hashes", return_value={key: "edited"}):
            for path in (checkout / "README.md", checkout / "docs/performance.md"):
                assert f"Since that commit, {part} changed" in publish.pages()[path]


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
