"""What a model's config asks of a Preprocessor, whichever library wrote it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import float32
from gpuquant.core.options import check_number
from gpuquant.core.pictures import Patches
from gpuquant.images.normalization import check_columns
from gpuquant.images.resize import Resize


class Recipe(NamedTuple):
    resize: Resize
    rows: NDArray[np.float64]
    """For each channel of the result, the first five parameters of RescaleAndNormalize."""
    is_bgr: bool = False
    has_background: bool = False
    """Whether transparent pixels go onto white."""
    patches: Patches | None = None
    extras: tuple[str, ...] = ()
    is_for_clips: bool = False


def per_channel(key: str, values: Any, channels: int = 3) -> NDArray[np.float64]:
    listed = values if isinstance(values, list | tuple) else [values]
    if len(listed) not in (1, channels):
        raise ValueError(f"{key} is {values!r}; expected one number, or {channels}")
    return np.resize([check_number(key, value) for value in listed], channels)


def rows_of(factor: float, offset: float, mean: Any, deviations: Sequence[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        mean, first, second = (np.asarray(column, float32) for column in (mean, *deviations))
        check_columns(rescale_factor=np.asarray(factor, float32), mean=mean, std=first)
    check_columns(std=second)
    return np.stack(np.broadcast_arrays(np.float64(factor), offset, mean, first, second), 1)
