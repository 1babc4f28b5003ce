"""The arrays that kernels can address: NumPy's, CuPy's and torch's. None is imported unless in use.

Any other kind of value reaches these through frameworks/.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from gpuquant.arrays import aligned_arrays, cupy_arrays, numpy_arrays
from gpuquant.arrays.gpu_library import GpuLibrary
from gpuquant.arrays.library import ORDINARY, Library, Signature
from gpuquant.arrays.numpy_arrays import NUMPY
from gpuquant.arrays.tensor_list import ArrayList, TensorList
from gpuquant.core.forks import fork_waits
from gpuquant.core.geometry import Pieces
from gpuquant.core.pictures import Ragged
from gpuquant.core.spec import Spec

__all__ = [
    "NUMPY",
    "SIGNATURE_OF",
    "Library",
    "Targets",
    "TensorList",
    "gpu_library_for",
    "is_native",
    "package_of",
    "signature",
    "signatures",
    "to_spec",
]

_SCALARS = {float, int, bool, type(None), *np.sctypeDict.values()}
_PACKAGES = ("keras", "cupy", "torch", "jax", "jaxlib", "tensorflow", "dask")


class _Signatures(dict[type, Callable[[Any], Any]]):
    """For each class, the function that gives a value's Signature.

    For a scalar, and for any value that is not one of our arrays, that is simply its class.
    """

    def __missing__(self, kind: type) -> Callable[[Any], Any]:
        package = package_of(kind)
        if issubclass(kind, ArrayList):
            self[kind] = kind.signature
        elif package == "torch":
            with fork_waits():
                self[kind] = import_module("gpuquant.arrays.torch_arrays").signature_for(kind)
        else:
            self[kind] = cupy_arrays.signature if package == "cupy" else type
        return self[kind]


class Targets(tuple[Any, ...]):
    """As `out`, an array for every result. Nothing checks them: they come from the call's plan."""

    def signature(self) -> Signature:
        library, _, _, layout = signature(self[0])
        return library, Targets, (), layout


SIGNATURE_OF = _Signatures(
    {
        np.ndarray: numpy_arrays.signature,
        aligned_arrays.Aligned: aligned_arrays.signature,
        Targets: Targets.signature,
    }
)


def signature(value: Any) -> Any:
    return SIGNATURE_OF[type(value)](value)


def signatures(values: Sequence[Any]) -> list[Any]:
    return [SIGNATURE_OF[type(value)](value) for value in values]


def is_native(signature: Any) -> bool:
    """Whether to_spec can describe the value."""
    return type(signature) is tuple or signature in _SCALARS


def to_spec(signature: Any, name: str, position: int = 0, on_gpu: bool = False) -> Spec:
    """`on_gpu` says that the call's first operand is on a GPU, so that the call must not block."""
    if type(signature) is not tuple:
        return Spec(name, position, NUMPY, np.dtype(signature), (), scalar_type=signature)
    library, kind, shape, layout = signature
    dtype, label = library.decode_type(kind)
    is_readable = library.device is None or not on_gpu
    if isinstance(shape, Pieces | Ragged):
        return Spec(name, position, library, dtype, (), is_readable=is_readable, pieces=shape)
    memory: Any = (*(layout or ORDINARY), is_readable)
    return Spec(name, position, library, dtype, tuple(shape), label, *memory)


def package_of(kind: type) -> str | None:
    """The array package that defines a class or one of its bases, if it is one that we know."""
    return _package_of(kind)


@lru_cache
def _package_of(kind: type) -> str | None:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return next((name.removesuffix("lib") for name in _PACKAGES if name in packages), None)


def gpu_library_for(source: Library, device: int) -> GpuLibrary:
    """Where host arrays go on a GPU: torch's to torch if it has CUDA, and all others to CuPy."""
    is_torch = source.name == "torch"
    library = is_torch and import_module("gpuquant.arrays.torch_arrays").gpu_library(device)
    return library or cupy_arrays.library(device)
