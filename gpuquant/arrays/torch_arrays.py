"""torch tensors, by raw address: torch's own allocator and stream, and no conversion.

CuPy's importers would either ignore torch's stream or cost an event for every call.
"""

import math
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch._ops import _len_torch_dispatch_stack_pre_dispatch
from torch.autograd import forward_ad

from gpuquant.arrays import devices, host_memory
from gpuquant.arrays.library import Library, Signature, labelled_bytes
from gpuquant.core.dtypes import DType, is_from_ml_dtypes, quint8
from gpuquant.core.spec import Order, dense_strides


class PackedCodes(torch.Tensor):  # type: ignore[misc]
    """uint8 that holds two 4-bit codes in each byte. torch has no type that says which."""

    label: str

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
        return result.view(labelled_bytes(cls.label)) if is_bytes else result

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Stored as a plain tensor, since torch.load refuses classes that it does not know."""
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()


class PackedInt4(PackedCodes):
    label = "int4"


class PackedUint4(PackedCodes):
    label = "uint4"


PACKED_CLASSES = {kind.label: kind for kind in (PackedInt4, PackedUint4)}


@cache
def torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


class TorchLibrary(Library):
    name = "torch"
    address = staticmethod(torch.Tensor.data_ptr)
    # Autograd must learn of a write, or it would use a saved tensor that has changed.
    note_write = staticmethod(torch.autograd.graph.increment_version)

    def __init__(self, place: torch.device) -> None:
        self._place = place
        self.device = place.index if place.type == "cuda" else None
        if self.device is not None:
            # What torch.compile and Triton call. The public form builds an object, in microseconds.
            self.stream = partial(torch._C._cuda_getCurrentRawStream, self.device)

    def allocator(
        self, shape: tuple[int, ...], dtype: DType, order: Order
    ) -> Callable[[], torch.Tensor]:
        strides = dense_strides(shape, quint8, order)  # torch counts them in elements.
        kind = torch_dtype(dtype)
        if self.device is not None:
            return partial(torch.empty_strided, shape, strides, dtype=kind, device=self._place)
        # What torch.compile's code calls. It parses no arguments, and so takes half the time.
        empty = partial(torch._C._dynamo.guards._empty_strided_cpu, shape, strides, kind)
        if math.prod(shape) * dtype.itemsize < host_memory.LARGE:
            return empty

        def empty_on_huge_pages() -> torch.Tensor:
            tensor = empty()
            host_memory.prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
            return tensor

        return empty_on_huge_pages

    @cache  # noqa: B019 (there is one library for each device, and it never dies)
    def decode_type(self, type: Any) -> tuple[DType, str | None]:
        if isinstance(type, str):
            return super().decode_type(type)
        name = str(type).removeprefix("torch.")
        return np.dtype(name.removeprefix("q")), name if name.startswith("q") else None

    def labelled(self, codes: torch.Tensor, label: str) -> torch.Tensor:
        if label.startswith("float8"):
            return codes.view(getattr(torch, label))
        return codes.as_subclass(PACKED_CLASSES[label])

    def assign(self, target: torch.Tensor, source: torch.Tensor) -> None:
        target.copy_(self._integers(source) if source.is_quantized else source.detach())

    def to_numpy(self, array: torch.Tensor) -> NDArray[Any]:
        dtype, label = self.decode_type(array.dtype)
        if is_from_ml_dtypes(dtype):  # torch does not hand these to NumPy.
            bits = array.detach().resolve_neg().view(getattr(torch, f"int{8 * dtype.itemsize}"))
            return bits.numpy(force=True).view(dtype)  # type: ignore[no-any-return]
        return (self._integers(array) if label else array).numpy(force=True)  # type: ignore[no-any-return]

    def _integers(self, quantized: torch.Tensor) -> torch.Tensor:
        """A view. int_repr() makes a copy, whose axes may lie in another order."""
        dtype = torch_dtype(self.decode_type(quantized.dtype)[0])
        place = quantized.untyped_storage(), quantized.storage_offset()
        empty = torch.empty(0, dtype=dtype, device=self._place)
        return empty.set_(*place, quantized.shape, quantized.stride())

    def from_numpy(self, array: NDArray[Any]) -> torch.Tensor:
        if is_from_ml_dtypes(array.dtype):
            return self.from_numpy(array.view(f"i{array.itemsize}")).view(torch_dtype(array.dtype))
        # A tensor made in inference mode could not be updated outside it.
        with torch.inference_mode(False):
            tensor = torch.from_numpy(array)
            if self.device is None:
                return tensor
            return tensor.pin_memory().to(self._place, non_blocking=True)

    def current(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.device is None else devices.load().on(self.device)

    def wait(self) -> None:
        if self.device is not None:
            torch.cuda.synchronize(self._place)


_library = cache(TorchLibrary)
HOST = _library(torch.device("cpu"))


def gpu_library(device: int) -> Library | None:
    return _library(torch.device("cuda", device)) if torch.cuda.is_available() else None


class _Thread(threading.local):
    is_in_operator = False
    """Set while one of our own operators runs, which is below all of torch's transforms."""


THREAD = _Thread()


def is_transformed() -> bool:
    """Whether something must see this thread's operations: a tracer, a mode, vmap or forward AD."""
    return (
        bool(
            torch._C._len_torch_dispatch_stack()
            or torch._C._is_tracing()
            or torch._C._are_functorch_transforms_active()
            or forward_ad._current_level >= 0
            or (
                torch._C._is_torch_function_mode_enabled()
                and _len_torch_dispatch_stack_pre_dispatch()
            )
        )
        and not THREAD.is_in_operator
    )


def signature_for(kind: type) -> Callable[[Any], Signature | type]:
    """A class that handles its own operations, such as FakeTensor, has no memory of its own."""
    is_plain = getattr(kind, "__torch_dispatch__", None) is torch.Tensor.__torch_dispatch__
    return signature if is_plain else type


def signature(tensor: torch.Tensor) -> Signature | type:
    """For a tensor that torch is following, or that no kernel can read, its class."""
    is_tracked = tensor.requires_grad
    if (is_tracked and torch.is_grad_enabled()) or is_transformed():
        return type(tensor)
    if tensor.layout is not torch.strided or not (tensor.is_cpu or tensor.is_cuda):
        return type(tensor)
    try:
        shape, is_contiguous, itemsize = tensor.shape, tensor.is_contiguous(), tensor.itemsize
        # FSDP, for one, frees the storage of a tensor that lives on.
        room = tensor.untyped_storage().nbytes() - tensor.storage_offset() * itemsize
    except RuntimeError:  # A nested tensor has no shape, and one that escaped vmap no storage.
        return type(tensor)
    library = HOST if tensor.is_cpu else _library(tensor.device)
    kind = tensor.label if isinstance(tensor, PackedCodes) else tensor.dtype
    is_plain = not tensor.is_neg()
    if is_contiguous:
        strides, needed = None, tensor.nbytes
    else:
        strides = tuple([stride * itemsize for stride in tensor.stride()])
        needed = itemsize + sum([(n - 1) * step for n, step in zip(shape, strides, strict=True)])
    if (needed > room or not tensor.data_ptr()) and tensor.numel():
        return type(tensor)
    if is_contiguous and is_plain and not is_tracked:
        return library, kind, shape, None
    return library, kind, shape, (strides, is_plain, not is_tracked)
