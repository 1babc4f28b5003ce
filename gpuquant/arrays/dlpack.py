"""NumPy and CuPy views of other libraries' arrays, with no copy."""

import ctypes
from typing import Any

import numpy as np

from gpuquant.arrays import NUMPY, cupy_arrays, devices
from gpuquant.core.dtypes import bfloat16
from gpuquant.core.spec import Array

_CUDA_DEVICES = (2, 13)
"""DLPack's kDLCUDA and kDLCUDAManaged."""
_UNSIGNED = 1
_SMALL_FLOATS = {4: "bfloat16", 10: "float8_e4m3fn", 12: "float8_e5m2"}
"""DLPack's codes for the types that NumPy's and CuPy's importers refuse."""
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
"""Where dlpack.h puts a tensor's type code, for each name of a capsule."""
_FLAGS_OFFSET, _READ_ONLY = 24, 1
"""Only a versioned capsule has flags."""

_Words = ctypes.c_uint64 * 6

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsBits:
    """Offers an array's small floats as unsigned integers, and remembers what they are."""

    def __init__(self, array: Any, is_ready: bool) -> None:
        self._array, self.__dlpack_device__ = array, array.__dlpack_device__
        self._is_ready = is_ready
        self.small_float: str | None = None
        self.is_read_only = False

    def __dlpack__(self, **options: Any) -> Any:
        if self._is_ready:
            options.pop("stream", None)
        capsule = self._array.__dlpack__(**options)
        name = _capsule_name(capsule)
        tensor = capsule_pointer(capsule, name)
        if name == b"dltensor_versioned":
            flags = ctypes.c_uint64.from_address(tensor + _FLAGS_OFFSET).value
            self.is_read_only = bool(flags & _READ_ONLY)
        code = ctypes.c_uint8.from_address(tensor + _TYPE_CODE_OFFSETS[name])
        if code.value in _SMALL_FLOATS:
            self.small_float, code.value = _SMALL_FLOATS[code.value], _UNSIGNED
        return capsule


def view(array: Any, *, is_ready: bool = False, is_out: bool = False) -> Array:
    """A view through DLPack.

    On a GPU the current stream waits for the producer, unless the array `is_ready`.
    """
    bits, device = _AsBits(array, is_ready), gpu_of(array)
    library = NUMPY if device is None else cupy_arrays.library(device)
    with library.current():
        shared = (np if library is NUMPY else devices.load().cupy).from_dlpack(bits)
    _check_writable(is_out and bits.is_read_only)
    if bits.small_float == "bfloat16":
        return shared.view(bfloat16)
    return library.labelled(shared, bits.small_float) if bits.small_float else shared


def gpu_of(array: Any) -> int | None:
    device_type, device = array.__dlpack_device__()
    return device if device_type in _CUDA_DEVICES else None


def address_of(array: Any) -> int:
    """The address of the array's first element. This does not wait for the producer."""
    capsule = array.__dlpack__()
    tensor = _Words.from_address(capsule_pointer(capsule, b"dltensor"))
    return int(tensor[0] + tensor[5])  # DLTensor's data and byte_offset.


def view_cuda_array(array: Any, *, is_out: bool = False) -> Array:
    """A view through the CUDA array interface. CuPy waits for any stream that it names."""
    cupy = devices.load().cupy
    # asarray would copy an array from another GPU to the current one.
    address, is_read_only = array.__cuda_array_interface__["data"]
    _check_writable(is_out and is_read_only)
    device = cupy.cuda.runtime.pointerGetAttributes(address).device if address else None
    with cupy_arrays.library(device).current():
        return cupy.asarray(array)


def _check_writable(is_refused: bool) -> None:
    """CuPy has no read-only arrays, and forgets that its source was one."""
    if is_refused:
        raise ValueError("out is read-only; expected writable")
