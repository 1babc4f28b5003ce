"""JAX arrays. They are immutable, so the work is done on NumPy or CuPy views, through DLPack."""

import copy
from functools import cache, partial

import jax
import numpy as np

from gpuquant import driver
from gpuquant.arrays.library import Array, Library
from gpuquant.arrays.numpy_arrays import NUMPY


@cache
def _library(device: jax.Device) -> Library:
    if device.platform == "cpu":
        library: Library = copy.copy(NUMPY)
        library.export = partial(jax.device_put, device=device)
    else:
        library = copy.copy(driver.load().library(device.local_hardware_id))
        library.export = partial(_export_from_gpu, device.local_hardware_id)
    library.name = "JAX"
    return library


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


def locate(array: jax.Array) -> tuple[Library, Array]:
    if isinstance(array, jax.core.Tracer):
        raise TypeError("a traced JAX value; call gpuquant outside jit, grad and vmap")
    device, *others = array.devices()
    if others:
        raise TypeError(f"sharded over {len(others) + 1} devices, not on one")
    if device.platform == "cpu":
        # A view like DLPack's, which NumPy's importer would refuse for bfloat16.
        return _library(device), np.asarray(array)
    return _library(device), driver.load().from_dlpack(array, device.local_hardware_id)
