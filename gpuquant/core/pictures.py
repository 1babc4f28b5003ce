"""The geometry of a resize: images of any strides, and their places in one result."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuquant.core.dtypes import DType, float32, quint8


class Sampler(NamedTuple):
    """One library's way to apply one filter."""

    kernel: str
    """The sampler's class in kernels/samplers.cuh, or the filter's class if there is a radius."""
    radius: int = 0
    """Set for an antialiased filter. The size of its tables follows from this alone."""
    value_type: DType = quint8
    """The type of a resized pixel's channels."""


_ANTIALIASED = {
    "bilinear": Sampler("Bilinear", radius=1),
    "bicubic": Sampler("Bicubic", radius=2),
    "lanczos": Sampler("Lanczos", radius=3),
}
SAMPLERS = {
    "pillow": _ANTIALIASED | {"nearest": Sampler("Nearest<PillowNearest>")},
    "torchvision": _ANTIALIASED | {"nearest": Sampler("Nearest<TorchNearest>")},
    "opencv": {
        "bilinear": Sampler("OpenCvBilinear"),
        "nearest": Sampler("Nearest<OpenCvNearest>"),
        "area": Sampler("OpenCvArea"),
    },
    "tensorflow": {"bilinear": Sampler("TensorFlowBilinear", value_type=float32)},
}


class Axis(NamedTuple):
    """The rows or the columns of one image."""

    stride: int
    length: int
    resized: int
    first: int
    """Where the result starts in the resized image. It is negative if padding comes first."""
    size: int
    """The result's length."""


Plane = tuple[int, int, int]
"""A plane of chroma: its offset from the first luma, and the strides of its rows and columns."""


class Picture(NamedTuple):
    """One image's memory, and its place in the result: see kernels/pictures.cuh."""

    offset: int
    """The bytes from the address of the image's array to its first channel."""
    rows: Axis
    columns: Axis
    channel_stride: int
    is_vertical_first: bool
    chroma: tuple[Plane, Plane] = ((0, 0, 0), (0, 0, 0))

    @property
    def words(self) -> tuple[int, ...]:
        axes, (u, v) = (*self.rows, *self.columns), self.chroma
        return self.offset, 0, 0, *axes, self.channel_stride, self.is_vertical_first, *u, *v

    @classmethod
    def of(cls, words: Sequence[int]) -> "Picture":
        chroma: Any = tuple(words[15:18]), tuple(words[18:])
        return cls(
            words[0], Axis(*words[3:8]), Axis(*words[8:13]), words[13], bool(words[14]), chroma
        )


class Word:
    """The places in `Picture.words` that depend on the rest of a list."""

    ADDRESS, LENGTHS_BEFORE, OUTPUT, HEIGHT, WIDTH, U_OFFSET, V_OFFSET = 0, 1, 2, 7, 12, 15, 18
    COUNT = 21


class Patches(NamedTuple):
    """A result as a sequence of square patches, as vision transformers take it."""

    side: int
    merge: int
    """Groups of `merge` x `merge` patches stay together in the sequence."""
    frames: int
    """How many times a patch repeats its pixels."""
    order: str
    """The order of the axes C, T, H and W within a patch."""
    is_flat: bool = True
    """Whether each patch is one row. If not, the result has the axes (patches, C * T, H, W)."""

    def lengths(self, channels: int) -> list[int]:
        lengths = {"C": channels, "T": self.frames, "H": self.side, "W": self.side}
        return [lengths[axis] for axis in self.order]

    def stride(self, axis: str, channels: int) -> int:
        return math.prod(self.lengths(channels)[self.order.index(axis) + 1 :])

    def words(self, channels: int) -> tuple[int, ...]:
        """Patches in kernels/pictures.cuh."""
        strides = (self.stride(axis, channels) for axis in "CTHW")
        inverses = (-(-(2**32) // n) for n in (self.side, self.merge))
        return *self[:3], math.prod(self.lengths(channels)), *strides, *inverses


class ResizeBatch(NamedTuple):
    """Images of any strides, resized into one result, with a scheme for each channel."""

    images: int
    height: int
    width: int
    """The height and the width are those of the largest result."""
    channels: int
    width_unit: int
    """1, 2 or 4, which divides the width of every result."""
    planar: bool
    patches: Patches | None
    padding: tuple[int, ...] | None
    """The pixel to pad with. None stands for 0 after normalising."""
    like: str
    filter: str
    yuv: tuple[int, ...] | None
    """For video, the arguments of YuvColours in kernels/pictures.cuh."""
    source: str | None
    is_source_planar: bool
    is_reversed: bool
    """Whether the result's channels run against those in memory."""
    lengths: int
    """The height plus the width of a stack's images, or at least the sum of those over a list."""
    stacked: Picture | None
    """The first image of a stack. None if the input is a table, with a Picture for each image."""
    image_stride: int

    @property
    def sampler(self) -> Sampler:
        return SAMPLERS[self.like][self.filter]

    @property
    def elements_per_pixel(self) -> int:
        return self.channels * (self.patches.frames if self.patches else 1)

    @property
    def words(self) -> tuple[int, ...]:
        """ResizeBatch in kernels/pictures.cuh."""
        stacked = self.stacked or Picture(0, _NO_AXIS, _NO_AXIS, 0, False)
        padding = -1 if self.padding is None else int.from_bytes(self.padding, "little")
        strides = self.image_stride, self.height * self.width * self.elements_per_pixel
        patches = (self.patches or _NO_PATCHES).words(self.channels)
        return *self[:3], padding, self.stacked is None, *strides, *stacked.words, *patches


_NO_AXIS, _NO_PATCHES = Axis(0, 0, 0, 0, 0), Patches(1, 1, 1, "CTHW")


class Ragged(NamedTuple):
    """What a planner knows of a list of images."""

    images: int
    height: int
    width: int
    channels: int
    width_unit: int
    lengths: int
    """As in ResizeBatch."""
    pixels: int | None
    """The pixels of all results together, or None if the results have one size."""
    clips: int = 0
    """The number of clips, if the images are frames of video."""
