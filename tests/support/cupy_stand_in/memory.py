"""Device memory, which is really the host's."""

import math
import mmap

import numpy as np

ALIGNMENT = 256  # As cudaMalloc's. It also leaves a gap between allocations.
JUNK = 0xA5
WRITTEN_BY_HOST = 1 << 12  # An Access of the emulator's runtime.cpp, at time 1.


class Allocation:
    """`values` is flat. A huge allocation has too many elements to keep a record of each."""

    def __init__(self, values, device, is_huge=False):
        self.values, self.device, self.is_huge = values, device, is_huge
        self.address = values.ctypes.data
        # Where writes are tracked, a number for each element, which is 0 until it is written.
        self.last_writes = None


def aligned_junk(count, dtype):
    buffer = np.full(count * np.dtype(dtype).itemsize + 2 * ALIGNMENT, JUNK, np.uint8)
    return np.ndarray(count, dtype, buffer, -buffer.ctypes.data % ALIGNMENT)


def untouched_zeros(shape, dtype):
    """Only the pages that are touched come to exist."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve))
