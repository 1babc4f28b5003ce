"""Launches int8_rows.cu through CuPy. On a CUDA machine, in this folder:

gpuquant verify --backend cuda --function int8_rows:quantize --format int8
gpuquant bench --backend cuda --function int8_rows:quantize --format int8 --shape 8192x4096
"""

from pathlib import Path

import cupy
import numpy as np

THREADS = 128
kernel = cupy.RawKernel(Path(__file__).with_suffix(".cu").read_text(), "int8_rows")


def quantize(x: cupy.ndarray) -> tuple[cupy.ndarray, cupy.ndarray]:
    """The codes and the scales of a bfloat16 matrix."""
    if x.dtype.name != "bfloat16":
        raise TypeError(f"x is {x.dtype}; expected bfloat16")
    rows, columns = x.shape
    codes, scales = cupy.empty(x.shape, np.int8), cupy.empty((rows, 1), np.float32)
    if rows:  # CUDA refuses a grid of no blocks.
        bits = cupy.ascontiguousarray(x.view(np.uint16))
        kernel((rows,), (THREADS,), (bits, codes, scales, np.int64(columns)))
    return codes, scales
