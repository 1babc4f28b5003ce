"""Checks results before they are timed, in the memory where they are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import gpuquant as gq
from gpuquant import testing
from gpuquant.arrays import NUMPY
from gpuquant.benchmark.data import Inputs, bits, repeat_into
from gpuquant.benchmark.shapes import elements
from gpuquant.benchmark.workloads import SAMPLE_SIZE, Workload
from gpuquant.core.codes import resolve_code
from gpuquant.core.spec import Array
from gpuquant.frameworks import locate
from gpuquant.testing.quantizer import unpack

_COMPARED_WITH_PEERS = 1 << 19


def flatten(result: Any) -> list[Array]:
    if isinstance(result, gq.calibrate.Calibrator):
        result = result.range()
    if isinstance(result, Sequence):
        return [array for part in result for array in flatten(part)]
    return [result]


class Expected:
    """A workload's results on its sample. The results on the whole input must repeat them."""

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
                # This compares on the host, and says where they differ.
                testing.assert_same_bits(found, wanted)


def check_peer(workload: Workload, result: Any, ours: Any) -> None:
    """A peer may round differently, but must do the same job. Raises ValueError if not.

    Of the elements near both ends, 99% must be within a step.
    """
    if workload.operation == "calibrate":  # Histograms with other bins cannot be compared.
        return
    found, wanted = (locate("result", flatten(r)[0])[1].reshape(-1) for r in (result, ours))
    is_unpacked = workload.code_type.endswith("int4") and len(found) > len(wanted)
    if len(found) != (size := elements(workload.size) if is_unpacked else len(wanted)):
        raise ValueError(f"its result has {len(found):,} elements, and ours {size:,}")
    if size > 2 * _COMPARED_WITH_PEERS:
        parts = [slice(_COMPARED_WITH_PEERS), slice(-_COMPARED_WITH_PEERS, None)]
    else:
        parts = [slice(None)]
    for part in parts:
        theirs, own = testing.as_arrays((found[part], wanted[part]))
        if workload.code_type.endswith("int4"):
            code, count = resolve_code("code_type", workload.code_type), elements(workload.size)
            own = unpack(own, code, count).astype(np.int8)
            theirs = theirs.astype(code.dtype) if is_unpacked else unpack(theirs, code, count)
        if own.itemsize == theirs.itemsize == 1 and "float8" in own.dtype.name + theirs.dtype.name:
            theirs, own = theirs.view(np.uint8), own.view(np.uint8)
        tolerance = 1 if own.dtype.kind in "iu" else 0.05
        is_near = np.abs(theirs.astype(np.float32) - own.astype(np.float32)) <= tolerance
        if (wrong := own.size - np.count_nonzero(is_near)) > own.size / 100:
            raise ValueError(
                f"{wrong:,} of {own.size:,} {theirs.dtype} results are more than a step "
                f"from our {own.dtype} ones"
            )
