"""Packed 4-bit codes in torch, which has no type that says which codes a byte holds."""

from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from gpuquant.arrays.library import labelled_bytes
from gpuquant.arrays.torch_internals import call_as_plain, may_have_functorch


class PackedCodes(torch.Tensor):  # type: ignore[misc]
    """uint8 that holds two 4-bit codes in each byte."""

    label: str

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Copies, views and moves keep the label, and results of another type lose it."""
        labels = {kind.label for kind in types if issubclass(kind, PackedCodes)}
        if len(labels) > 1 and function.__name__.strip("_") not in ("equal", "eq", "ne"):
            raise TypeError("cannot mix int4 and uint4 codes; expected one type")
        return cls._labelled(call_as_plain(function, args, kwargs or {}))

    @classmethod
    def _labelled(cls, result: Any) -> Any:
        if type(result) is torch.Tensor and result.dtype is torch.uint8:
            return result.as_subclass(cls)
        if type(result) in (tuple, list) and result and isinstance(result[0], torch.Tensor):
            return type(result)(map(cls._labelled, result))  # As from split or unbind.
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


def _with_label(plain: torch.Tensor, label: str) -> torch.Tensor:
    return plain.as_subclass(PACKED_CLASSES[label])


# Between processes, as from a DataLoader's workers, the label travels along.
for _kind in PACKED_CLASSES.values():
    ForkingPickler.register(
        _kind, lambda codes: (_with_label, (codes.as_subclass(torch.Tensor), codes.label))
    )


_FLOAT4 = getattr(torch, "float4_e2m1fn_x2", None)
"""Two FP4 codes in a byte, from torch 2.8 on."""


def as_float4(codes: torch.Tensor) -> torch.Tensor:
    # torch.jit.trace cannot record a view as another type, and not every release's vmap can.
    stays = _FLOAT4 is None or torch.jit.is_tracing() or may_have_functorch()
    return codes if stays else codes.view(_FLOAT4)


def float4_as_bytes(codes: torch.Tensor) -> torch.Tensor:
    return codes.view(torch.uint8) if codes.dtype == _FLOAT4 else codes
