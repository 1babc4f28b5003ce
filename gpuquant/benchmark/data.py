"""Turns a workload's description into arrays of each library, made where they are used."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import NUMPY, Library, cupy_arrays
from gpuquant.benchmark.shapes import LAYOUTS
from gpuquant.benchmark.workloads import Tensor, Workload
from gpuquant.core.spec import Array

_LONGEST_PERIOD = 1_500_007
"""This is longer than a sample, and a prime, so that no two rows of a long input are alike."""


class Inputs:
    """A workload's arguments. Each array repeats a short run of random values, its period.

    Only the periods are made on the host and uploaded.
    """

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        rng = np.random.default_rng(0)
        self._periods = [
            _period(rng, a) if isinstance(a, Tensor) else a for a in workload.sample.arguments
        ]
        self._placed: dict[tuple[Workload, Library], list[Any]] = {}

    def on(self, library: Library) -> list[Any]:
        return self._place(self.workload, library)

    def sample_on(self, library: Library) -> list[Any]:
        return self._place(self.workload.sample, library)

    def _place(self, workload: Workload, library: Library) -> list[Any]:
        if (workload, library) not in self._placed:
            self._placed[workload, library] = self.afresh(library, workload)
        return self._placed[workload, library]

    def afresh(self, library: Library, workload: Workload | None = None) -> list[Any]:
        """A new set of the arguments, with the same values in memory of their own."""
        return [
            _array(library, a, period) if isinstance(a, Tensor) else a
            for a, period in zip((workload or self.workload).arguments, self._periods, strict=True)
        ]


def native_library(on_gpu: bool) -> Library:
    """CuPy on a GPU, and NumPy on the host."""
    return cupy_arrays.library() if on_gpu else NUMPY


def nbytes(arrays: Sequence[Array]) -> int:
    return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)


def bits(library: Library, array: Array) -> Array:
    """A flat view as integers, which every library can copy and compare."""
    return _view(library, array.reshape(-1), np.dtype(f"i{array.dtype.itemsize}"))


def _view(library: Library, array: Array, dtype: np.dtype[Any]) -> Array:
    # The empty array gives the library's own dtype.
    return array.view(library.empty((0,), dtype).dtype)


def repeat_into(target: Array, period: Array) -> None:
    """Fills a flat array by doubling, in a few copies within its own memory."""
    filled = min(len(period), len(target))
    target[:filled] = period[:filled]
    while count := min(filled, len(target) - filled):
        target[filled : filled + count] = target[:count]
        filled += count


def _period(rng: np.random.Generator, tensor: Tensor) -> NDArray[Any]:
    count = min(math.prod(tensor.shape), _LONGEST_PERIOD)
    values: NDArray[Any]
    if "int" in tensor.dtype and not tensor.span:
        limits = np.iinfo(tensor.dtype)
        values = rng.integers(limits.min, limits.max, count) >> (limits.bits == 32)
    elif tensor.span:
        values = rng.uniform(*tensor.span, count)
    elif tensor.form == "eighths":  # Their sums are exact in any order.
        values = rng.integers(-8, 9, count) / 8
    else:
        values = rng.standard_normal(count)
        if tensor.form == "mostly zero":
            values[rng.random(count) >= 0.05] = 0
        elif tensor.form == "tiny":  # Gradients can be this small.
            values *= 1e-12
        elif tensor.form == "masked":  # Attention scores are masked like this.
            values[rng.random(count) < 0.5] = max(-1e9, float(ml_dtypes.finfo(tensor.dtype).min))
    return values.astype(tensor.dtype)


def _array(library: Library, tensor: Tensor, period: NDArray[Any]) -> Array:
    integers, start = bits(NUMPY, period), int(tensor.form == "misaligned")
    flat = library.empty((start + math.prod(tensor.shape),), integers.dtype)[start:]
    repeat_into(flat, library.from_numpy(integers))
    array = flat.reshape(tensor.shape)
    if tensor.layout:
        view = LAYOUTS[tensor.layout](partial(library.empty, dtype=integers.dtype), tensor.shape)
        library.assign(view, array)
        array = view
    is_bytes = "float8" in tensor.dtype and not library.has_float8
    return _view(library, array, np.dtype(np.uint8) if is_bytes else period.dtype)
