"""torch tensors, by raw address: torch's own allocator and stream, and no conversion.

CuPy's importers would either ignore torch's stream or cost an event for every call.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuquant.arrays import host_memory
from gpuquant.arrays.library import Library
from gpuquant.dtypes import DType, bfloat16, labelled_bytes


@cache
def _numpy_dtype(dtype: torch.dtype) -> DType:
    return np.dtype(str(dtype).removeprefix("torch."))


@cache
def _torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


@cache
def _scalar(dtype: DType, place: torch.device) -> torch.Tensor:
    return torch.empty((), dtype=_torch_dtype(dtype), device=place)


@lru_cache(maxsize=4096)
def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class PackedCodes(torch.Tensor):  # type: ignore[misc]
    """uint8 that holds two 4-bit codes in each byte. torch has no type that says which."""

    label: DType

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Copies, views and moves keep the label, and results of another type lose it."""
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **(kwargs or {}))
        if type(result) is torch.Tensor and result.dtype is torch.uint8:
            return result.as_subclass(cls)
        is_bytes = type(result) is np.ndarray and result.dtype == np.uint8
        return result.view(cls.label) if is_bytes else result

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Stored as a plain tensor, since torch.load refuses classes that it does not know."""
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()


@cache
def _packed_class(code: DType) -> type:
    return type(f"Packed{code.name.title()}", (PackedCodes,), {"label": labelled_bytes(code)})


class TorchLibrary(Library):
    name = "torch"
    address = staticmethod(torch.Tensor.data_ptr)

    def __init__(self, place: torch.device) -> None:
        self._place = place
        self.device = place.index if place.type == "cuda" else None

    def dtype(self, array: torch.Tensor) -> DType:
        return array.label if isinstance(array, PackedCodes) else _numpy_dtype(array.dtype)

    def typed(self, codes: torch.Tensor, code: DType, shape: tuple[int, ...]) -> torch.Tensor:
        if code.name.startswith("float8"):
            return codes.view(_torch_dtype(code))
        return codes.as_subclass(_packed_class(code))

    def empty(self, shape: tuple[int, ...], dtype: DType) -> torch.Tensor:
        if shape:
            return torch.empty(*shape, dtype=_torch_dtype(dtype), device=self._place)
        return torch.empty_like(_scalar(dtype, self._place))  # Twice as fast as parsing arguments.

    def empty_output(self, shape: tuple[int, ...], dtype: DType) -> torch.Tensor:
        tensor = self.empty(shape, dtype)
        if self.device is None and tensor.nbytes >= host_memory.LARGE:
            host_memory.prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
        return tensor

    def dense(self, array: torch.Tensor, dtype: DType) -> torch.Tensor:
        if array.dtype is _torch_dtype(dtype) and array.is_contiguous() and not array.is_neg():
            return array
        return self.empty(array.shape, dtype).copy_(array.detach())

    def to_numpy(self, array: torch.Tensor) -> NDArray[Any]:
        dtype = _numpy_dtype(array.dtype)
        if dtype.isbuiltin == 2:  # One of ml_dtypes', which torch does not hand to NumPy.
            bits = self.reinterpret(array.detach().resolve_neg(), np.dtype(f"i{dtype.itemsize}"))
            return np.asarray(bits.numpy(force=True)).view(dtype)
        return array.numpy(force=True)  # type: ignore[no-any-return]

    def from_numpy(self, array: NDArray[Any]) -> torch.Tensor:
        if array.dtype == bfloat16:
            return self.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        # A tensor made in inference mode could not be updated outside it.
        with torch.inference_mode(False):
            tensor = torch.from_numpy(array)
            if self.device is None:
                return tensor
            return tensor.pin_memory().to(self._place, non_blocking=True)

    def holds(self, array: torch.Tensor, shape: tuple[int, ...], dtype: DType) -> bool:
        is_here = array.dtype is _torch_dtype(dtype) and array.device == self._place
        return is_here and array.shape == shape and self.dense(array, dtype) is array

    def reinterpret(self, array: torch.Tensor, dtype: DType) -> torch.Tensor:
        return array.view(_torch_dtype(dtype))

    def carve(
        self,
        flat: torch.Tensor,
        parts: Sequence[tuple[int, int]],
        shapes: Sequence[tuple[int, ...]],
    ) -> list[torch.Tensor]:
        # One call for each view, where a slice and a reshape are two.
        view = flat.as_strided
        return [
            view(shape, _dense_strides(shape), at)
            for (at, _), shape in zip(parts, shapes, strict=True)
        ]

    def unstack(self, vector: torch.Tensor) -> Sequence[torch.Tensor]:
        return list(vector.unbind())

    def strides(self, array: torch.Tensor) -> tuple[int, ...]:
        return tuple(stride * array.element_size() for stride in array.stride())

    def is_plain(self, array: torch.Tensor) -> bool:
        return not array.is_neg()

    def is_writable(self, array: torch.Tensor) -> bool:
        return not array.requires_grad

    def assign(self, target: torch.Tensor, source: torch.Tensor) -> None:
        if target is source:
            # Autograd must learn of the write, or it would use a saved tensor that has changed.
            torch.autograd.graph.increment_version(target)
        else:
            target[...] = source

    def wait(self) -> None:
        if self.device is not None:
            torch.cuda.synchronize(self._place)

    def stream(self) -> int:
        # What torch.compile and Triton call. The public form builds an object, in microseconds.
        return torch._C._cuda_getCurrentRawStream(self.device)  # type: ignore[no-any-return]


_library = cache(TorchLibrary)


def gpu_library(device: int) -> Library | None:
    return _library(torch.device("cuda", device)) if torch.cuda.is_available() else None


def locate(tensor: torch.Tensor, codes: bool) -> tuple[Library, torch.Tensor]:
    if not (tensor.is_cuda or tensor.is_cpu) or tensor.layout is not torch.strided:
        raise TypeError(f"a {tensor.layout} tensor on {tensor.device}, not a dense CPU or CUDA one")
    if tensor.is_quantized and not codes:
        raise TypeError("a quantized tensor, whose codes are not its values; dequantize it first")
    return _library(tensor.device), tensor.int_repr() if tensor.is_quantized else tensor
