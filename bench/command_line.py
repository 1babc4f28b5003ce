"""The one workload that is a whole process."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from gpuquant.benchmark.data import Inputs, native_library
from gpuquant.benchmark.measure import Bench
from gpuquant.benchmark.report import Row
from gpuquant.benchmark.shapes import Size
from gpuquant.benchmark.timing import HostClock, race
from gpuquant.benchmark.workloads import Workload


def measure_command(bench: Bench, size: Size) -> Row:
    """`gpuquant quantize` as a whole process, beside a copy of the file."""
    # A matrix, since the command leaves a vector as it is.
    x = Inputs(Workload("quantize SCALED", "first axis", size)).on(native_library(False))[0]
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "x.npy"), Path(directory, "out.safetensors")
        np.save(source, x)
        backend = "cuda" if bench.clock.on_gpu else "cpu"
        command = [
            sys.executable,
            "-m",
            "gpuquant",
            "quantize",
            source,
            target,
            "--backend",
            backend,
        ]
        run = partial(subprocess.run, command, check=True, capture_output=True)
        run()
        host = HostClock()
        copy = (host, partial(shutil.copyfile, source, Path(directory, "copy")))
        times = race({"ours": (host, run), "copy": copy}, 0, bench.rounds)
    return {
        "name": Workload("command line", "tensor", size).name,
        "bytes": 5 * x.size,
        "ours": {"file": times["ours"]},
        "copy": times["copy"],
        "peers": {},
    }
