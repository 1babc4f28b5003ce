"""python -m bench.small_calls: what a call costs on 1K elements, where Python is all there is."""

import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import gpuquant as gq
from bench import tables

_SIZE = 1024
_CONVERT: dict[str, Callable[[Any], Any]] = {"NumPy": np.asarray, "torch": torch.from_numpy}


def _least(call: Callable[[], Any], number: int = 200) -> float:
    return min(timeit.repeat(call, number=number, repeat=100)) / number * 1e6


def _new_shape(x: Any) -> float:
    best = np.inf
    for _ in range(20):
        # More shapes than the cache holds, so that no call finds its own.
        views = [x[:size] for size in range(500, 2000)]
        start = time.perf_counter()
        for view in views:
            gq.quantize(view, -1.0, 1.0, gq.qint8)
        best = min(best, (time.perf_counter() - start) / len(views))
    return best * 1e6


def _times(convert: Callable[[Any], Any]) -> dict[str, float]:
    x = convert(np.ones(_SIZE, np.float32))
    quantize = partial(gq.affine.quantize, x, 0.1, 0, gq.qint8)
    tensors = [convert(np.ones(1 + n % 50, np.float32)) for n in range(1000)]
    return {
        "affine.quantize": _least(quantize),
        "the same with `out=`": _least(partial(quantize, out=quantize())),
        "quantize": _least(partial(gq.quantize, x, -1.0, 1.0, gq.qint8)),
        "the same on a new shape": _new_shape(convert(np.zeros(2 * _SIZE, np.float32))),
        "quantize_batch, for each of 1,000 tensors": (
            _least(partial(gq.quantize_batch, tensors, gq.qint8), 1) / len(tensors)
        ),
    }


def measure() -> Iterator[dict[str, Any]]:
    warnings.filterwarnings("ignore", ".*quantize_per_tensor")  # It is deprecated.
    native = _least(partial(torch.quantize_per_tensor, torch.ones(_SIZE), 0.1, 0, torch.qint8))
    yield {"name": "torch.quantize_per_tensor", "NumPy": None, "torch": round(native, 1)}
    times = {library: _times(convert) for library, convert in _CONVERT.items()}
    for name in times["NumPy"]:
        yield {"name": name} | {library: round(times[library][name], 1) for library in times}


if __name__ == "__main__":
    tables.record("small-calls", __doc__, measure)
