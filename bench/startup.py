"""python -m bench.startup: the cost of importing gpuquant, of a first call, and of a command."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

from bench.language_sample import SMOLLM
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


def _seconds(environment: dict[str, str], *arguments: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
        subprocess.run(command, env=environment, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    model = Path(snapshot_download(SMOLLM, allow_patterns=["config.json", "*.safetensors"]))
    quantize = ("-m", "gpuquant", "quantize", "--backend=cpu")
    commands = {
        "starting Python": ("-c", ""),
        "`gpuquant quantize` on a file": (*quantize, model / "model.safetensors", "q.safetensors"),
        "`gpuquant quantize` on a folder": (*quantize, model, "q", "--format=int8"),
    }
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
            whole = (_seconds(environment, *arguments) for arguments in commands.values())
            runs.append((warm[0], warm[1], cold[2], warm[2], *whole))
    names = (
        "importing NumPy and ml_dtypes",
        "importing gpuquant after them",
        "first call, compiling",
        "first call, from the disk cache",
        *commands,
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
