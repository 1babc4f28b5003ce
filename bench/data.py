"""Turns a workload's description into arrays of each library."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.workloads import Tensor
from gpuquant.arrays import Library

_PERIOD = 1_000_003
"""Longer data repeats, which is much faster to make. A prime, so that no two rows are alike."""


def generate(arguments: Sequence[Any]) -> list[Any]:
    rng = np.random.default_rng(0)
    return [_generate(rng, a) if isinstance(a, Tensor) else a for a in arguments]


def _generate(rng: np.random.Generator, tensor: Tensor) -> NDArray[Any]:
    size = math.prod(tensor.shape)
    count = min(size, _PERIOD)
    values: NDArray[Any]
    if "int" in tensor.dtype:
        limits = np.iinfo(tensor.dtype)
        values = rng.integers(limits.min, limits.max, count) >> (limits.bits == 32)
    elif tensor.span:
        values = rng.uniform(*tensor.span, count)
    elif tensor.form == "eighths":  # Their sums are exact in any order.
        values = rng.integers(-8, 9, count) / 8
    else:
        values = rng.standard_normal(count)
        values *= rng.random(count) < (0.05 if tensor.form == "mostly zero" else 1)
    return np.resize(values.astype(tensor.dtype), size).reshape(tensor.shape).copy()


def place(library: Library, descriptions: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    def placed(description: Any, value: Any) -> Any:
        if not isinstance(description, Tensor):
            return value
        if description.form == "misaligned":
            return library.from_numpy(np.append(value[:1], value))[1:]
        return library.from_numpy(value)

    return [*map(placed, descriptions, arguments)]


def convert_arrays(convert: Callable[[NDArray[Any]], Any], arguments: Sequence[Any]) -> list[Any]:
    return [convert(a) if isinstance(a, np.ndarray) else a for a in arguments]
