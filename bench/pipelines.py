"""Workloads that are more than one call: a stream of batches, and the command line."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuquant import testing
from gpuquant.backends.cuda.uploads import Copier
from gpuquant.benchmark.data import Inputs, native_library
from gpuquant.benchmark.measure import Bench
from gpuquant.benchmark.report import Row
from gpuquant.benchmark.shapes import Size
from gpuquant.benchmark.timing import HostClock, Run, race
from gpuquant.benchmark.workloads import Workload, preprocessor


def measure_stream(bench: Bench, size: Size, batches: int = 12) -> Row:
    """Host batches through Preprocessor.stream, beside the two copies that bound it."""
    workload = Workload("images", "NCHW", size)
    (batch,), prepare = Inputs(workload).on(native_library(False)), preprocessor(workload)
    testing.assert_same_bits(next(prepare.stream([batch])), prepare(batch))
    library, copier = native_library(True), Copier()
    pinned, target = (
        copier.pinned(batch.size, batch.dtype),
        library.empty((batch.size,), batch.dtype),
    )
    contenders: dict[str, Run] = {
        "stream": lambda: sum(1 for _ in prepare.stream([batch] * batches)),
        "host": partial(_repeat, batches, np.copyto, pinned, batch.ravel()),
        "upload": partial(_repeat, batches, copier.upload, target, pinned, library),
    }
    times = race(
        {name: (bench.clock, run) for name, run in contenders.items()}, bench.seconds, bench.rounds
    )
    calls = {
        name: {key: taken[key] for key in ("call", "call_spread")} for name, taken in times.items()
    }
    slower = max(calls["host"], calls["upload"], key=lambda taken: taken["call"])
    name = workload.name.replace("images", "stream")
    return {
        "name": name,
        "bytes": batches * batch.nbytes,
        "ours": {"NumPy": calls["stream"]},
        "copy": slower,
        "peers": {},
    }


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


def _repeat(count: int, function: Callable[..., Any], *arguments: Any) -> None:
    for _ in range(count):
        function(*arguments)
