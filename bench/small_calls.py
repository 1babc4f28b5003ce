"""python -m bench.small_calls: what a call costs on 1K elements, where Python is all there is."""

import argparse
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import gpuquant as gq
from bench import machine, report
from bench.data import Inputs, native_library, torch_library
from bench.workloads import OPERATIONS, Workload

_SIZE = 1024


def _calls() -> dict[str, Callable[[], Any]]:
    x = torch.randn(_SIZE)
    warnings.filterwarnings("ignore", ".*quantize_per_tensor")  # It is deprecated.
    calls: dict[str, Callable[[], Any]] = {
        "torch.quantize_per_tensor": lambda: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)
    }
    for name, operation in OPERATIONS.items():
        for form in operation.forms[:2]:
            workload = Workload(name, form, _SIZE)
            for library in (native_library(False), torch_library(False)):
                arguments = Inputs(workload).on(library)
                calls[f"{name}/{form}/{library.name}"] = partial(workload.call(), *arguments)
    for name, array in (("NumPy", x.numpy()), ("torch", x)):
        quantize = partial(gq.affine.quantize, array, 0.1, 0, gq.qint8)
        calls[f"allocating/tensor/{name}"] = partial(quantize, out=None)
        calls[f"into out/tensor/{name}"] = partial(quantize, out=quantize())
    return calls


def _new_shape() -> float:
    x, best = np.zeros(2 * _SIZE, np.float32), np.inf
    for _ in range(20):
        # More shapes than the cache holds, so that no call finds its own.
        views = [x[:size] for size in range(500, 2000)]
        start = time.perf_counter()
        for view in views:
            gq.quantize(view, -1.0, 1.0, gq.qint8)
        best = min(best, (time.perf_counter() - start) / len(views))
    return best * 1e6


def _for_each_tensor(convert: Callable[[Any], Any], count: int = 1000) -> float:
    tensors = [convert(np.ones(1 + n % 50, np.float32)) for n in range(count)]
    run = partial(gq.quantize_batch, tensors, gq.qint8)
    return min(timeit.repeat(run, number=1, repeat=100)) / count * 1e6


def measure(rounds: int = 30, number: int = 200) -> dict[str, float]:
    """Microseconds: the best of several rounds, in which the calls take turns."""
    calls = _calls()
    times = dict.fromkeys(calls, np.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            times[name] = min(times[name], timeit.timeit(call, number=number) / number * 1e6)
    return times | {
        "quantize, new shape/tensor/NumPy": _new_shape(),
        "quantize_batch/each of 1000/NumPy": _for_each_tensor(np.asarray),
        "quantize_batch/each of 1000/torch": _for_each_tensor(torch.tensor),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.small_calls", description=__doc__)
    default = Path(__file__).parent / "results" / "small-calls.json"
    parser.add_argument("--json", type=Path, default=default)
    path, times = parser.parse_args().json, measure()
    baseline = times.pop("torch.quantize_per_tensor")
    rows: dict[str, dict[str, Any]] = {}
    for key, microseconds in times.items():
        name, _, library = key.rpartition("/")
        row = rows.setdefault(name, {"name": name, "NumPy": None, "torch": None})
        row[library] = round(microseconds, 1)
    first = {"name": "torch.quantize_per_tensor", "NumPy": None, "torch": round(baseline, 1)}
    print(report.markdown([*first], ([*row.values()] for row in (first, *rows.values()))))
    report.save(path, {"machine": machine.describe(False), "rows": [first, *rows.values()]})


if __name__ == "__main__":
    main()
