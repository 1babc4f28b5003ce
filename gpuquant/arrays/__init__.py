"""Finds the library and device that an array belongs to, importing none that is not in use."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from gpuquant import driver
from gpuquant.arrays.library import Array, Library
from gpuquant.arrays.numpy_arrays import NUMPY
from gpuquant.forks import fork_waits
from gpuquant.lazy import is_lazy

__all__ = ["NUMPY", "Array", "Library", "gpu_library_for", "locate", "move"]

_Locator: TypeAlias = Callable[[Any, bool], tuple[Library, Array]]
_locators: dict[type, _Locator] = {}


def locate(argument: str, value: Any, codes: bool = False) -> tuple[Library, Array]:
    """The library that works on a value, and the value as that library's array.

    Quantized tensors are accepted only in place of `codes`.
    """
    kind = type(value)
    if kind is np.ndarray and not value.dtype.names:
        return NUMPY, value
    if kind not in _locators:
        _locators[kind] = _choose_locator(kind)
    try:
        return _locators[kind](value, codes)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument} is not a usable array: {error}") from None


def move(array: Array, source: Library, target: Library) -> Array:
    """An array's values in another library, by way of the host."""
    return target.from_numpy(np.array(source.to_numpy(array), order="C"))


def gpu_library_for(source: Library, device: int) -> Library:
    """Where host arrays go on a GPU: torch's to torch if it has CUDA, and all others to CuPy."""
    is_torch = source.name == "torch"
    library = (
        import_module("gpuquant.arrays.torch_arrays").gpu_library(device) if is_torch else None
    )
    return library or driver.load().library(device)


def _package_of(kind: type) -> str:
    """The array package that defines a type or one of its bases, or else "numpy"."""
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return next((name for name in ("cupy", "torch", "jax", "jaxlib") if name in packages), "numpy")


def _choose_locator(kind: type) -> _Locator:
    package = _package_of(kind).removesuffix("lib")
    if package in ("torch", "jax"):
        with fork_waits():
            return import_module(f"gpuquant.arrays.{package}_arrays").locate  # type: ignore[no-any-return]
    return _locate_cupy if package == "cupy" else _locate_array_like


def _locate_cupy(array: Array, codes: bool) -> tuple[Library, Array]:
    return driver.load().library(array.device.id), array


def _locate_array_like(value: Any, codes: bool) -> tuple[Library, Array]:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("its mask would be ignored; pass array.filled(numpy.nan)")
    if is_lazy(value):
        raise TypeError("a Dask array, which is not accepted here; compute it first")
    array = np.asarray(value)
    if getattr(getattr(value, "dtype", None), "is_quantized", False):
        array = array.view(value.dtype.as_numpy_dtype)
    fields = array.dtype.names or ()
    # TensorFlow's quantized dtypes are records of one field.
    if len(fields) == 1 and not codes:
        raise TypeError(f"{fields[0]} codes, which are not values; dequantize them first")
    return NUMPY, array[fields[0]] if len(fields) == 1 else array
