"""JAX arrays. They are immutable, so the work is done on NumPy or CuPy views."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from gpuquant import arrays
from gpuquant.arrays import dlpack
from gpuquant.core.spec import Array
from gpuquant.frameworks import run_borrowed as run

__all__ = ["as_out", "borrow", "give_back", "run"]


def borrow(array: jax.Array) -> Array:
    if isinstance(array, jax.core.Tracer):
        raise TypeError("a traced JAX value; call gpuquant outside jit, grad and vmap")
    device, *others = array.devices()
    if others:
        raise TypeError(f"sharded over {len(others) + 1} devices, not on one")
    if device.platform == "cpu":
        return np.asarray(array)
    if "int4" in array.dtype.name:  # DLPack cannot carry these, so they go one to a byte.
        return dlpack.view(array.astype(np.uint8) & 15).view(array.dtype)
    return dlpack.view(array)


def as_out(array: jax.Array) -> Array:
    raise TypeError("out is given, but JAX arrays cannot be written to")


def give_back(original: jax.Array, borrowed: Array, results: Sequence[Array]) -> Sequence[Array]:
    """On a GPU this blocks, because neither allocator knows of the other's stream."""
    (device,), library = original.devices(), arrays.signature(borrowed)[0]
    library.wait()

    def owned(result: Array) -> jax.Array:
        label = library.decode_type(arrays.signature(result)[1])[1]
        if library.device is None:
            array = jax.device_put(result.view(np.uint8) if label else result, device)
        else:
            with library.current():
                array = jax.numpy.array(jax.dlpack.from_dlpack(result), copy=True)
        if label:  # JAX has all these types itself.
            codes = jax.lax.bitcast_convert_type(array, np.dtype(label)).ravel()
            array = codes[: math.prod(original.shape)].reshape(original.shape)
        return array if library.device is None else array.block_until_ready()

    return [*map(owned, results)]
