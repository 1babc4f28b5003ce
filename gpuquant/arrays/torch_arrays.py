"""torch tensors, by raw address: torch's own allocator and stream, and no conversion.

CuPy's importers would either ignore torch's stream or cost an event for every call.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuquant.arrays import devices, host_memory, torch_internals
from gpuquant.arrays.gpu_library import GpuLibrary
from gpuquant.arrays.library import ORDINARY, Library, Signature
from gpuquant.arrays.torch_codes import PACKED_CLASSES, PackedCodes
from gpuquant.arrays.torch_internals import is_transformed
from gpuquant.core.dtypes import DType, is_from_ml_dtypes, quint8
from gpuquant.core.errors import BackendError
from gpuquant.core.spec import Order, dense_strides

_KNOWN_KINDS, _KINDS_OF_A_SHAPE = 4096, 6


@cache
def torch_dtype(dtype: DType | str) -> torch.dtype:
    name = np.dtype(dtype).name
    # torch 2.6 has no type for the scales of the MX formats, which are then plain bytes.
    return getattr(torch, name, torch.uint8) if name == "float8_e8m0fnu" else getattr(torch, name)


@lru_cache(_KNOWN_KINDS)
def _strides_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    return dense_strides(shape, quint8, None)


class TorchLibrary(Library):
    name = "torch"
    address = staticmethod(torch.Tensor.data_ptr)
    # Autograd must learn of a write, or it would use a saved tensor that has changed.
    note_write = staticmethod(torch.autograd.graph.increment_version)
    has_float8 = True

    def __init__(self, place: torch.device) -> None:
        self._place = place

    def allocator(
        self, shape: tuple[int, ...], dtype: DType, order: Order
    ) -> Callable[[], torch.Tensor]:
        strides = dense_strides(shape, quint8, order)  # torch counts them in elements.
        empty = torch_internals.allocator(self._place, shape, strides, torch_dtype(dtype))
        is_large = self.device is None and math.prod(shape) * dtype.itemsize >= host_memory.LARGE
        return partial(_on_huge_pages, empty) if is_large else empty

    @cache  # noqa: B019 (there is one library for each device, and it never dies)
    def decode_type(self, type: Any) -> tuple[DType, str | None]:
        if isinstance(type, str):
            return super().decode_type(type)
        name = str(type).removeprefix("torch.")
        return np.dtype(name.removeprefix("q")), name if name.startswith("q") else None

    def labelled(self, codes: torch.Tensor, label: str) -> torch.Tensor:
        if label.startswith("float8"):
            return codes.view(torch_dtype(label))
        return codes.as_subclass(PACKED_CLASSES[label])

    def views(
        self, flat: torch.Tensor, starts: Iterable[int], shapes: Iterable[tuple[int, ...]]
    ) -> list[torch.Tensor]:
        shapes, view = [*shapes], partial(torch_internals.part_of, flat)
        return [*map(view, shapes, map(_strides_of, shapes), starts)]

    def assign(self, target: torch.Tensor, source: torch.Tensor) -> None:
        target.copy_(self._integers(source) if source.is_quantized else source.detach())

    def to_numpy(self, array: torch.Tensor) -> NDArray[Any]:
        dtype, label = self.decode_type(array.dtype)
        if is_from_ml_dtypes(dtype):  # torch does not hand these to NumPy.
            bits = array.detach().resolve_neg().view(getattr(torch, f"int{8 * dtype.itemsize}"))
            return bits.numpy(force=True).view(dtype)  # type: ignore[no-any-return]
        return (self._integers(array) if label else array).numpy(force=True)  # type: ignore[no-any-return]

    def _integers(self, quantized: torch.Tensor) -> torch.Tensor:
        """A view of the integer codes. int_repr() would copy them, and may reorder the axes."""
        dtype = torch_dtype(self.decode_type(quantized.dtype)[0])
        place = quantized.untyped_storage(), quantized.storage_offset()
        empty = torch.empty(0, dtype=dtype, device=self._place)
        return empty.set_(*place, quantized.shape, quantized.stride())

    def from_numpy(self, array: NDArray[Any]) -> torch.Tensor:
        if is_from_ml_dtypes(array.dtype):
            return self.from_numpy(array.view(f"i{array.itemsize}")).view(torch_dtype(array.dtype))
        # A tensor made in inference mode could not be updated outside it.
        with torch.inference_mode(False):
            return torch.from_numpy(array)


def _on_huge_pages(empty: Callable[[], torch.Tensor]) -> torch.Tensor:
    tensor = empty()
    host_memory.prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor


class TorchGpuLibrary(GpuLibrary, TorchLibrary):
    manages_graphs = True

    def __init__(self, device: int) -> None:
        if torch.version.hip:
            raise BackendError(devices.NO_ROCM)
        super().__init__(torch.device("cuda", device))
        self.device, self.stream = device, torch_internals.stream_getter(device)

    @cached_property
    def gpus(self) -> devices.Devices:  # type: ignore[override]
        return devices.load()

    def from_numpy(self, array: NDArray[Any]) -> torch.Tensor:
        with torch.inference_mode(False):
            return super().from_numpy(array)

    def _upload_through_pinned(self, array: NDArray[Any]) -> torch.Tensor:
        return HOST.from_numpy(array).pin_memory().to(self._place, non_blocking=True)

    def wait(self) -> None:
        torch.cuda.synchronize(self._place)


HOST = TorchLibrary(torch.device("cpu"))
_on_gpu = cache(TorchGpuLibrary)


def gpu_library(device: int) -> GpuLibrary | None:
    return _on_gpu(device) if torch.cuda.is_available() else None


class Borrowed(torch.Tensor):  # type: ignore[misc]
    """A tensor that is read as it is, where `is_transformed` cannot tell whether that is safe."""

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return torch_internals.call_as_plain(function, args, kwargs or {})


def signature_for(kind: type) -> Callable[[Any], Signature | type]:
    """A class that handles its own operations, such as FakeTensor, has no memory of its own."""
    is_plain = getattr(kind, "__torch_dispatch__", None) is torch.Tensor.__torch_dispatch__
    return signature if is_plain else type


class _Kind(NamedTuple):
    """What tensors that differ only in their addresses have in common."""

    fits: Callable[[torch.Tensor], bool] | None
    is_tracked: bool
    itemsize: int
    extent: int
    """The bytes from the start of the first element to the end of the last."""
    alignment: int
    """A mask of the address bits that limit the width of a kernel's accesses."""
    signature: Signature


_known: dict[tuple[torch.Size, torch.dtype], tuple[_Kind, ...]] = {}
"""The last few kinds of each shape and type. A guard costs a third of reading a tensor anew."""


def signature(tensor: torch.Tensor) -> Signature | type:
    """The tensor's Signature, or its class if torch must see the call or no kernel can read it."""
    try:
        if is_transformed() and type(tensor) is not Borrowed:
            return type(tensor)
        for kind in _known.get(key := (tensor.shape, tensor.dtype), ()):
            if kind.fits(tensor):  # type: ignore[misc]
                break
        else:
            if tensor.layout is not torch.strided or not (tensor.is_cpu or tensor.is_cuda):
                return type(tensor)
            kind = _read_kind(tensor, key)
        _, is_tracked, itemsize, extent, alignment, usual = kind
        # FSDP, for one, frees the storage of a tensor that lives on.
        room = tensor.untyped_storage().nbytes() - tensor.storage_offset() * itemsize
        address = tensor.data_ptr()
    except RuntimeError:  # A nested tensor has no shape, and one that escaped vmap no storage.
        return type(tensor)
    if (is_tracked and torch.is_grad_enabled()) or (extent and (extent > room or not address)):
        return type(tensor)
    if not address & alignment:
        return usual
    return *usual[:3], (*(usual[3] or ORDINARY)[:3], address & alignment)


def _read_kind(tensor: torch.Tensor, key: tuple[torch.Size, torch.dtype]) -> _Kind:
    (shape, dtype), itemsize = key, tensor.itemsize
    strides, extent = None, tensor.nbytes
    if not tensor.is_contiguous():
        strides = tuple([stride * itemsize for stride in tensor.stride()])
        extent = itemsize + sum([(n - 1) * step for n, step in zip(shape, strides, strict=True)])
    is_tracked, library = (
        tensor.requires_grad,
        HOST if tensor.is_cpu else _on_gpu(tensor.get_device()),
    )
    layout = (strides, not tensor.is_neg(), True, 0)
    label = tensor.label if isinstance(tensor, PackedCodes) else None
    usual = library, label or dtype, shape, None if layout == ORDINARY else layout
    # Making a guard costs more than reading the tensor, so only a shape that returns gets one.
    fits = torch_internals.guard_for(tensor) if key in _known else None
    kind = _Kind(fits, is_tracked, itemsize, extent, 0 if library is HOST else 15, usual)
    if len(_known) >= _KNOWN_KINDS:
        _known.clear()
    _known[key] = (kind, *_known.get(key, ())[: _KINDS_OF_A_SHAPE - 1]) if fits else ()
    return kind
