"""python -m bench.tuning_sweep: times the GPU's tuning table with one entry changed at a time."""

import argparse
import statistics
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import gpuquant as gq
from bench import data, machine, report
from bench.timing import GpuClock, race
from bench.workloads import Workload, parse_size
from gpuquant import backends, driver, testing
from gpuquant.backends.cuda import CudaBackend
from gpuquant.backends.cuda.tuning import Tuning

CHANGES: tuple[dict[str, Any], ...] = (
    {},
    {"threads": 128},
    {"threads": 512},
    {"load_bytes": 32, "most_elements": 16},
    {"load_bytes": 128, "most_elements": 64, "most_packs": 16},
    {"pack_bytes": 32},
    {"streaming": True},
    {"backwards": False},
    {"packs_per_column": 16, "row_blocks_per_sm": 8, "column_blocks_per_sm": 8},
    {"packs_per_column": 64, "row_blocks_per_sm": 32, "column_blocks_per_sm": 2},
)
_WORKLOADS = (
    ("quantize SCALED", "tensor", "float32"),
    ("quantize SCALED", "first axis", "bfloat16"),
    ("quantize SCALED", "last axis", "float32"),
    ("dequantize SCALED", "tensor", "float32"),
    ("shrink", "tensor", "float32"),
    ("min_max", "last axis", "float32"),
)


def sweep(
    clock: GpuClock, size: int, path: Path, changes: Sequence[dict[str, Any]] = CHANGES
) -> dict[str, Any]:
    """Saves each workload's kernel times, and returns the best change so far with its gain."""
    gpu = driver.load()
    library = gpu.library(gpu.current_device())
    candidates = {str(change): CudaBackend(gpu, replace(Tuning(), **change)) for change in changes}
    content: dict[str, Any] = {
        "machine": machine.describe(True),
        "table": asdict(Tuning()),
        "rows": [],
    }
    for operation, form, dtype in _WORKLOADS:
        workload = Workload(operation, form, size, dtype)
        arguments = data.generate(workload.arguments)
        with gq.use_backend("cpu"):
            expected = workload.call()(*arguments)
        call = partial(workload.call(), *data.place(library, workload.arguments, arguments))
        runs = {name: partial(_run_on, backend, call) for name, backend in candidates.items()}
        for run in runs.values():
            testing.assert_same_bits(run(), expected)
        times = race({name: (clock, run) for name, run in runs.items()}, 0.005, 2)
        content["rows"].append(
            {"name": workload.name, "kernel": {name: t["kernel"] for name, t in times.items()}}
        )
        gains = {
            name: statistics.geometric_mean(
                row["kernel"]["{}"] / row["kernel"][name] for row in content["rows"]
            )
            for name in candidates
        }
        best = max(gains, key=gains.__getitem__)
        content |= {"gains": gains, "best": best}
        report.save(path, content)
    return content


def _run_on(backend: CudaBackend, call: Any) -> Any:
    with backends.forcing(backend, on_gpu=True):
        return call()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.tuning_sweep", description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--size", type=parse_size, default="64M")
    options = parser.parse_args()
    if not (status := gq.backend_status("cuda")).available:
        sys.exit(status.detail)
    import cupy

    for change, gain in sweep(GpuClock(cupy), options.size, options.json)["gains"].items():
        print(f"{gain:.3f}x  {change}")


if __name__ == "__main__":
    main()
