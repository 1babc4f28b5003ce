"""What a model takes beside its pixels: masks, grids and sizes, all of int64."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuquant.arrays import Library
from gpuquant.core.pictures import Patches, Picture
from gpuquant.core.spec import Array

EXTRAS: dict[str, Callable[[Picture, Any], Any]] = {
    "original_sizes": lambda p, _: (p.rows.length, p.columns.length),
    "reshaped_input_sizes": lambda p, _: (p.rows.resized, p.columns.resized),
    "image_sizes": lambda p, _: (p.rows.resized, p.columns.resized),
    "image_grid_thw": lambda p, patches: (
        1,
        *(a.size // patches.side for a in (p.rows, p.columns)),
    ),
    "image_merge_sizes": lambda _, patches: patches.merge,
    "num_crops": lambda *_: 0,
    "num_patches": lambda *_: 1,
    "grids": lambda *_: (1, 1),
}
"""Each gives one image's entry of a model input, from its Picture and the Patches."""


def extra(
    name: str, pictures: Sequence[Picture], patches: Patches | None, library: Library
) -> Array:
    return library.from_numpy(np.array([EXTRAS[name](p, patches) for p in pictures], np.int64))


def pixel_mask(pictures: Sequence[Picture], is_cropped: bool, library: Library) -> Array:
    """1 for an image and 0 for its padding. A crop's own padding counts as the image."""
    axes = [p.rows for p in pictures], [p.columns for p in pictures]
    height, width = (max((axis.size for axis in along), default=0) for along in axes)
    heights, widths = (
        np.array([a.size if is_cropped else a.resized for a in along], np.int64)[:, None, None]
        for along in axes
    )
    columns = (np.arange(width) < widths).astype(np.int64)
    if library.device is not None:
        rows = (np.arange(height)[:, None] < heights).astype(np.int64)
        with library.current():  # The mask is large, so only its two factors are uploaded.
            return library.from_numpy(rows) * library.from_numpy(columns)
    mask = library.empty((len(pictures), height, width), columns.dtype)
    for one, row, end in zip(library.to_numpy(mask), columns, heights.flat, strict=True):
        one[:end], one[end:] = row, 0
    return mask
