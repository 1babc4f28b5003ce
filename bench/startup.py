"""python -m bench.startup: the cost of importing gpuquant, and of its first call on the host."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuquant import machine
from gpuquant.benchmark import report

_SCRIPT = """
import time
start = time.perf_counter()
import numpy, ml_dtypes
dependencies = time.perf_counter()
import gpuquant
imported = time.perf_counter()
gpuquant.quantize(numpy.ones(1024, "float32"), -1.0, 1.0, gpuquant.qint8)
print([dependencies - start, imported - dependencies, time.perf_counter() - imported])
"""


def main() -> None:
    runs = []
    with tempfile.TemporaryDirectory() as directory:
        # With bytecode, as an installed package has it.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": directory}
        for index in range(7):
            settings = environment | {"GPUQUANT_CACHE_DIR": f"{directory}/{index}"}
            command = [sys.executable, "-c", _SCRIPT]
            cold, warm = (
                json.loads(subprocess.check_output(command, env=settings)) for _ in range(2)
            )
            runs.append((warm[0], warm[1], cold[2], warm[2]))
    names = (
        "importing NumPy and ml_dtypes",
        "importing gpuquant after them",
        "first call, compiling",
        "first call, from the disk cache",
    )
    rows = [
        {"name": name, "milliseconds": round(1e3 * statistics.median(times))}
        for name, times in zip(names, zip(*runs, strict=True), strict=True)
    ]
    print(rows)
    report.save(
        Path(__file__).parent / "results" / "startup.json",
        {"machine": machine.describe(False), "rows": rows},
    )


if __name__ == "__main__":
    main()
