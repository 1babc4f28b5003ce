"""python -m bench.gpu_check: everything that needs a GPU, in under 8 minutes and with no network.

It runs the suite on the GPU, compute-sanitizer on a subset, the benchmark and the tuning sweep.
A step that fails or runs out of time stops no other, and results are saved as they come.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import gpuquant as gq
from bench import machine, report

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 465


class Step(NamedTuple):
    name: str
    command: Sequence[str]
    seconds: float
    """Its share. What a step leaves unused goes to the next."""
    saves: Path | None = None
    """A step that saves as it goes may be cut short without failing."""


def steps(directory: Path) -> list[Step]:
    python = sys.executable
    pytest = [python, "-m", "pytest", "-q", "--require-gpu", "--tb=short", "-p", "no:cacheprovider"]
    workers = ["-n", str(min(os.cpu_count() or 1, 8))] if find_spec("xdist") else []
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
    subset = [*pytest, "-m", "gpu and sanitize", "tests/test_equivalence.py"]
    bench = [python, "-m", "bench", "--backend", "cuda"]
    everything, compiled, tuning = (
        directory / f"gpu-{name}.json" for name in ("bench", "compile", "tuning")
    )
    return [
        Step("tests", [*pytest, *workers, "-m", "gpu"], 130),
        *(
            Step(tool, [*sanitizer, "--tool", tool, *subset], 30)
            for tool in ("memcheck", "racecheck")
        ),
        Step(
            "benchmark",
            [*bench, "--sizes", "64M", "1K", "--no-compile", "--json", str(everything)],
            130,
            everything,
        ),
        Step("tuning sweep", [python, "-m", "bench.tuning_sweep", str(tuning)], 55, tuning),
        Step(
            "torch.compile",
            [*bench, "--sizes", "64M", "--compile", "--json", str(compiled)],
            90,
            compiled,
        ),
    ]


def run_step(step: Step, seconds: float, log: Path) -> dict[str, Any]:
    if step.saves:
        step.saves.unlink(missing_ok=True)  # An earlier run's figures must not pass for this one's.
    start = time.monotonic()
    with log.open("w") as output:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=ROOT,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return {"name": step.name, "status": "failed", "output": [str(error)]}
        try:
            status = "passed" if process.wait(seconds) == 0 else "failed"
        except subprocess.TimeoutExpired:
            has_saved = step.saves is not None and step.saves.exists()
            status = (
                "cut short"
                if has_saved and "FAILED" not in log.read_text(errors="replace")
                else "timed out"
            )
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Its workers too.
            process.wait()
    lines = log.read_text(errors="replace").replace(str(ROOT), ".").splitlines()
    tail = [] if step.saves and status == "passed" else lines[-1 if status == "passed" else -30 :]
    return {
        "name": step.name,
        "status": status,
        "seconds": round(time.monotonic() - start),
        "output": tail,
    }


def run(plan: Sequence[Step], directory: Path, about: dict[str, Any]) -> bool:
    directory.mkdir(parents=True, exist_ok=True)
    rows, deadline = [], time.monotonic()
    for step in plan:
        deadline += step.seconds
        rows.append(
            run_step(step, max(deadline - time.monotonic(), 0), directory / f"{step.name}.log")
        )
        print(f"{step.name}: {rows[-1]['status']}", *rows[-1]["output"], sep="\n  ", flush=True)
        report.save(directory / "gpu-check.json", {"machine": about, "rows": rows})
    return all(row["status"] in ("passed", "cut short") for row in rows)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "bench" / "results", metavar="DIRECTORY")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[step.name for step in steps(ROOT)],
        help="these steps, which then share all the time",
    )
    options = parser.parse_args(argv)
    if not (status := gq.backend_status("cuda")).available:
        print(status.detail, file=sys.stderr)
        return 1
    directory = options.out.resolve()
    plan = [step for step in steps(directory) if step.name in (options.only or [step.name])]
    stretch = TOTAL_SECONDS / sum(step.seconds for step in plan)
    plan = [step._replace(seconds=step.seconds * stretch) for step in plan]
    return 0 if run(plan, directory, machine.describe(True)) else 1


if __name__ == "__main__":
    sys.exit(main())
