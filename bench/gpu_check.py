"""python -m bench.gpu_check: everything that needs a GPU, in under 8 minutes and with no network.

The steps are in order of value. One that fails or runs out of time stops no other, and results
are printed and saved as they come.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import gpuquant as gq
from bench import outcomes
from bench.markdown import rows_table, steps_table
from gpuquant import machine
from gpuquant.benchmark import report

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 465
LOG, SUMMARY, HEADLINE = "gpu-check.log", "gpu-check.json", "gpu-headline.json"
_MOST_WORKERS = 12
"""Each has a CUDA context of its own."""


class Step(NamedTuple):
    name: str
    command: Sequence[str]
    seconds: float
    """Its share. What a step leaves unused goes to the next."""
    saves: Path | None = None
    """A step that saves as it goes may be cut short without failing."""
    is_pytest: bool = False


def steps(directory: Path, scratch: Path) -> list[Step]:
    python = sys.executable
    pytest = [python, "-m", "pytest", "-q", "--require-gpu", "--tb=short", "-p", "no:cacheprovider"]
    count = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    workers = ["-n", str(count)] if find_spec("xdist") else []
    traversals = ["-m", "gpu and sanitize", "tests/verify/test_equivalence.py"]
    # The smoke test also compiles the kernels that the sanitizer then runs.
    smoke = [*pytest, *workers, *traversals]
    tests = [*pytest, *workers, "-m", "gpu", "--continue-on-collection-errors"]
    bench = [python, "-m", "bench", "--backend", "cuda"]
    # With an empty cache of its own, so that its time is that of a new machine.
    cold = ["env", f"CUPY_CACHE_DIR={scratch}", python, "-m", "gpuquant"]

    def saving(name: str, seconds: float, *command: str, file: str | None = None) -> Step:
        path = directory / f"gpu-{file or name}.json"
        return Step(name, [*command, str(path)], seconds, path)

    return [
        Step("smoke", smoke, 35, is_pytest=True),
        saving("headline", 75, *bench, "--headline", "--json"),
        Step("tests", tests, 100, is_pytest=True),
        *(
            Step(tool, [*_sanitizer(tool), *pytest, "--no-pool", *traversals], 20, is_pytest=True)
            for tool in ("memcheck", "racecheck")
        ),
        Step("cold verify", [*cold, "verify", "--backend", "cuda"], 50),
        saving("calls", 35, python, "-m", "bench.calls", "--json"),
        saving("kernels", 80, *bench, "--kernels", "--json"),
        saving(
            "benchmark", 30, *bench, "--sizes", "64M", "1K", "--no-compile", "--json", file="bench"
        ),
        saving("tuning", 20, python, "-m", "bench.tuning_sweep"),
    ]


def _sanitizer(tool: str) -> list[str]:
    program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    # CuPy makes calls that it expects to fail, and every error of ours is raised in Python.
    quiet = ["--report-api-errors", "no", "--print-limit", "20"]
    return [program, "--tool", tool, "--error-exitcode", "1", *quiet]


def _execute(command: Sequence[str], deadline: float, log: Path) -> tuple[int | None, str]:
    """The exit status, or None at the deadline, and the output, which is also logged and shown."""
    with log.open("ab") as writer, log.open(errors="replace") as reader:
        reader.seek(0, os.SEEK_END)
        try:
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=os.environ | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return 127, str(error)
        output = ""
        try:
            while True:
                status, is_late = process.poll(), time.monotonic() > deadline
                output += (news := reader.read())
                print(news, end="", flush=True)
                if status is not None or is_late:
                    return status, output
                time.sleep(0.05)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Its workers too.
            process.wait()


def run_step(step: Step, deadline: float, log: Path) -> dict[str, Any]:
    start, details = time.monotonic(), {}
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch, "outcomes")
        options = [f"--outcomes={record}"] if step.is_pytest else []
        code, output = _execute([*step.command, *options], deadline, log)
        if step.is_pytest:
            details = outcomes.summarise(record)
    if step.saves:
        report.draft_of(step.saves).unlink(missing_ok=True)
        if saved := report.load(step.saves):
            failures = [f"{name}: {cause}" for name, cause in saved["failures"].items()]
            counts = {"measured": len(saved["rows"]), "failed": len(failures)}
            details = {"counts": counts, "failures": failures[:20]}

    if code or details.get("failures"):
        status = "failed"
    elif code is None:
        status = "cut short" if step.saves and details else "timed out"
    else:
        status = "passed"
    row = {"name": step.name, "status": status, "seconds": round(time.monotonic() - start)}
    if status in ("failed", "timed out"):
        lines = [line[:200] for line in output.replace(str(ROOT), ".").splitlines()]
        details["output"] = lines[-10:]
        # The sanitizer's first words name the cause, such as a device that it cannot watch.
        details["sanitizer"] = [line for line in lines if line.startswith("========= ")][:10]
    return row | details


def run(plan: Sequence[Step], directory: Path, about: dict[str, Any], start: float) -> bool:
    """`start` is when the first step's time began, by time.monotonic."""
    directory.mkdir(parents=True, exist_ok=True)
    # An earlier run's figures must not pass for this one's.
    for path in (directory / LOG, *(step.saves for step in plan if step.saves)):
        path.unlink(missing_ok=True)
    rows, deadline = [], start
    for step in plan:
        deadline += step.seconds
        _tell(f"\n## {step.name}\n", directory)
        rows.append(run_step(step, deadline, directory / LOG))
        report.save(directory / SUMMARY, {"machine": about, "rows": rows})
        _tell(f"\n{step.name}: {rows[-1]['status']}", directory)

    # Once more, for a reader who sees only the end.
    _tell("\n## Summary\n", directory)
    if any(step.name == "headline" for step in plan) and (run := report.load(directory / HEADLINE)):
        _tell(rows_table(run["rows"], "torch.compile") + "\n", directory)
    _tell(steps_table(rows), directory)
    for row in rows:
        causes = row.get("failures", [])[:3] or row.get("output", [])[-1:]
        for line in (*row.get("sanitizer", [])[:3], *causes):
            _tell(f"{row['name']}: {line}", directory)
    return all(row["status"] in ("passed", "cut short") for row in rows)


def _tell(text: str, directory: Path) -> None:
    print(text, flush=True)
    with (directory / LOG).open("a") as log:
        print(text, file=log)


def main(argv: Sequence[str] | None = None) -> int:
    start = time.monotonic()
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "bench" / "results", metavar="FOLDER")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[step.name for step in steps(ROOT, ROOT)],
        help="these steps, which then share all the time",
    )
    options = parser.parse_args(argv)
    if not (status := gq.backend_status("cuda")).available:
        print(status.detail, file=sys.stderr)
        return 1
    print(status.detail)
    directory = options.out.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        plan = steps(directory, Path(scratch))
        plan = [step for step in plan if step.name in (options.only or [step.name])]
        stretch = TOTAL_SECONDS / sum(step.seconds for step in plan)
        plan = [step._replace(seconds=step.seconds * stretch) for step in plan]
        return 0 if run(plan, directory, machine.describe(True), start) else 1


if __name__ == "__main__":
    sys.exit(main())
