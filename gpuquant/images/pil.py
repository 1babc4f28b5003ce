"""The pixels of PIL images, whose own bytes may be indices of a palette, CMYK and so on."""

import ctypes
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays.dlpack import capsule_pointer
from gpuquant.images.settings import Settings


def is_pil(image: Any) -> bool:
    return hasattr(image, "getbands")


def pixels_of(image: Any, settings: Settings, background: str | None) -> NDArray[Any]:
    """`background` shows through transparent pixels. Without one, alpha is dropped."""
    from PIL import Image

    if settings.source not in (None, "RGB", "GRAY") or settings.source_layout != "NHWC":
        raise ValueError("a PIL image knows its own form; expected no source or source_layout")
    if background and ("A" in image.getbands() or image.info.get("transparency") is not None):
        behind = Image.new("RGBA", image.size, background)
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    keeps_alpha = not (settings.source or settings.resize_fields)
    keeps_alpha &= settings.channels in (None, len(image.getbands()))
    if image.mode.startswith(("I", "F")) or (keeps_alpha and image.mode in ("LA", "RGBA")):
        return np.asarray(image)  # Converting would clip its values, or drop a channel.
    if image.mode in ("1", "L") or settings.channels == 1 or settings.source == "GRAY":
        return np.asarray(image.convert("L"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.load()
    # Pillow exports only memory that it owns and that has no gaps. It stores an image of over 16
    # MiB in pieces, and the export then raises ValueError.
    if not image.readonly and Image.core.get_alignment() == 1 and all(image.size):
        with suppress(AttributeError, ValueError):
            return np.asarray(_Lent(image))
    return np.asarray(image)


class _ArrowArray(ctypes.Structure):
    """The leading fields of ArrowArray, from Arrow's C data interface."""


_ArrowArray._fields_ = [
    *[(name, ctypes.c_int64) for name in ("length", "nulls", "offset", "n_buffers", "n_children")],
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(_ArrowArray))),
]


class _Lent:
    """A view of Pillow's RGB memory, four bytes to a pixel. A copy costs more than a resize."""

    def __init__(self, image: Any) -> None:
        _, self._capsule = image.__arrow_c_array__()
        pixels = _ArrowArray.from_address(capsule_pointer(self._capsule, b"arrow_array"))
        self.__array_interface__ = {
            "version": 3,
            "shape": (image.height, image.width, 3),
            "strides": (4 * image.width, 4, 1),
            "typestr": "|u1",
            "data": (pixels.children[0].contents.buffers[1], True),
        }
