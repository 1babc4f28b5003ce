"""Frames of YUV 4:2:0: their planes, and the matrices that give their colours."""

from dataclasses import dataclass
from typing import Any

from gpuquant.core.pictures import Plane
from gpuquant.core.spec import Spec, dense_strides

YUV_SOURCES = ("NV12", "I420")
YUV_STANDARDS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}
"""The shares of red and of blue in luma."""
_OPENCV = (16, 16, 1220542, 0, 1673527, -409993, -852492, 2116026, 0)
"""OpenCV's matrix for limited-range BT.601. Its factors have 3 decimals, and it clamps at black."""


@dataclass(frozen=True, eq=False)
class Planes:
    """A frame of video whose planes lie apart, each with its own pitch. They are read in place.

    Parameters
    ----------
    y : array
        The luma, in uint8, of shape (H, W). With a further axis in front of all planes, they are a
        batch of frames.
    u : array
        For "I420", of shape (H / 2, W / 2), rounded up. For "NV12" it holds U and V in turns, and
        has the shape (H / 2, W / 2, 2) or (H / 2, W).
    v : array, optional
        For "I420".

    Examples
    --------
    >>> frame = gq.Planes(np.full((2, 2), 63, np.uint8), np.uint8([[102, 240]]))
    >>> gq.Preprocessor(1, 0, "uint8", source="NV12", yuv="bt709")(frame)[0, 0]
    array([255,   1,   0], dtype=uint8)
    """

    y: Any
    u: Any
    v: Any = None

    @property
    def _arrays(self) -> list[Any]:
        return [self.y, self.u] if self.v is None else [self.y, self.u, self.v]


def yuv_matrix(standard: str, is_full_range: bool, is_bgr: bool) -> tuple[int, ...]:
    """The arguments of YuvColours in kernels/pictures.cuh."""
    red, blue = YUV_STANDARDS[standard]
    black, luma, chroma = (0, 1, 1) if is_full_range else (16, 255 / 219, 255 / 224)
    from_v, from_u, green = 2 * (1 - red) * chroma, 2 * (1 - blue) * chroma, 1 - red - blue
    factors = luma, 0, from_v, -from_u * blue / green, -from_v * red / green, from_u, 0
    matrix = (black, 0, *(round(factor * 2**20) for factor in factors))
    if standard == "bt601" and not is_full_range:
        matrix = _OPENCV
    return (*matrix[:3], *matrix[7:], *matrix[5:7], *matrix[3:5]) if is_bgr else matrix


def chroma_below(name: str, source: str, *axes: tuple[int, int]) -> tuple[Plane, Plane]:
    """Locates U and V in the array of a whole frame. Each axis is luma's (length, stride)."""
    (height, pitch), (width, step) = axes
    start = height * pitch
    if source == "NV12":
        return (start, pitch, 2 * step), (start + step, pitch, 2 * step)
    if pitch != width * step:
        raise ValueError(
            f"{name} has gaps between its rows, so the pitch of its chroma is unknown; "
            "pass gq.Planes(y, u, v)"
        )
    return (start, pitch // 2, step), (start + start // 4, pitch // 2, step)


def chroma_apart(source: str, luma: Spec, chroma: list[Spec]) -> tuple[Plane, Plane]:
    """Locates U and V in arrays of their own. Each offset counts from the start of its array."""
    rows, columns = (-(-length // 2) for length in luma.shape[-2:])
    shapes = [[(rows, columns, 2)], [(rows, 2 * columns)]]
    shapes = shapes if source == "NV12" else [[(rows, columns)] * 2]
    if len(luma.shape) != 2 or [plane.shape for plane in chroma] not in shapes:
        found = [plane.shape for plane in (luma, *chroma)]
        raise ValueError(
            f"{luma.name} has planes of shapes {found}; for {source}, expected luma of (H, W) and "
            f"then {' or '.join(map(str, shapes))}"
        )
    if any((p.library, p.dtype) != (luma.library, luma.dtype) for p in chroma):
        raise TypeError(f"{luma.name} has planes that differ in their library, device or type")
    strides = [plane.strides or dense_strides(plane.shape, plane.dtype, None) for plane in chroma]
    if source == "I420":
        return (0, strides[0][0], strides[0][1]), (0, strides[1][0], strides[1][1])
    pitch, *_, between = strides[0]
    step = strides[0][1] if len(strides[0]) == 3 else 2 * between
    return (0, pitch, step), (between, pitch, step)
