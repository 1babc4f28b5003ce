"""What a model's input asks of the images, and whether a preprocessor's options can suit it."""

from collections.abc import Iterable

import ml_dtypes
import numpy as np

from gpuquant.images.settings import Settings
from gpuquant.images.sources import MOST_PACKED_CHANNELS
from gpuquant.litert import Tensor

_PIXEL_VALUES = np.arange(256)


def image_form(tensor: Tensor, layout: str | None, usual: str | None) -> tuple[str, int, int, int]:
    """The input's layout, and the H, W and C of its images.

    `usual` is the layout that the model's format prefers, for a shape that would suit both.
    """
    problem = "images that are quantized per tensor"
    if len(tensor.shape) in (3, 4) and tensor.axis is None:
        first, second, third = tensor.shape[-3:]
        forms = {"NHWC": (first, second, third), "NCHW": (second, third, first)}
        suited = [name for name, form in forms.items() if 0 < form[2] <= MOST_PACKED_CHANNELS]
        is_grey = first == 1 or (first == -1 and third > 0)
        if len(tensor.shape) == 3 and is_grey and "NHWC" not in suited and not layout:
            return "NHW", second, third, 1
        if layout := layout or (usual if len(suited) > 1 else next(iter(suited), None)):
            return layout, *forms[layout]
        problem = "images, and a layout of 'NHWC' or 'NCHW' to say which axis holds their channels"
    raise ValueError(
        f"the model's input {tensor.name!r} has shape {tensor.shape}; expected {problem}"
    )


def refuse_saturation(name: str, codes: Iterable[Tensor], settings: Settings) -> None:
    """Raises if pixels of 0 to 255, with no divisor, would mostly lie beyond any of these codes."""
    _, _, mean, std, *_ = np.array(settings.parameters).T
    values = (_PIXEL_VALUES[:, None] - mean) / std
    for tensor in codes:
        limits = (ml_dtypes.iinfo if "int" in tensor.dtype else ml_dtypes.finfo)(tensor.dtype)
        ends = np.array([limits.min, limits.max], float) - tensor.zero_point
        low, high = np.sort(ends * (tensor.scale or 1))
        if (share := np.mean((values < low) | (values > high))) >= 0.5:
            raise ValueError(
                f"the model's input {name!r} takes values from {low:.4g} to {high:.4g}, so "
                f"{share:.0%} of the pixel values 0 to 255 would saturate. Pass the divisor, mean "
                "and std that it was trained with, such as divisor=255 for 0 to 1, or "
                "divisor=127.5, mean=1 for -1 to 1. For images that are already scaled, "
                "pass divisor=1"
            )
