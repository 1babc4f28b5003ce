"""Reads the shape and the strides of images as decoders give them."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpuquant import arrays, frameworks
from gpuquant.arrays import NUMPY, Library
from gpuquant.arrays.tensor_list import ArrayList
from gpuquant.backends.job import pack_words
from gpuquant.core.dtypes import quint8
from gpuquant.core.geometry import Picture, Ragged
from gpuquant.core.spec import Array, Spec, dense_strides
from gpuquant.images.pil import is_pil, pixels_of
from gpuquant.images.resize import LONGEST_SOURCE
from gpuquant.images.settings import Settings

SOURCES = {"RGB": 3, "BGR": 3, "RGBA": 4, "BGRA": 4, "GRAY": 1, "NV12": 1}
"""With the number of channels that each stores."""
MOST_PACKED_CHANNELS = 4
"""The image kernels take so many."""
_KNOWN_IMAGES = 4096


class Form(NamedTuple):
    """The lengths and strides of images, in the order N, H, W, C, with the result's channels."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    """Of the first channel of the first pixel."""
    rank: int
    """Of one image."""


def form_of(images: Spec, settings: Settings) -> Form:
    source, rank = settings.source, len(images.shape)
    is_flat = rank == 2 or source == "NV12" or _is_grey_stack(images, settings)
    own_rank = 2 if is_flat else 3
    axes = [
        *zip(
            images.shape,
            images.strides or dense_strides(images.shape, images.dtype, None),
            strict=True,
        )
    ]
    if rank not in (own_rank, own_rank + 1):
        raise _wrong_shape(images, settings)
    axes = [(1, 0)] * (rank == own_rank) + axes + [(1, 0)] * is_flat
    if settings.source_layout == "NCHW" and not is_flat:
        axes.append(axes.pop(1))
    (count, height, width, stored), strides = zip(*axes, strict=True)

    is_grey = is_flat or source == "GRAY"
    if (
        stored != (1 if is_grey else SOURCES.get(str(source), settings.channels or stored))
        or not stored
    ):
        raise _wrong_shape(images, settings)
    if source == "NV12":
        if height % 3 or width % 2:
            raise _wrong_shape(images, settings)
        height = height // 3 * 2
    shape = (count, height, width, settings.channels or stored)
    if is_grey:
        return Form(shape, (*strides[:3], 0), 0, own_rank)
    if source in ("BGR", "BGRA"):
        return Form(shape, (*strides[:3], -strides[3]), 2 * strides[3], own_rank)
    return Form(shape, strides, 0, own_rank)


def _is_grey_stack(images: Spec, settings: Settings) -> bool:
    """Whether they are (N, H, W), for a model of that layout. A short last axis holds channels."""
    may_be = (settings.layout, settings.source_layout, len(images.shape)) == ("NHW", "NHWC", 3)
    return may_be and images.shape[2] > MOST_PACKED_CHANNELS


def picture_of(images: Spec, form: Form, settings: Settings) -> Picture:
    _, height, width, channels = form.shape
    if images.dtype != quint8 or images.label:
        raise TypeError(
            f"{images.name} has dtype {images.label or images.dtype}; "
            "expected uint8 for a resize, a source, or grey that is repeated"
        )
    if not (0 < height <= LONGEST_SOURCE and 0 < width <= LONGEST_SOURCE):
        raise ValueError(
            f"{images.name} is {height} x {width} pixels; expected sides of 1 to {LONGEST_SOURCE}"
        )
    resize = settings.resize
    unusual = resize._resizer.unusual_channels if resize else ()
    if channels > MOST_PACKED_CHANNELS or (isinstance(channels, Integral) and channels in unusual):
        hint = (
            "source='RGBA' to drop alpha"
            if channels == 4
            else "source_layout='NCHW' if they come first, or add an axis to a stack of grey images"
        )
        raise ValueError(f"{images.name} has {channels} channels; expected 1 or 3. Pass {hint}")
    rows, columns = resize._place(height, width) if resize else ((height, 0), (width, 0))
    sides = height, width, rows[0], columns[0]
    is_vertical_first = resize is not None and resize._resizer.is_vertical_first(*sides)
    _, row_stride, pixel_stride, channel_stride = form.strides
    axes = (row_stride, height, *rows), (pixel_stride, width, *columns)
    return Picture(form.offset, *axes, channel_stride, is_vertical_first)


def _wrong_shape(images: Spec, settings: Settings) -> ValueError:
    one = "C, H, W" if settings.source_layout == "NCHW" else "H, W, C"
    channels = SOURCES.get(str(settings.source), settings.channels) or "1 or more"
    expected = f"({one}) or (N, {one}), with C = {channels}, or (H, W)"
    if settings.source == "NV12":
        expected = "(H * 3 / 2, W) or (N, H * 3 / 2, W), with even H and W"
    return ValueError(f"{images.name} has shape {images.shape}; expected {expected}")


class Borrowed(NamedTuple):
    """Images as NumPy, CuPy or torch arrays."""

    arrays: Sequence[Array]
    signatures: Sequence[Any]


class _Listed(NamedTuple):
    picture: Picture
    words: bytes
    """Its Picture in kernels/pictures.cuh, with an address that counts from its array's."""
    lengths: int
    result: tuple[Library, int, int, int]
    """What all images of a list must agree on: their library, and the result's H, W and C."""


class ImageList(ArrayList):
    """Images of any sizes and strides, as one operand. Little here is done for each."""

    def __init__(self, images: Borrowed, settings: Settings) -> None:
        self.arrays, self._settings = images.arrays, settings
        known = _known_images(settings)
        self._listed = [
            known.get(signature) or self._add(known, signature, n)
            for n, signature in enumerate(images.signatures)
        ]
        self._lengths = [listed.lengths for listed in self._listed]
        results = [*dict.fromkeys([listed.result for listed in self._listed])]
        if len(results) > 1:
            stray = [listed.result for listed in self._listed].index(results[1])
            first, other = (f"{tuple(shape)} in {library}" for library, *shape in results[:2])
            hint = "; source='RGB' repeats grey images" * (results[0][3] != results[1][3])
            raise ValueError(
                f"images[{stray}] would give {other}, but images[0] gives {first}{hint}"
            )
        size = settings.resize.size if settings.resize else (0, 0)
        self.library, *self._shape = (
            results[0] if results else (NUMPY, *size, settings.channels or 3)
        )

    def _add(self, known: dict[Any, _Listed], signature: Any, index: int) -> _Listed:
        spec, settings = arrays.to_spec(signature, f"images[{index}]"), self._settings
        form = form_of(spec, settings)
        if len(spec.shape) > form.rank:
            raise ValueError(f"{spec.name} has shape {spec.shape}; expected one image, not a batch")
        picture, (_, height, width, channels) = picture_of(spec, form, settings), form.shape
        size = settings.resize.size if settings.resize else (height, width)
        if len(known) >= _KNOWN_IMAGES:
            known.clear()
        words = pack_words(*picture.words)
        known[signature] = listed = _Listed(
            picture, words, height + width, (spec.library, *size, channels)
        )
        return listed

    @property
    def pictures(self) -> list[Picture]:
        return [listed.picture for listed in self._listed]

    def signature(self) -> tuple[Library, Any, Ragged, None]:
        # Rounded up to a power of two, so that most lists share a plan.
        lengths = 1 << sum(self._lengths).bit_length()
        return self.library, quint8, Ragged((len(self.arrays), *self._shape), lengths), None

    def to(self, library: Library) -> Self:
        return type(self)(
            borrow_each(self._copies_in(library), self._settings, None), self._settings
        )

    def table(self) -> NDArray[Any]:
        count, words = len(self.arrays), bytearray().join([listed.words for listed in self._listed])
        table = np.frombuffer(words, np.int64).reshape(count, -1)
        table[:, 0] += np.fromiter(map(self.library.address, self.arrays), np.int64, count)
        table[:, 1] = np.fromiter(accumulate(self._lengths, initial=0), np.int64, count)
        return table


@lru_cache(maxsize=16)
def _known_images(settings: Settings) -> dict[Any, _Listed]:
    """By signature. Reading one takes ten times as long as looking it up."""
    return {}


def as_operand(borrowed: Borrowed, settings: Settings) -> ImageList | Array:
    """Images that the gathering kernels cannot take are stacked, by a copy."""
    images, signatures = borrowed
    if settings.resize_fields or settings.source or not images:
        return ImageList(borrowed, settings)
    first = arrays.to_spec(signatures[0], "images[0]")
    if first.dtype == quint8 and form_of(first, settings).shape[3] <= MOST_PACKED_CHANNELS:
        return ImageList(borrowed, settings)
    is_flat, library = len(first.shape) == 2, first.library
    stack = library.empty((len(images), *first.shape), first.dtype)
    for index, image in enumerate(images):
        if signatures[index][:3] != signatures[0][:3]:
            raise ValueError(f"images[{index}] differs from images[0] in its shape, type or device")
        library.assign(stack[index], image)
    return (
        stack[:, None]
        if is_flat and settings.source_layout == "NCHW"
        else stack[..., None]
        if is_flat
        else stack
    )


def is_list_of_images(images: Any) -> bool:
    """As against nested lists of numbers, or rows of pixels."""
    if not isinstance(images, (list, tuple)):
        return False
    first = images[0] if images else None  # None is what a failed cv2.imread gives.
    return first is None or is_pil(first) or len(getattr(first, "shape", ())) >= 2


def borrow_each(images: Sequence[Any], settings: Settings, background: str | None) -> Borrowed:
    def borrow(index: int, image: Any) -> Array:
        if image is None:
            raise TypeError(f"images[{index}] is None; expected an image")
        if is_pil(image):
            return pixels_of(image, settings, background)
        return frameworks.locate(f"images[{index}]", image)[1]

    signatures = arrays.signatures(images)
    if {*map(type, signatures)} <= {tuple}:
        return Borrowed(images, signatures)
    images = [x if type(signatures[n]) is tuple else borrow(n, x) for n, x in enumerate(images)]
    return Borrowed(images, arrays.signatures(images))
