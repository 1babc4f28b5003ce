"""The part of cupy.ndarray's interface that gpuquant uses."""

from types import SimpleNamespace

import numpy as np

from tests.support.cupy_stand_in.errors import DriverError, KernelFault
from tests.support.cupy_stand_in.memory import WRITTEN_BY_HOST


class ndarray:
    """A view of an allocation's values, and the same view of its `last_writes`, if it has any."""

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

    def view_by(self, view):
        last_writes = None if self._last_writes is None else view(self._last_writes)
        return ndarray(self._cupy, self._allocation, view(self._values), last_writes)

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        return self.view_by(lambda array: array[key if ... in key else (*key, ...)])

    def __len__(self):
        return len(self._values)

    @property
    def T(self):
        return self.view_by(np.transpose)

    def transpose(self, axes):
        return self.view_by(lambda array: array.transpose(axes))

    def swapaxes(self, first, second):
        return self.view_by(lambda array: array.swapaxes(first, second))

    def item(self):
        return self.get().item()

    def reshape(self, *shape):
        return self.view_by(lambda array: array.reshape(*shape, copy=False))

    def view(self, dtype):
        return ndarray(self._cupy, self._allocation, self._values.view(dtype), self._last_writes)

    def take(self, indices):
        return self._cupy.asarray(self._read().take(indices._read()).reshape(-1)).reshape(
            indices.shape
        )

    def __mul__(self, other):
        return self._cupy.asarray(self._read() * other._read())

    def __setitem__(self, key, source):
        self._require_current_device()
        if (
            isinstance(source, ndarray)
            and source.dtype.itemsize == 1
            and source.dtype.isbuiltin == 2
        ):
            raise ValueError(f"Unsupported dtype {source.dtype}")
        with np.errstate(all="ignore"):
            self._values[key] = source._read() if isinstance(source, ndarray) else source
        if self._last_writes is not None:
            self._last_writes[key] = WRITTEN_BY_HOST

    def get(self):
        cuda = self._cupy.cuda
        if cuda.runtime.streamIsCapturing(cuda.get_current_stream().ptr):
            raise DriverError("CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED")
        self._cupy.host_waits += 1
        return self._read().copy()

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, **options):
        """A capsule of NumPy's, which the stand-in's from_dlpack knows by its identity."""
        capsule = self._values.__dlpack__(max_version=(1, 0))
        self._cupy.exported = capsule, self
        return capsule

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def _read(self):
        self._cupy.transfers.reach(self._cupy.cuda.get_current_stream().ptr)
        if self._last_writes is not None and not self._last_writes.all():
            raise KernelFault("an element was never written")
        return self._values

    def _require_current_device(self):
        if self.device.id != self._cupy.current_device:
            raise ValueError("the array is not on the current device")
