"""A list of images as one operand, which kernels find through a table."""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import PurePath
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuquant import arrays, frameworks
from gpuquant.arrays import NUMPY, Library
from gpuquant.arrays.tensor_list import ArrayList
from gpuquant.core.dtypes import quint8
from gpuquant.core.pictures import Picture, Ragged, Word
from gpuquant.core.spec import Array
from gpuquant.images.pil import is_pil, pixels_of
from gpuquant.images.settings import Settings
from gpuquant.images.sources import (
    DECODE_FIRST,
    MOST_PACKED_CHANNELS,
    Form,
    check_pixels,
    form_of,
    place_for,
)
from gpuquant.images.video import YUV_SOURCES, Planes, chroma_apart

ENCODED = (str, bytes, bytearray, PurePath)
_KNOWN_IMAGES = 4096


class Borrowed(NamedTuple):
    """Images as NumPy, CuPy or torch arrays."""

    arrays: Sequence[Array]
    signatures: Sequence[Any]
    planes: int = 1
    """The number of consecutive arrays that make one image."""

    def regrouped(self, arrays: Sequence[Array]) -> list[Any]:
        """Groups other arrays, such as uploaded copies of these, into images in the same way."""
        if self.planes == 1:
            return [*arrays]
        return [Planes(*arrays[n : n + self.planes]) for n in range(0, len(arrays), self.planes)]


_Listed: TypeAlias = tuple[bytes, int, tuple[Library, int, int, int]]
"""An image's packed Picture, its height plus its width, and its result's (library, C, H, W).

Picture is in kernels/pictures.cuh. Its address here is an offset from the start of the array.
"""
_WORDS = struct.Struct(f"={Word.COUNT}q")


class _Reader:
    """Turns the signatures of images into table rows for one preprocessor, and caches them."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._place = settings, place_for(settings)
        self.known: dict[Any, _Listed] = {}
        self._forms: dict[Any, Form] = {}
        """Crops of one frame differ only in their size, so they share a Form."""

    def add(self, signature: Any, index: int) -> _Listed:
        name, settings = f"images[{index}]", self._settings
        if len(self.known) >= _KNOWN_IMAGES:
            self.known, self._forms = {}, {}
        if type(signature[0]) is tuple:
            library, form = signature[0][0], self._form(signature, name)
            _, height, width, _ = form.shape
        else:
            library, kind, shape, layout = signature
            first = len(shape) == 3 and settings.source_layout == "NCHW"
            key = library, kind, len(shape), shape[:1] if first else shape[2:], layout
            if layout and layout[0] and (seen := self._forms.get(key)):
                form, height, width = seen, shape[first], shape[first + 1]
            else:
                _, height, width, _ = (form := self._form((signature,), name)).shape
                if settings.source not in YUV_SOURCES:
                    self._forms[key] = form
        (_, _, _, channels), (_, down, across, between), offset, _, (u, v) = form
        rows, columns, is_vertical_first = self._place(name, height, width)
        axes = down, height, *rows, across, width, *columns
        words = _WORDS.pack(offset, 0, 0, *axes, between, is_vertical_first, *u, *v)
        listed = self.known[signature] = (
            words,
            height + width,
            (library, channels, rows[2], columns[2]),
        )
        return listed

    def _form(self, planes: tuple[Any, ...], name: str) -> Form:
        (spec, *others), settings = (
            (arrays.to_spec(plane, name) for plane in planes),
            self._settings,
        )
        if others:
            chroma = chroma_apart(str(settings.source), spec, others)
            form = form_of(spec, settings._replace(source="GRAY"))._replace(chroma=chroma)
        else:
            form = form_of(spec, settings)
        if len(spec.shape) > form.rank:
            raise ValueError(f"{name} has shape {spec.shape}; expected one image, not a batch")
        check_pixels(spec, form, settings)
        return form


_reader_for = lru_cache(maxsize=16)(_Reader)


class ImageList(ArrayList):
    """Images of any sizes and strides, as one operand. The work for each image is kept small."""

    def __init__(self, images: Borrowed, settings: Settings, clips: int = 0) -> None:
        self._clips = clips
        self.arrays, self._planes, self._settings = images.arrays, images.planes, settings
        reader, signatures = _reader_for(settings), images.signatures
        if images.planes > 1:
            signatures = [*zip(*[iter(signatures)] * images.planes, strict=True)]
        known = reader.known.get
        listed = [known(one) or reader.add(one, n) for n, one in enumerate(signatures)]
        self._words, self._lengths, self._results = (
            zip(*listed, strict=True) if listed else [()] * 3
        )
        results: list[Any] = [*dict.fromkeys(self._results)]
        resize = settings.resize
        fixed = resize and resize._fixed_size
        self.channels: int
        self.size: list[int]
        self.library, self.channels, *self.size = (
            results[0] if results else (NUMPY, settings.channels or 3, *(fixed or (0, 0)))
        )
        self._is_padded, self.is_ragged, self._width_unit = False, False, self.size[1]
        if len(results) > 1:
            self._check_alike(results, 2 if resize else 4)
            _, _, heights, widths = zip(*results, strict=True)
            self.size = [max(heights), max(widths)]
            self._is_padded = bool(resize and resize._framing.pads_batch)
            self.is_ragged = not self._is_padded
            self._width_unit = self.size[1] if self._is_padded else math.gcd(*widths)

    def _check_alike(self, results: list[Any], fields: int) -> None:
        first = results[0]
        if strays := [result for result in results if result[:fields] != first[:fields]]:
            index = self._results.index(strays[0])
            own, other = (f"{(h, w, c)} in {library}" for library, c, h, w in (first, strays[0]))
            hint = "; source='RGB' repeats grey images" * (first[1] != strays[0][1])
            raise ValueError(f"images[{index}] would give {other}, but images[0] gives {own}{hint}")

    @property
    def pictures(self) -> list[Picture]:
        """The Picture of each image, with its own size from before the batch is padded."""
        return [Picture.of(_WORDS.unpack(words)) for words in self._words]

    def on_host(self) -> list[tuple[list[NDArray[Any]], Picture]]:
        """For each image, its planes as NumPy arrays, and its Picture with any padding."""
        planes = zip(*[map(self.library.to_numpy, self.arrays)] * self._planes, strict=True)
        pictures = self.pictures
        if self._is_padded:
            height, width = self.size
            pictures = [
                p._replace(
                    rows=p.rows._replace(size=height), columns=p.columns._replace(size=width)
                )
                for p in pictures
            ]
        return [*zip(map(list, planes), pictures, strict=True)]

    def _areas(self) -> list[int]:
        return [height * width for _, _, height, width in self._results]

    def split(self, flat: Array) -> list[Array]:
        """Cuts the flat result of images that differ in size into a view for each image."""
        order = ["CHW".index(axis) + 1 for axis in self._settings.layout[1:]]
        shapes: list[Any] = [tuple(result[n] for n in order) for result in self._results]
        *starts, _ = accumulate(map(math.prod, shapes), initial=0)
        return arrays.to_spec(arrays.signature(flat), "result").library.views(flat, starts, shapes)  # type: ignore[no-any-return]

    def signature(self) -> tuple[Library, Any, Ragged, None]:
        # The sum of the sides is rounded up to a power of two, so that most lists share a plan.
        lengths = 1 << sum(self._lengths).bit_length()
        (height, width), unit = self.size, math.gcd(self._width_unit, 4)
        pixels = sum(self._areas()) if self.is_ragged else None
        ragged = Ragged(
            len(self._words), height, width, self.channels, unit, lengths, pixels, self._clips
        )
        return self.library, quint8, ragged, None

    def to(self, library: Library) -> Self:
        copies = self._copies_in(library)
        return type(self)(
            Borrowed(copies, arrays.signatures(copies), self._planes), self._settings, self._clips
        )

    def table(self) -> NDArray[Any]:
        count, words = len(self._words), bytearray().join(self._words)
        table = np.frombuffer(words, np.int64).reshape(count, -1)
        addresses = np.fromiter(map(self.library.address, self.arrays), np.int64, len(self.arrays))
        if self._planes > 1:
            addresses, *chroma = addresses.reshape(count, -1).T
            table[:, Word.U_OFFSET] += chroma[0] - addresses
            table[:, Word.V_OFFSET] += chroma[-1] - addresses
        table[:, Word.ADDRESS] += addresses
        table[:, Word.LENGTHS_BEFORE] = np.fromiter(
            accumulate(self._lengths, initial=0), np.int64, count
        )
        patches = self._settings.patches
        per_pixel = self.channels * (patches.frames if patches else 1)
        if self.is_ragged:
            table[1:, Word.OUTPUT] = np.cumsum(self._areas()[:-1]) * per_pixel
        else:
            each = per_pixel * math.prod(self.size)
            table[:, Word.OUTPUT] = np.arange(0, count * each, each)
        if self._is_padded:
            table[:, [Word.HEIGHT, Word.WIDTH]] = self.size
        return table


def as_operand(borrowed: Borrowed, settings: Settings, clips: int = 0) -> ImageList | Array:
    """Images that the gathering kernels cannot take are stacked, by a copy."""
    images, signatures, _ = borrowed
    if settings.resize_fields or settings.source or settings.is_bgr or not images:
        return ImageList(borrowed, settings, clips)
    first = arrays.to_spec(signatures[0], "images[0]")
    if first.dtype == quint8 and form_of(first, settings).shape[3] <= MOST_PACKED_CHANNELS:
        return ImageList(borrowed, settings, clips)
    is_flat, library = len(first.shape) == 2, first.library
    stack = library.empty((len(images), *first.shape), first.dtype)
    for index, image in enumerate(images):
        if signatures[index][:3] != signatures[0][:3]:
            raise ValueError(f"images[{index}] differs from images[0] in its shape, type or device")
        library.assign(stack[index], image)
    if is_flat:
        stack = stack[:, None] if settings.source_layout == "NCHW" else stack[..., None]
    return stack.reshape(clips, -1, *stack.shape[1:]) if clips else stack


def is_list_of_images(images: Any) -> bool:
    """Tells a list of images from one image that is given as nested lists, or as a list of rows."""
    if not isinstance(images, (list, tuple)):
        return False
    first = images[0] if images else None  # None is what a failed cv2.imread gives.
    is_image = isinstance(first, (*ENCODED, Planes)) or is_pil(first)
    return first is None or is_image or len(getattr(first, "shape", ())) >= 2


def is_list_of_clips(images: Any) -> bool:
    first = images[0] if isinstance(images, (list, tuple)) and images else None
    return is_list_of_images(first) and bool(first)


def refuse_encoded(name: str, image: Any) -> None:
    if isinstance(image, ENCODED):
        raise TypeError(f"{name} is a {type(image).__name__}; expected pixels, so {DECODE_FIRST}")


def borrow_each(images: Sequence[Any], settings: Settings, background: str | None) -> Borrowed:
    def borrow(index: int, image: Any) -> Array:
        if image is None:
            raise TypeError(f"images[{index}] is None; expected an image")
        refuse_encoded(f"images[{index}]", image)
        if is_pil(image):
            return pixels_of(image, settings, background)
        return frameworks.locate(f"images[{index}]", image)[1]

    if images and isinstance(images[0], Planes):
        return _borrow_planes(images, settings)
    signatures = arrays.signatures(images)
    if {*map(type, signatures)} <= {tuple}:
        return Borrowed(images, signatures)
    images = [x if type(signatures[n]) is tuple else borrow(n, x) for n, x in enumerate(images)]
    return Borrowed(images, arrays.signatures(images))


def _borrow_planes(frames: Sequence[Any], settings: Settings) -> Borrowed:
    if settings.source not in YUV_SOURCES:
        raise ValueError(f"source is {settings.source!r}; expected 'NV12' or 'I420' for Planes")
    count, planes = 2 if settings.source == "NV12" else 3, []
    for index, frame in enumerate(frames):
        name = f"images[{index}]"
        if not isinstance(frame, Planes) or len(frame._arrays) != count:
            raise ValueError(f"{name} is not a Planes of {count} arrays, as {settings.source} has")
        own = [frameworks.locate(name, plane)[1] for plane in frame._arrays]
        if own[0].ndim == 3 and len(frames) == 1 and len({*map(len, own)}) == 1:
            own = [plane[n] for n in range(len(own[0])) for plane in own]
        planes += own
    return Borrowed(planes, arrays.signatures(planes), count)
