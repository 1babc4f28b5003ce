"""Turns one tensor of a checkpoint into a block format."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuquant import formats
from gpuquant.checkpoints.transfers import transfers
from gpuquant.formats import Quantized
from gpuquant.formats.presets import FORMATS

PARTS = ("codes", "scales", "global_scale", "zero_points")


def quantize(
    tensor: Any, format: str, block: Any, backend: str, scale_dtype: Any = None
) -> Quantized:
    """With the best rule that the format has. `tensor` may be on the GPU. Results are NumPy's."""
    upload, download = transfers(backend)
    # Of the MX rules for 8 bits, only "rceil" never clips a block's largest value.
    rule = "search" if FORMATS[format].is_packed else "rceil" if format.startswith("mx") else None
    x = upload(tensor) if isinstance(tensor, np.ndarray) else tensor
    q = formats.quantize(x, format, block=block, scale_rule=rule, scale_dtype=scale_dtype)
    arrays: Any = {part: download(x) for part in PARTS if (x := getattr(q, part)) is not None}
    return replace(q, **arrays)
