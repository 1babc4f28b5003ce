"""All that a preprocessor's plans depend on, in plain values that a tracer can store."""

from functools import lru_cache
from typing import Any, NamedTuple

from gpuquant.core.pictures import Patches
from gpuquant.images.resize import Resize
from gpuquant.images.video import yuv_matrix


class Settings(NamedTuple):
    dtype: str
    rounding: str
    layout: str
    """The result's layout: "NHWC", "NCHW", or "NHW" for a grey model with no axis of channels."""
    parameters: tuple[tuple[float, ...], ...]
    """The arguments of a scheme in kernels/schemes/normalize.cuh, per channel or once for all."""
    mean_signs: tuple[bool, ...]
    """These only tell plans apart, since a mean of -0 would equal one of 0 in a plan's key."""
    channels: int | None
    """The number of channels in the result, if the parameters, source or model decide it."""
    source: str | None
    source_layout: str
    resize_fields: tuple[Any, ...] | None
    model_size: tuple[int, int] | None = None
    """The height and width that the model expects, with -1 for any length."""
    is_bgr: bool = False
    """Whether the result's channels are in reverse order."""
    yuv: tuple[int, ...] | None = None
    """For video, the matrix of its colours."""
    patch_fields: tuple[Any, ...] | None = None
    rescales: bool = False
    """Whether the scheme is RescaleAndNormalize."""

    @property
    def matrix(self) -> tuple[int, ...] | None:
        # Older pickles have no `yuv`, and always converted NV12 with this matrix.
        return self.yuv or (yuv_matrix("bt601", False, False) if self.source == "NV12" else None)

    @property
    def patches(self) -> Patches | None:
        return Patches(*self.patch_fields) if self.patch_fields else None

    @property
    def resize(self) -> Resize | None:
        return None if self.resize_fields is None else _resize_of(self.resize_fields)


def fields_of(resize: Resize) -> tuple[Any, ...]:
    return tuple(vars(resize).items())


@lru_cache
def _resize_of(fields: tuple[Any, ...]) -> Resize:
    """Rebuilds a Resize as unpickling does, since the fields may come from an older export."""
    resize = Resize.__new__(Resize)
    resize.__setstate__(dict(fields))
    return resize
