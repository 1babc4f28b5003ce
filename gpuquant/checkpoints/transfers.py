"""Moves a tensor to where a backend works, so that several operations share one upload."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import cupy_arrays


def transfers(backend: str) -> tuple[Callable[[NDArray[Any]], Any], Callable[[Any], NDArray[Any]]]:
    """The functions that upload and download. On the host they copy nothing."""
    if backend != "cuda":
        return np.asarray, np.asarray
    library = cupy_arrays.library()
    return library.from_numpy, library.to_numpy
