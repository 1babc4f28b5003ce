"""kernels/schemes/difference.cuh."""

from functools import cache

import numpy as np

from gpuquant.core.dtypes import DType
from gpuquant.core.scheme import Scheme
from gpuquant.reference import difference as reference


@cache
def difference(input: DType) -> Scheme:
    """Reports the sums of the squared errors and originals, and the largest squared error."""
    types = input, None, (), (np.dtype(np.float64),) * 3
    formula = reference.difference
    return Scheme("difference", "Difference", (), formula, *types, inputs=2, accumulator_bytes=24)
