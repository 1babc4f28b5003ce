"""Where an image goes in a result of a fixed size."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.options import check_choice, check_count
from gpuquant.images.resizers import RESIZERS, Resizer, pinned

LONGEST_RESULT, LONGEST_SOURCE = 1 << 14, 1 << 16
"""Of a side. Within these, any resized length fits 32 bits."""
_CROP_STARTS: dict[str, Callable[[int], int]] = {
    "even": lambda spare: round(spare / 2) if spare > 0 else -(-spare // 2),
    "toward_zero": lambda spare: int(spare / 2),
    "down": lambda spare: spare // 2,
}
"""Where a centre crop starts, from the pixels to spare. A negative start means padding."""


@dataclass(frozen=True)
class Resize:
    """How a `Preprocessor` brings images to one size, with the bits of another library.

    By default an image is stretched.

    Parameters
    ----------
    size : (int, int)
        The result's height and width.
    like : {"pillow", "pillow11", "pillow12", "pillow13", "torchvision", "opencv", "tensorflow"}
        The library whose arithmetic to follow. "pillow" becomes the name of the installed release,
        or "pillow13" if there is none.
    filter : {"bilinear", "bicubic"}
        Only Pillow and torchvision have "bicubic".
    shortest_edge : int, optional
        Resize so that the shorter side has this length, and then crop at the centre.
    letterbox : int, optional
        Keep the aspect, and pad with this pixel value.
    crop_rounding : {"even", "toward_zero", "down"}, optional
        Where a crop starts that cannot be centred. The default is "even" for torchvision, and
        otherwise "down".

    Raises
    ------
    ValueError
        For a side outside 1 to 16384, or both `shortest_edge` and `letterbox`.

    Examples
    --------
    >>> resize = gq.Resize((2, 2), like="opencv", letterbox=114)
    >>> gq.Preprocessor(1, 0, "uint8", resize=resize)(np.zeros((4, 8), np.uint8))[0, ..., 0]
    array([[  0,   0],
           [114, 114]], dtype=uint8)
    """

    size: tuple[int, int]
    _: KW_ONLY
    like: str
    filter: str = "bilinear"
    shortest_edge: int | None = None
    letterbox: int | None = None
    crop_rounding: str | None = None

    def __post_init__(self) -> None:
        check_choice("like", self.like, ("pillow", *RESIZERS))
        vars(self)["like"] = pinned(self.like)
        check_choice("filter", self.filter, self._resizer.filters)
        if np.shape(self.size) != (2,):
            raise ValueError(f"size is {self.size!r}; expected (height, width)")
        if self.shortest_edge is not None and self.letterbox is not None:
            raise ValueError("shortest_edge and letterbox are both given; expected at most one")
        checked = {
            "size": tuple(check_count("a side of size", n, 1, LONGEST_RESULT) for n in self.size),
        }
        check_choice("crop_rounding", self.crop_rounding or "down", _CROP_STARTS)
        for name, least, most in (("shortest_edge", 1, LONGEST_RESULT), ("letterbox", 0, 255)):
            if (value := getattr(self, name)) is not None:
                checked[name] = check_count(name, value, least, most)  # type: ignore[assignment]
        vars(self).update(checked)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        # Only a Resize that was stored before releases had names says "pillow". It gave 13's bits.
        like = "pillow13" if fields["like"] == "pillow" else fields["like"]
        vars(self).update(fields, like=like)

    @property
    def _resizer(self) -> Resizer:
        return RESIZERS[self.like]

    def to_source(self, points: Any, source_size: tuple[int, int]) -> NDArray[Any]:
        """Map coordinates in the result back to the image that it was made from.

        Parameters
        ----------
        points : array
            Its last axis is a point (x, y), or a box by its corners (x1, y1, x2, y2). The top left
            corner of an image is (0, 0).
        source_size : (int, int)
            That image's height and width.

        Returns
        -------
        array
            float64, in the shape of `points`. Points in the padding lie outside the image.

        Raises
        ------
        ValueError
            For any other last axis, such as a detector's rows with their scores, and for a box
            whose second corner lies above or to the left of its first.

        Examples
        --------
        >>> resize = gq.Resize((640, 640), like="opencv", letterbox=114)
        >>> resize.to_source([0, 140, 320, 500], (1080, 1920)).tolist()
        [0.0, 0.0, 960.0, 1080.0]
        """
        points = _points_or_boxes(points)
        if np.shape(source_size) != (2,):
            raise ValueError(f"source_size is {source_size!r}; expected (height, width)")
        height, width = (
            check_count("a side of source_size", n, 1, LONGEST_SOURCE) for n in source_size
        )
        (rows, top), (columns, left) = self._place(height, width)
        pairs = points.reshape(-1, 2) + np.array([left, top])
        return np.reshape(pairs * (width, height) / (columns, rows), points.shape)

    def _place(self, height: int, width: int) -> list[tuple[int, int]]:
        """For rows and for columns: the resized length, and where in that the result starts."""
        sides = [*zip((height, width), self.size, strict=True)]
        if self.letterbox is not None:
            ratio = min(size / length for length, size in sides)
            resized = [max(round(length * ratio), 1) for length, _ in sides]
            start = _CROP_STARTS["toward_zero"]
        elif self.shortest_edge is not None:
            resized = [self.shortest_edge * length // min(height, width) for length, _ in sides]
            start = _CROP_STARTS[self.crop_rounding or self._resizer.crop_rounding]
        else:
            return [(size, 0) for size in self.size]
        return [(n, start(n - size)) for n, size in zip(resized, self.size, strict=True)]


def _points_or_boxes(given: Any) -> NDArray[Any]:
    points = np.asarray(given, np.float64)
    if points.shape[-1:] not in ((2,), (4,)) and points.shape != (0,):
        raise ValueError(
            f"points has shape {points.shape}; expected a last axis of (x, y) or (x1, y1, x2, y2). "
            "Slice off scores and classes, and reshape a row of several points to (-1, 2)"
        )
    if points.shape[-1] == 4 and (is_inverted := points[..., 2:] < points[..., :2]).any():
        box = points[is_inverted.any(-1)][0].tolist()
        raise ValueError(
            f"points holds {box}; expected a box by its corners, with x1 <= x2 and y1 <= y2. "
            "Convert a width and a height to a corner, or reshape pairs of points to (-1, 2)"
        )
    return points
