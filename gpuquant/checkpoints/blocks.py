"""Turns one tensor of a checkpoint into a block format."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant import formats
from gpuquant.checkpoints.transfers import transfers
from gpuquant.formats import Quantized
from gpuquant.formats.presets import FORMATS

PARTS = ("codes", "scales", "global_scale", "zero_points")
_VALUES_AT_ONCE = 1 << 20


def quantize(
    tensor: NDArray[Any], format: str, block: Any, backend: str, scale_dtype: Any = None
) -> Quantized:
    """With the best rule that the format has. The arrays are NumPy's."""
    upload, download = transfers(backend)
    # Of the MX rules for 8 bits, only "rceil" never clips a block's largest value.
    rule = "search" if FORMATS[format].is_packed else "rceil" if format.startswith("mx") else None
    q = formats.quantize(
        upload(tensor), format, block=block, scale_rule=rule, scale_dtype=scale_dtype
    )
    arrays: Any = {part: download(x) for part in PARTS if (x := getattr(q, part)) is not None}
    return replace(q, **arrays)


def relative_error(tensor: NDArray[Any], restored: NDArray[Any]) -> float:
    """The norm of the error over that of the tensor."""
    error = signal = 0.0
    for start in range(0, tensor.size, _VALUES_AT_ONCE):
        x, y = (
            a.ravel()[start : start + _VALUES_AT_ONCE].astype(np.float64)
            for a in (tensor, restored)
        )
        error, signal = error + np.square(x - y).sum(), signal + np.square(x).sum()
    return float(np.sqrt(error / signal)) if signal else 0.0
