"""python -m bench.host_time: what a call on a GPU costs the host, with the launch left out."""

import timeit
from collections.abc import Iterator
from typing import Any

from bench import dry_run, tables
from gpuquant.benchmark.workloads import OPERATIONS, Workload


def measure() -> Iterator[dict[str, Any]]:
    for name, operation in OPERATIONS.items():
        for form in operation.forms[:2]:
            run = dry_run.call_of(Workload(name, form, 1024))
            launches = len(dry_run.launches_of(run))
            with dry_run.no_gpu():
                seconds = min(timeit.repeat(run, number=200, repeat=40)) / 200
            row = {"name": f"{name}/{form}", "launches": launches}
            yield row | {"microseconds": round(seconds * 1e6, 1)}


if __name__ == "__main__":
    tables.record("host-time", __doc__, measure)
