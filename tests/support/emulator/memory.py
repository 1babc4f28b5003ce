"""Tells the emulator's runtime about device memory."""

import weakref

import numpy as np

from tests.support.cupy_stand_in.memory import untouched_zeros
from tests.support.emulator.runtime import lock, runtime

__all__ = ["track", "untouched_zeros"]


def track(allocation):
    """The runtime keeps each element's last write and last read in a shadow array."""
    values, shadow_address = allocation.values, 0
    if not allocation.is_huge:
        shadow = np.zeros((values.size, 2), np.uint64)
        allocation.last_writes, shadow_address = shadow[:, 0], shadow.ctypes.data
    with lock:
        runtime().emulator_register(
            allocation.address, values.size, values.itemsize, shadow_address, allocation.device
        )
    weakref.finalize(allocation, _release, allocation.address, values)


def _release(address, values_kept_until_now):
    with lock:
        runtime().emulator_release(address)
