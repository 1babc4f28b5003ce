"""Checks results before they are timed, in the memory where they are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuquant as gq
from bench.data import Inputs, bits, repeat_into
from bench.workloads import SAMPLE_SIZE, Workload
from gpuquant import testing
from gpuquant.arrays import Library
from gpuquant.core.spec import Array
from gpuquant.frameworks import locate

_COMPARED_WITH_PEERS = 1 << 20


def flatten(result: Any) -> list[Array]:
    if isinstance(result, gq.calibrate.Calibrator):
        result = result.range()
    if isinstance(result, Sequence):
        return [array for part in result for array in flatten(part)]
    return [result]


class Expected:
    """A workload's results on its sample. Those on the whole input repeat them, or equal them."""

    def __init__(self, inputs: Inputs, library: Library) -> None:
        self._workload, self._sample = inputs.workload, inputs.workload.sample
        # The reference is too slow for a large input; there the host loops check the GPU.
        is_slow = library.device is not None and self._sample.size > SAMPLE_SIZE
        with gq.use_backend("cpu" if is_slow else "reference"):
            self._arrays = flatten(self._sample.call()(*inputs.sample_on(library)))

    def check(self, result: Any) -> None:
        """Raises AssertionError unless every bit of gpuquant's result is right."""
        for field, pair in enumerate(zip(flatten(result), self._arrays, strict=True)):
            (spec, actual), (_, expected) = (locate("result", array) for array in pair)
            size, period = math.prod(actual.shape), math.prod(expected.shape)
            has_grown = size * self._sample.shape[0] == period * self._workload.shape[0]
            if actual.dtype != expected.dtype or not (has_grown or size == period):
                raise AssertionError(
                    f"result {field} is {actual.dtype}{list(actual.shape)}, "
                    f"and the sample's is {expected.dtype}{list(expected.shape)}"
                )
            found = bits(spec.library, actual)
            wanted = spec.library.empty((size,), np.dtype(f"i{spec.dtype.itemsize}"))
            repeat_into(wanted, bits(spec.library, expected))
            if (found != wanted).any():
                testing.assert_same_bits(found, wanted)  # On the host, to say where they differ.


def check_peer(workload: Workload, result: Any, ours: Any) -> None:
    """A peer may round differently, but must do the same job. Raises ValueError if not."""
    if workload.operation == "calibrate":  # Histograms with other bins cannot be compared.
        return
    (size, found), (our_size, wanted) = (_start_of(flatten(r)[0]) for r in (result, ours))
    if "fp8" in workload.operation:
        found, wanted = found.view(np.uint8), wanted.view(np.uint8)
    tolerance = 1 if wanted.dtype.kind in "iu" else 0.05
    if size != our_size:
        raise ValueError(f"its result has {size} elements, and ours {our_size}")
    if np.mean(np.abs(found.astype(np.float64) - wanted.astype(np.float64)) <= tolerance) < 0.99:
        raise ValueError("its result is not ours")


def _start_of(array: Any) -> tuple[int, NDArray[Any]]:
    """An array's size, and its first elements on the host."""
    _, array = locate("result", array.int_repr() if getattr(array, "is_quantized", 0) else array)
    (start,) = testing.as_arrays(array.reshape(-1)[:_COMPARED_WITH_PEERS])
    return math.prod(array.shape), np.asarray(start)
