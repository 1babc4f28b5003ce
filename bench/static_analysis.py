"""python -m bench.static_analysis: what can be measured about the GPU path without a GPU.

That is the host's time for a call with the launch left out, and the sm_90 machine code.
"""

import argparse
import math
import re
import timeit
from functools import partial
from pathlib import Path
from typing import Any

from bench import dry_run, machine_code
from bench.suite import suite
from gpuquant import machine
from gpuquant.benchmark import report
from gpuquant.benchmark.timing import Run
from gpuquant.benchmark.workloads import OPERATIONS, Tensor, Workload

_LARGE = 1 << 26
# An H100 at 3.0 TB/s, with 132 SMs at 1.755 GHz that each issue 128 instructions a cycle and
# convert 16 numbers.
_SLOTS_PER_BYTE = 132 * 128 * 1.755e9 / 3e12
_CONVERSIONS_PER_BYTE = _SLOTS_PER_BYTE / 8
_CONVERSION = r"(F2I|I2F|F2F|FRND|MUFU)(\.|$)"
_TILE = re.compile(r"Tile<(\d+), (\d+), (\d+),(?=[^\n]*\n$)")


def hot_workloads() -> list[Workload]:
    """Those whose kernels differ, at a size that fills the card."""
    return [w for w in suite([_LARGE]) if w.form not in ("odd", "mostly zero", "100000 channels")]


def dry_call(workload: Workload) -> Run:
    arguments = [
        dry_run.empty(a.shape, a.dtype, a.form == "misaligned") if isinstance(a, Tensor) else a
        for a in workload.arguments
    ]
    return partial(workload.call(), *arguments)


def main_launch(workload: Workload) -> dry_run.Launch:
    """The last of those that go through all the data."""
    launches = dry_run.launches_of(dry_call(workload))
    return [launch for launch in launches if not launch.name.startswith("Finish")][-1]


def analyse(workload: Workload) -> dict[str, Any]:
    launch = main_launch(workload)
    code = machine_code.analyse(launch.source)
    # Halving a thread's packs removes the cost of their elements, and none of the setup.
    tile = _TILE.search(launch.source)
    assert tile is not None
    threads, lanes, packs = map(int, tile.groups())
    other_packs = packs // 2 or 2
    other = machine_code.analyse(
        _TILE.sub(f"Tile<{threads}, {lanes}, {other_packs},", launch.source)
    )
    scheme = dry_run.scheme_of(launch)
    per_lane = math.prod(scheme.input.shape)  # A lane of a 4-bit scheme is a pair of elements.
    elements = (
        (other_packs - packs)
        * lanes
        * per_lane
        * (workload.shape[-1] if workload.form == "NCHW" else 1)
    )
    written = 0 if scheme.output is None else scheme.output.itemsize
    element_bytes = (scheme.inputs * scheme.input.itemsize + written) / per_lane
    return {
        "name": workload.name.rpartition("/")[0],
        "kernel": launch.name,
        "instructions": round((len(other.opcodes) - len(code.opcodes)) / elements, 1),
        "conversions": abs(
            round((other.count(_CONVERSION) - code.count(_CONVERSION)) / elements, 1)
        ),
        "half_budget": round(element_bytes * _SLOTS_PER_BYTE / 2, 1),
        "half_conversion_budget": round(element_bytes * _CONVERSIONS_PER_BYTE / 2, 1),
        "registers": code.registers,
        "local_bytes": code.local_bytes,
        "load_bytes": code.widest("LDG"),
        "store_bytes": code.widest("STG") if written else None,
    }


def host_time(workload: Workload) -> dict[str, Any]:
    run = dry_call(workload)
    launches = len(dry_run.launches_of(run))
    with dry_run.no_gpu():
        seconds = min(timeit.repeat(run, number=200, repeat=40)) / 200
    return {
        "name": workload.name.rsplit("/", 2)[0],
        "launches": launches,
        "microseconds": round(seconds * 1e6, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.static_analysis", description=__doc__)
    parser.add_argument(
        "--json", type=Path, default=Path(__file__).parent / "results" / "static.json"
    )
    small = [Workload(name, form, 1024) for name, op in OPERATIONS.items() for form in op.forms[:2]]
    path, calls = parser.parse_args().json, [*map(host_time, small)]
    report.save(
        path,
        {
            "machine": machine.describe(False),
            "calls": calls,
            # A resize has no packs to halve: its cost depends on the ratio.
            "rows": [analyse(w) for w in hot_workloads() if w.form != "photographs"],
        },
    )
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
