"""Each struct of kernels/schemes/, paired with its NumPy reference. Modules are named as headers.

Planners get their schemes here, and so never spell any C++.
"""

from typing import Any

import numpy as np

from gpuquant.core.scheme import Scheme
from gpuquant.reference.arithmetic import widen


def is_faulty(scheme: Scheme, *parameters: Any) -> bool:
    """Whether a scheme that reports its range would mark a slice with NaN, given host values."""
    with np.errstate(all="ignore"):
        columns = [
            widen(np.reshape(values, (-1, 1)).astype(dtype))
            for values, dtype in zip(parameters, scheme.parameters, strict=True)
        ]
        _, low, _ = scheme.reference(widen(np.empty((0, 1, 1), scheme.input)), *columns)
    return bool(np.isnan(low).any())
