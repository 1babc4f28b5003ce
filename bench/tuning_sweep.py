"""python -m bench.tuning_sweep: times the GPU's tuning table with one entry changed at a time."""

import argparse
import statistics
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import gpuquant as gq
from bench.markdown import markdown, markdown_line
from gpuquant import backends, machine
from gpuquant.arrays import devices
from gpuquant.backends.cuda import CudaBackend
from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.benchmark import report
from gpuquant.benchmark.checks import Expected
from gpuquant.benchmark.data import Inputs, native_library
from gpuquant.benchmark.shapes import parse_size
from gpuquant.benchmark.timing import GpuClock, Run, race
from gpuquant.benchmark.workloads import Workload

CHANGES: tuple[dict[str, Any], ...] = (
    {},
    {"threads": 128},
    {"threads": 512},
    {"load_bytes": 32, "most_elements": 16},
    {"load_bytes": 128, "most_elements": 64},
    {"held_bytes": 64},
    {"pack_bytes": 32},
    {"streaming": True},
    {"backwards": False},
    {"packs_per_column": 8, "long_run_blocks_per_sm": 8, "column_blocks_per_sm": 8},
    {
        "even_threads": 256,
        "band_threads": 128,
        "reducing_threads": 256,
    },
    {"found_tiles": ((256, 1), (1024, 2))},
    {"transposed_rows": 64, "transposed_threads": 128, "image_blocks_per_sm": 2},
    {"antialiased_blocks_per_sm": 8, "bilinear_blocks_per_sm": 12},
)
_TABLE_AS_IT_IS = "{}"


def workloads(size: int) -> list[Workload]:
    """Between them, they launch every traversal."""
    return [
        Workload("quantize SCALED", "tensor", size),
        Workload("affine dynamic", "first axis", size, "bfloat16"),
        Workload("images", "NCHW", size),
        Workload("shrink", "tensor", size),
        Workload("quantize SCALED", "first axis", size, "bfloat16"),
        Workload("quantize SCALED", "last axis", size),
        Workload("min_max", "last axis", size),
        Workload("min_max", "tensor", size),
        Workload("min_max", "3 channels", size),
        Workload("affine dynamic", "blocks down", size, "bfloat16"),
        Workload("affine dynamic", "huge blocks", (4, size // 4 + 1), "bfloat16"),
        Workload("quantize SCALED", "3 channels", size),
        Workload("images", "NHWC", size),
        Workload("resize torchvision", "photographs", size),
        Workload("resize opencv", "photographs", size),
        Workload("format fp8 tiles", "blocks", size, "bfloat16"),
        Workload("concat", "last axis", size),
        Workload("calibrate", "tensor", size),
        # Few tensors, or the host's time would hide the kernels'.
        Workload("ragged batch", "8 tensors", size),
        Workload("dequantize SCALED", "tensor", size),
        Workload("affine dynamic", "blocks", size, "bfloat16"),
        Workload("affine dynamic", "first axis", (size // 3, 3), "bfloat16"),
        Workload(
            "format fp8 blocks", "blocks", (size >> 12, 4096), "bfloat16", layout="transposed"
        ),
    ]


def candidates(changes: Sequence[dict[str, Any]]) -> dict[str, CudaBackend]:
    return {str(change): CudaBackend(devices.load(), Tuning(**change)) for change in changes}


def run_on(backend: CudaBackend, call: Callable[..., Any], *arguments: Any) -> Any:
    with backends.forcing(backend):
        return call(*arguments)


def _measure(
    clock: GpuClock, workload: Workload, tuned: dict[str, CudaBackend]
) -> tuple[dict[str, float], dict[str, str]]:
    """The kernel time of each candidate that gives the right bits, and the others' errors."""
    inputs, library = Inputs(workload), native_library(True)
    expected = Expected(inputs, True)
    runs: dict[str, Run] = {
        name: partial(run_on, backend, workload.call(), *inputs.on(library))
        for name, backend in tuned.items()
    }
    # Compiling takes most of the time, and NVRTC lets other threads run meanwhile.
    with ThreadPoolExecutor(len(runs)) as pool:
        results = {}
        for name, run in runs.items():
            results[name] = pool.submit(run)
            if len(results) == 1:  # Alone, since CuPy loads NVRTC on first use.
                wait(results.values())
    errors = {}
    for name in tuned:
        try:
            expected.check(results.pop(name).result())
        except Exception as error:  # One candidate must not cost the others' figures.
            errors[name] = f"{type(error).__name__}: {error}"[:300]
            del runs[name]
    times = race({name: (clock, run) for name, run in runs.items()}, 0.005, 2)
    return {name: taken["kernel"] for name, taken in times.items()}, errors


def _gains(rows: Sequence[report.Row]) -> dict[str, float]:
    """Over the table as it is, for each candidate that ran every workload."""
    kernels = [row["kernel"] for row in rows]
    return {
        name: round(statistics.geometric_mean(k[_TABLE_AS_IT_IS] / k[name] for k in kernels), 3)
        for name in (kernels[0] if kernels else ())
        if all(name in times for times in kernels)
    }


def sweep(
    clock: GpuClock,
    chosen: Sequence[Workload],
    path: Path,
    changes: Sequence[dict[str, Any]] = CHANGES,
) -> dict[str, Any]:
    """Prints and saves each workload's kernel times as they come, and returns all that it saved."""
    tuned, rows, failures = candidates(changes), list[report.Row](), dict[str, str]()
    content = {"machine": machine.describe(True), "table": asdict(Tuning())}
    print(markdown(("workload", "kernel µs", "best change", "gain"), []))
    for workload in chosen:
        times, errors = _measure(clock, workload, tuned)
        for name, cause in errors.items():
            failures[f"{workload.name} with {name}"] = cause
            print(f"FAILED {workload.name} with {name}: {cause}")
        if usual := times.get(_TABLE_AS_IT_IS):
            rows.append({"name": workload.name, "kernel": times})
            best = min(times, key=times.__getitem__)
            print(markdown_line((workload.name, usual, best, f"{usual / times[best]:.2f}x")))
        content |= {"failures": failures, "gains": _gains(rows)}
        report.save(path, content | {"rows": rows})
        clock.free_memory()
    return content


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.tuning_sweep", description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--size", type=parse_size, default="64M")
    options = parser.parse_args()
    if not (status := gq.backend_status("cuda")).available:
        sys.exit(status.detail)
    import cupy

    content = sweep(GpuClock(cupy), workloads(options.size), options.json)
    print("", markdown(("change", "mean gain"), content["gains"].items()), sep="\n")
    return 1 if content["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
