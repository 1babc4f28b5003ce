"""Emulated device memory, with the part of cupy.ndarray's interface that gpuquant uses."""

import math
import mmap
import weakref
from types import SimpleNamespace

import numpy as np

from tests.emulator.runtime import KernelFault, lock, runtime

ALIGNMENT = 256  # As cudaMalloc's. It also leaves a gap between allocations.
WRITTEN_BY_HOST = 1 << 12  # An Access of runtime.cpp, at time 1.


ALLOCATIONS = weakref.WeakValueDictionary()


class Allocation:
    def __init__(self, count, dtype, device):
        size = count * dtype.itemsize
        buffer = np.full(size + 2 * ALIGNMENT, 0xA5, np.uint8)
        start = -buffer.ctypes.data % ALIGNMENT
        self.address = buffer.ctypes.data + start
        self.values = np.ndarray(count, dtype, buffer, start)
        self.shadow = np.zeros((count, 2), np.uint64)
        self.device = device
        ALLOCATIONS[self.address] = self
        with lock:
            shadow = self.shadow.ctypes.data
            runtime().emulator_register(self.address, count, dtype.itemsize, shadow, device)
        weakref.finalize(self, _release, self.address, buffer)


def untouched_zeros(shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve))


def _release(address, buffer_kept_until_now):
    with lock:
        runtime().emulator_release(address)


class ndarray:
    """A view of an allocation. `last_writes` is the same view of its shadow."""

    __module__ = "cupy"  # gpuquant tells array libraries apart by this.

    def __init__(self, cupy, allocation, values, last_writes):
        self._cupy, self._allocation = cupy, allocation
        self._values, self._last_writes = values, last_writes
        self.shape, self.strides, self.dtype = values.shape, values.strides, values.dtype
        self.size, self.ndim, self.flags = values.size, values.ndim, values.flags
        self.data = SimpleNamespace(
            ptr=values.ctypes.data if values.size else 0, device_id=allocation.device
        )
        self.device = SimpleNamespace(id=allocation.device)

    @classmethod
    def allocate(cls, cupy, shape, dtype):
        allocation = Allocation(int(np.prod(shape)), np.dtype(dtype), cupy.current_device)
        last_writes = allocation.shadow[:, 0].reshape(shape)
        return cls(cupy, allocation, allocation.values.reshape(shape), last_writes)

    @classmethod
    def reserve(cls, cupy, shape, dtype):
        values = untouched_zeros(shape, dtype)
        address, device = values.ctypes.data, cupy.current_device
        with lock:
            runtime().emulator_register(address, values.size, values.itemsize, 0, device)
        array = cls(cupy, SimpleNamespace(device=device), values, np.broadcast_to(True, shape))
        weakref.finalize(array, _release, address, values)
        return array, values

    def view_by(self, view):
        return ndarray(self._cupy, self._allocation, view(self._values), view(self._last_writes))

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        return self.view_by(lambda array: array[key if ... in key else (*key, ...)])

    def __len__(self):
        return len(self._values)

    @property
    def T(self):
        return self.view_by(np.transpose)

    def reshape(self, *shape):
        return self.view_by(lambda array: array.reshape(*shape, copy=False))

    def view(self, dtype):
        return ndarray(self._cupy, self._allocation, self._values.view(dtype), self._last_writes)

    def __setitem__(self, key, source):
        self._require_current_device()
        self._values[key] = source._read() if isinstance(source, ndarray) else source
        self._last_writes[key] = WRITTEN_BY_HOST

    def astype(self, dtype, order="K"):
        self._require_current_device()
        with np.errstate(all="ignore"):
            return self._cupy.asarray(self._read().astype(dtype, order=order))

    def get(self):
        self._cupy.host_waits += 1
        return self._read().copy()

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def _read(self):
        if not self._last_writes.all():
            raise KernelFault("an element was never written")
        return self._values

    def _require_current_device(self):
        if self.device.id != self._cupy.current_device:
            raise ValueError("the array is not on the current device")
