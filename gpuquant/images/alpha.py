"""Blends arrays that have alpha onto white, as transformers does before it resizes them."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant import frameworks
from gpuquant.core.dtypes import float32, quint8
from gpuquant.core.spec import Array
from gpuquant.images.resizers import PILLOWS

WITHOUT_ALPHA = {"RGBA": "RGB", "BGRA": "BGR"}
"""What each source that has alpha becomes."""


def has_alpha(images: Any, source_layout: str) -> bool:
    shape = getattr(images, "shape", ())
    return len(shape) > 2 and shape[_channel_axis(source_layout)] == 4


def onto_white(name: str, images: Any, source_layout: str, like: str) -> Array:
    """The blended colours, as a NumPy or torch array. `like` is as in `from_config`."""
    cause = (
        "this processor blends alpha onto white, which needs values in host memory. "
        "Blend the images first, or pass only their colours if they are opaque"
    )
    try:
        spec, array = frameworks.locate(name, images)
    except TypeError as error:
        raise TypeError(f"{error}: {cause}") from None
    if spec.library.device is not None:
        raise ValueError(f"{name} is in {spec.library}, but {cause}")
    if spec.dtype != quint8 or spec.label:
        raise TypeError(f"{name} has dtype {spec.label or spec.dtype}; expected uint8 for a source")
    colours, alpha = np.split(spec.library.to_numpy(array), [3], _channel_axis(source_layout))
    return spec.library.from_numpy(np.ascontiguousarray(_table(like in PILLOWS)[alpha, colours]))


def _channel_axis(layout: str) -> int:
    return layout.index("C") - len(layout)


@cache
def _table(is_rounded: bool) -> NDArray[Any]:
    """Blended values by [alpha, colour]. transformers rounds with PIL, and otherwise truncates."""
    levels = np.arange(256, dtype=float32) * np.float32(1 / 255)
    alpha = levels[:, None]
    share = levels * alpha + (1 - alpha)
    # No exact result is within 1/510 of a tie, so float32 rounds as Pillow's integers do.
    blended: NDArray[Any] = np.rint(share * 255) if is_rounded else share * np.float32(255.999)
    return blended.astype(quint8)
