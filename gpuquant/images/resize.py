"""Where an image goes in its result."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.options import check_choice, check_count
from gpuquant.core.pictures import SAMPLERS
from gpuquant.images.resizers import RESIZERS, Resizer, pinned
from gpuquant.images.size_rules import SIZE_RULES, TO_MULTIPLES

LONGEST_RESULT, LONGEST_SOURCE = 1 << 14, 1 << 16
"""The longest sides allowed, in pixels. Within these, any resized length fits 32 bits."""
_CROP_STARTS: dict[str, Callable[[int], int]] = {
    "even": lambda spare: round(spare / 2) if spare > 0 else -(-spare // 2),
    "toward_zero": lambda spare: int(spare / 2),
    "down": lambda spare: spare // 2,
    "corner": lambda spare: 0,
}
"""Where a centre crop starts, from the pixels to spare. A negative start means padding."""

Placement = tuple[int, int, int]
"""Along one axis: the resized length, where in that the result starts, and the result's length."""


class Framing(NamedTuple):
    """How an image is sized, cropped and padded. A model's config may set any of these."""

    rule: tuple[Any, ...]
    """A name in SIZE_RULES, and its numbers."""
    multiples: tuple[str, int, int] | None = None
    """A name in TO_MULTIPLES, and the units of the resized height and width."""
    start: str = "corner"
    """A name in _CROP_STARTS. At the corner an image is only padded, and never cropped."""
    padding: tuple[int, ...] | None = (0,)
    """One pixel value, or one for each channel. None stands for 0 after normalising."""
    pads_batch: bool = False
    """Whether all results of a list get the largest height and width among them."""


@dataclass(frozen=True)
class Resize:
    """How a `Preprocessor` brings images to one size, with the bits of another library.

    By default an image is stretched.

    Parameters
    ----------
    size : (int, int) or None
        The result's height and width. With None, each image keeps the size that `shortest_edge`
        gives it, or else its own.
    like : {"pillow", "pillow11", "pillow12", "pillow13", "torchvision", "opencv", "tensorflow"}
        The library whose arithmetic to follow. "pillow" becomes the name of the installed release,
        or "pillow13" if there is none.
    filter : {"bilinear", "bicubic", "lanczos", "nearest", "area"}
        Pillow and torchvision have the first four, and OpenCV "bilinear", "nearest" and "area".
    shortest_edge : int, optional
        Resize so that the shorter side has this length, and then crop at the centre.
    letterbox : int, optional
        Keep the aspect, and pad with this pixel value.
    crop_rounding : {"even", "toward_zero", "down"}, optional
        Where a crop starts that cannot be centred. The default is "even" for torchvision, and
        otherwise "down".
    stride : int, optional
        With `letterbox`, pad only as far as Ultralytics does with `auto`: by less than this.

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

    size: tuple[int, int] | None
    _: KW_ONLY
    like: str
    filter: str = "bilinear"
    shortest_edge: int | None = None
    letterbox: int | None = None
    crop_rounding: str | None = None
    stride: int | None = None
    _given_framing: tuple[Any, ...] | None = field(default=None, repr=False)
    """The fields of a Framing from a model's config, which overrides the options above."""

    def __post_init__(self) -> None:
        check_choice("like", self.like, ("pillow", *RESIZERS))
        vars(self)["like"] = pinned(self.like)
        check_choice("filter", self.filter, SAMPLERS[self._resizer.arithmetic])
        if np.asarray(self.size).shape != (2,) and (
            self.size is not None or self.letterbox is not None
        ):
            raise ValueError(f"size is {self.size!r}; expected (height, width)")
        if self.shortest_edge is not None and self.letterbox is not None:
            raise ValueError("shortest_edge and letterbox are both given; expected at most one")
        if self.stride is not None and self.letterbox is None and not self._given_framing:
            raise ValueError(f"stride is {self.stride!r}; expected a letterbox with it")
        check_choice("crop_rounding", self.crop_rounding or "down", [*_CROP_STARTS][:3])
        checked: dict[str, Any] = {}
        if self.size is not None:
            sides = (check_count("a side of size", n, 1, LONGEST_RESULT) for n in self.size)
            checked["size"] = tuple(sides)
        for name, least in (("shortest_edge", 1), ("stride", 1), ("letterbox", 0)):
            if (value := getattr(self, name)) is not None:
                checked[name] = check_count(name, value, least, LONGEST_RESULT if least else 255)
        vars(self).update(checked)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        # Only a pickle from before `like` named Pillow's release says "pillow", and it gave Pillow
        # 13's bits.
        like = "pillow13" if fields["like"] == "pillow" else fields["like"]
        vars(self).update(fields, like=like)

    @property
    def _resizer(self) -> Resizer:
        return RESIZERS[self.like]

    @property
    def _fixed_size(self) -> tuple[int, int] | None:
        """The size of the result, or None if that depends on the image."""
        return None if self.stride else self.size

    @property
    def _framing(self) -> Framing:
        if self._given_framing:
            return Framing(*self._given_framing)
        if self.size and self.letterbox is not None:
            return Framing(("within, rounded", *self.size), None, "toward_zero", (self.letterbox,))
        start = self.crop_rounding or self._resizer.crop_rounding
        if self.shortest_edge:
            return Framing(("shortest", self.shortest_edge), None, start)
        return Framing(("stretched", *self.size) if self.size else ("unchanged",))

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
        (rows, top, _), (columns, left, _) = placer(self)(height, width)
        pairs = points.reshape(-1, 2) + np.array([left, top])
        return np.reshape(pairs * (width, height) / (columns, rows), points.shape)


@lru_cache
def placer(resize: Resize) -> Callable[[int, int], tuple[Placement, Placement]]:
    """A function from an image's height and width to the placements of its rows and columns."""
    (name, *numbers), multiples, start_name, _, _ = resize._framing
    rule, start, stride = SIZE_RULES[name], _CROP_STARTS[start_name], resize.stride

    def place(height: int, width: int) -> tuple[Placement, Placement]:
        rows, columns = rule(height, width, *numbers)
        if multiples:
            whole, down, across = TO_MULTIPLES[multiples[0]], *multiples[1:]
            rows, columns = whole(rows / down) * down, whole(columns / across) * across
        tall, wide = resize.size or ((0, 0) if stride else (rows, columns))
        if stride:
            tall, wide = rows + (tall - rows) % stride, columns + (wide - columns) % stride
        if not (rows > 0 and columns > 0 and tall <= LONGEST_RESULT and wide <= LONGEST_RESULT):
            expected = f"sides of 1 to {LONGEST_RESULT}"
        elif start_name == "corner" and (rows > tall or columns > wide):
            expected = f"at most the {tall} x {wide} that it is padded to"
        else:
            return (rows, start(rows - tall), tall), (columns, start(columns - wide), wide)
        raise ValueError(
            f"an image of {height} x {width} pixels would become {rows} x {columns}; "
            f"expected {expected}"
        )

    return place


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
