"""python -m bench.kernel_counts: what the kernels execute on an H200's grid, counted on a CPU.

The PTX executor says how often each line of PTX runs, and the compiler's line table says which
machine instructions each line became. These are counts, and not times.
"""

import argparse
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from bench import machine_code
from bench.suite import model_workloads, views
from gpuquant import machine
from gpuquant.benchmark import report
from gpuquant.benchmark.checks import flatten
from gpuquant.benchmark.data import Inputs, native_library, nbytes
from gpuquant.benchmark.workloads import Tensor, Workload
from tests.support.ptx import HOPPER_MULTIPROCESSORS, ptx_gpu

# An H200 copies 4.2 TB/s, while each of its SMs runs at 1.98 GHz.
_CYCLES_PER_BYTE = HOPPER_MULTIPROCESSORS * 1.98e9 / 4.2e12
UNITS = {"issue": 4, "ALU": 2, "conversion": 0.5, "L1": 1}
"""What an SM's units each do in a cycle: instructions of a warp, or for L1, wavefronts."""


def count(workload: Workload) -> dict[str, Any]:
    with ptx_gpu(90, has_line_table=True) as cupy:
        arguments = Inputs(workload).on(native_library(True))
        cupy.launches.clear()
        results = workload.call()(*arguments)
        launches, written = [*cupy.launches], nbytes(flatten(results))
    tensors = [a for a in workload.arguments if isinstance(a, Tensor)]
    traffic = sum(a.nbytes for a in tensors) * workload.reads + written
    elements = sum(a.size for a in tensors if a.span is None) // (1 + ("gradient" in workload.name))
    elements *= 1 + (workload.operation.startswith("format") and "dequantize" in workload.name)
    codes = [machine_code.analyse(launch.source) for launch in launches]
    work = [*map(_work, launches, codes)]
    totals = {unit: sum(one[unit] for one in work) for unit in UNITS}
    # Those that go through the data, and not through partial results or tables.
    passes = [
        (launch, code)
        for launch, code in zip(launches, codes, strict=True)
        if launch.counts.loads.bytes >= max(other.counts.loads.bytes for other in launches) / 2
    ]
    return {
        "name": workload.name,
        "kernels": [launch.name for launch in launches],
        "instructions": round(32 * totals["issue"] / elements, 1),
        "busy": {
            unit: round(totals[unit] / rate / (traffic * _CYCLES_PER_BYTE), 2)
            for unit, rate in UNITS.items()
        },
        "load_sectors": _sector_ratio([launch.counts.loads for launch in launches]),
        "store_sectors": _sector_ratio([launch.counts.stores for launch in launches]),
        "before_load": max(code.before_first_load for _, code in passes),
        "kb_in_flight": min(_bytes_in_flight(launch, code) for launch, code in passes) >> 10,
        "registers": max(code.registers for code in codes),
        "local_bytes": max(code.local_bytes for code in codes),
        "global_atomics": sum(launch.counts.global_atomics for launch in launches),
    }


def _work(launch: Any, code: machine_code.MachineCode) -> dict[str, int]:
    return {
        "issue": code.executed(launch.executions),
        "ALU": code.executed(launch.executions, machine_code.ALU),
        "conversion": code.executed(launch.executions, machine_code.CONVERSION),
        "L1": launch.counts.wavefronts,
    }


def _sector_ratio(traffic: list[Any]) -> float:
    """Over the fewest sectors that could hold each request's bytes."""
    fewest = sum(one.fewest_transactions for one in traffic)
    return round(float(sum(one.transactions for one in traffic) / fewest), 2) if fewest else 1.0


def _bytes_in_flight(launch: Any, code: machine_code.MachineCode) -> int:
    """For each SM: the threads that fit on it, times what each loads before it waits."""
    registers = -(-code.registers // 8) * 8
    blocks = min(
        32,
        2048 // launch.threads,
        65536 // (registers * launch.threads),
        (228 << 10) // (code.shared_bytes + 1024),
        launch.blocks / HOPPER_MULTIPROCESSORS,
    )
    loaded = launch.counts.loads.bytes / (launch.blocks * launch.threads)
    return int(blocks * launch.threads * min(loaded, code.bytes_in_a_batch(launch.executions)))


def measure(patterns: list[str]) -> Iterator[dict[str, Any]]:
    for workload in (*model_workloads(), *views()):
        if any(fnmatchcase(workload.name, pattern) for pattern in patterns):
            row = count(workload)
            print(*(value for key, value in row.items() if key != "kernels"), sep="\t", flush=True)
            yield row


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.kernel_counts", description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="PATTERN", help="print these, and save none")
    patterns = parser.parse_args().only
    rows = [*measure(patterns or ["*"])]
    if not patterns:
        path = Path(__file__).parent / "results" / "kernel-counts.json"
        report.save(path, {"machine": machine.describe(False), "rows": rows})


if __name__ == "__main__":
    main()
