"""JAX arrays. They are immutable, so the work is done on NumPy or CuPy views, through DLPack."""

import copy
import math
from functools import cache, partial

import jax
import numpy as np

from gpuquant import driver
from gpuquant.arrays.library import Array, Library
from gpuquant.arrays.numpy_arrays import NUMPY
from gpuquant.dtypes import DType


@cache
def _library(device: jax.Device) -> Library:
    if device.platform == "cpu":
        library: Library = copy.copy(NUMPY)
        library.export = partial(jax.device_put, device=device)
    else:
        library = copy.copy(driver.load().library(device.local_hardware_id))
        library.export = partial(_export_from_gpu, device.local_hardware_id)
    library.name = "JAX"
    library.typed = _typed  # type: ignore[method-assign]
    return library


def _typed(codes: jax.Array, code: DType, shape: tuple[int, ...]) -> jax.Array:
    """JAX has all these types, and nothing else could label its arrays."""
    values = jax.lax.bitcast_convert_type(codes, code)
    return values.ravel()[: math.prod(shape)].reshape(shape)


def _export_from_gpu(device: int, results: list[Array]) -> list[Array]:
    """Blocks, because neither allocator knows of the other's stream.

    JAX could otherwise reuse an input that our kernel still reads, and CuPy a result that JAX still
    reads. So the results are copied to JAX's own memory, and all is finished before we return.
    """
    gpu = driver.load()
    gpu.library(device).wait()
    with gpu.on(device):
        owned = [jax.numpy.array(jax.dlpack.from_dlpack(result), copy=True) for result in results]
    return list(jax.block_until_ready(owned))


def locate(array: jax.Array, codes: bool) -> tuple[Library, Array]:
    if isinstance(array, jax.core.Tracer):
        raise TypeError("a traced JAX value; call gpuquant outside jit, grad and vmap")
    device, *others = array.devices()
    if others:
        raise TypeError(f"sharded over {len(others) + 1} devices, not on one")
    if device.platform == "cpu":
        # A view like DLPack's, which NumPy's importer would refuse for bfloat16.
        return _library(device), np.asarray(array)
    code = array.dtype
    if code.itemsize > 1 or code.isbuiltin != 2:
        return _library(device), driver.load().from_dlpack(array, device.local_hardware_id)
    # DLPack carries neither FP8 nor 4-bit types to CuPy, so they travel as bytes.
    if "int4" in code.name:
        array = array.astype(np.uint8) & 15
    view = driver.load().from_dlpack(array.view(np.uint8), device.local_hardware_id)
    return _library(device), view.view(code)
