"""Checks results before they are timed, in the memory where they are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuquant as gq
from gpuquant import testing
from gpuquant.arrays import NUMPY
from gpuquant.benchmark.data import Inputs, bits, repeat_into
from gpuquant.benchmark.shapes import elements
from gpuquant.benchmark.workloads import SAMPLE_SIZE, Workload
from gpuquant.core.codes import resolve_code
from gpuquant.core.spec import Array
from gpuquant.frameworks import locate
from gpuquant.testing.subject import unpack

_COMPARED_WITH_PEERS = 1 << 20


def flatten(result: Any) -> list[Array]:
    if isinstance(result, gq.calibrate.Calibrator):
        result = result.range()
    if isinstance(result, Sequence):
        return [array for part in result for array in flatten(part)]
    return [result]


class Expected:
    """A workload's results on its sample. Those on the whole input repeat them, or equal them."""

    def __init__(self, inputs: Inputs, on_gpu: bool) -> None:
        self._workload, self._sample = inputs.workload, inputs.workload.sample
        # The reference is too slow for a large input; there the host loops check the GPU.
        is_slow = on_gpu and elements(self._sample.size) > SAMPLE_SIZE
        with gq.use_backend(
            "cpu" if is_slow and gq.backend_status("cpu").available else "reference"
        ):
            results = flatten(self._sample.call()(*inputs.sample_on(NUMPY)))
        self._arrays = [np.asarray(array) for array in results]

    def check(self, result: Any) -> None:
        """Raises AssertionError unless every bit of gpuquant's result is right."""
        for field, (array, expected) in enumerate(zip(flatten(result), self._arrays, strict=True)):
            spec, actual = locate("result", array)
            library = spec.library
            if library.device is None:
                library, actual = NUMPY, library.to_numpy(actual)
            size, period = spec.size, expected.size
            growth = period * self._workload.shape[0] / self._sample.shape[0]
            if spec.dtype.itemsize != expected.itemsize or size not in (period, math.ceil(growth)):
                raise AssertionError(
                    f"result {field} is {spec.dtype}{list(spec.shape)}, "
                    f"and the sample's is {expected.dtype}{list(expected.shape)}"
                )
            found, repeated = bits(library, actual), bits(NUMPY, expected)
            wanted = library.empty((size,), repeated.dtype)
            repeat_into(wanted, library.from_numpy(repeated))
            if (found != wanted).any():
                testing.assert_same_bits(found, wanted)  # On the host, to say where they differ.


def check_peer(workload: Workload, result: Any, ours: Any) -> None:
    """A peer may round differently, but must do the same job. Raises ValueError if not."""
    if workload.operation == "calibrate":  # Histograms with other bins cannot be compared.
        return
    (size, found), (our_size, wanted) = (_start_of(flatten(r)[0]) for r in (result, ours))
    if workload.code_type.endswith("int4") and size > our_size:  # One code to a byte.
        code = resolve_code("code_type", workload.code_type)
        our_size, wanted = elements(workload.size), unpack(wanted, code, found.size).astype(np.int8)
    if size != our_size:
        raise ValueError(f"its result has {size:,} elements, and ours {our_size:,}")
    if wanted.itemsize == 1 and "float8" in wanted.dtype.name + found.dtype.name:
        found, wanted = found.view(np.uint8), wanted.view(np.uint8)
    tolerance = 1 if wanted.dtype.kind in "iu" else 0.05
    agrees = np.mean(np.abs(found.astype(np.float64) - wanted.astype(np.float64)) <= tolerance)
    if agrees < 0.99:
        raise ValueError(
            f"{1 - agrees:.0%} of its {found.dtype} results are off our {wanted.dtype}"
        )


def _start_of(array: Any) -> tuple[int, NDArray[Any]]:
    """An array's size, and its first elements on the host."""
    _, array = locate("result", array)
    (start,) = testing.as_arrays(array.reshape(-1)[:_COMPARED_WITH_PEERS])
    return math.prod(array.shape), np.asarray(start)
