"""Cases that sweep all 2^32 float32 inputs."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

import gpuquant as gq
from gpuquant.core.dtypes import DType
from gpuquant.schemes.quantize import MODES
from gpuquant.verify.case import Case, Rng, Trial

RANGE = (-1.7, 2.3)


def every_float32(chunk: int = 1 << 16) -> Iterator[NDArray[np.float32]]:
    """Yields every float32, in chunks that keep the reference's temporaries in cache."""
    offsets = np.arange(chunk, dtype=np.uint32)
    for start in range(0, 1 << 32, chunk):
        yield (offsets + np.uint32(start)).view(np.float32)


def _sweep(mode: str, code: DType, rng: Rng) -> Iterator[Trial]:
    for x in every_float32():
        yield partial(gq.quantize, x, *RANGE, code, mode)


EXHAUSTIVE_CASES = [
    Case(f"every_float32/{mode}/{code}", partial(_sweep, mode, code))
    for mode in MODES
    for code in (gq.qint8, gq.quint8)
]
