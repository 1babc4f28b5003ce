"""Reads the shape and the strides of images as decoders give them."""

from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple

from gpuquant.core.dtypes import quint8
from gpuquant.core.pictures import Axis, Picture, Plane
from gpuquant.core.spec import Spec, dense_strides
from gpuquant.images.resize import LONGEST_SOURCE, Placement, Resize, placer
from gpuquant.images.settings import Settings
from gpuquant.images.video import YUV_SOURCES, chroma_below

SOURCES = {"RGB": 3, "BGR": 3, "RGBA": 4, "BGRA": 4, "GRAY": 1, "NV12": 1, "I420": 1}
"""Each source, and the number of channels that it stores."""
DECODE_FIRST = "decode files first, as with PIL.Image.open or torchvision.io.decode_image"
_UNCHANGED = Resize(None, like="opencv")
_LARGEST_CELL = 1 << 23
"""The most pixels that the "area" filter may average, since it adds them up in 32 bits."""
MOST_PACKED_CHANNELS = 4
"""The most channels that the image kernels take."""


class Form(NamedTuple):
    """The lengths and strides of images, in the order N, H, W, C, with the result's channels."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    """The offset in bytes of the first pixel's channel that comes first in the result."""
    rank: int
    """The number of axes of one image."""
    chroma: tuple[Plane, Plane] = ((0, 0, 0), (0, 0, 0))


def is_reversed(settings: Settings) -> bool:
    return settings.is_bgr != (settings.source in ("BGR", "BGRA"))


def own_rank(images: Spec, settings: Settings) -> int:
    """How many of the last axes make one image."""
    is_flat = len(images.shape) == 2 or settings.source in YUV_SOURCES
    return 2 if is_flat or _is_grey_stack(images, settings) else 3


def form_of(images: Spec, settings: Settings) -> Form:
    """The frames of clips count as one batch. They must lie evenly spaced."""
    source, rank = settings.source, own_rank(images, settings)
    strides = images.strides or dense_strides(images.shape, images.dtype, None)
    if not rank <= len(strides) <= rank + 2:
        raise _wrong_shape(images, settings)
    axes, count, image_stride = [*zip(images.shape, strides, strict=True)], 1, 0
    for length, stride in axes[:-rank]:
        count, image_stride = count * length, image_stride if length == 1 else stride
    axes = [(count, image_stride), *axes[-rank:], *[(1, 0)] * (rank == 2)]
    if settings.source_layout == "NCHW" and rank == 3:
        axes.append(axes.pop(1))
    (count, height, width, stored), strides = zip(*axes, strict=True)

    is_grey = rank == 2 or source == "GRAY"
    if not stored or stored != (
        1 if is_grey else SOURCES.get(str(source), settings.channels or stored)
    ):
        raise _wrong_shape(images, settings)
    channels = settings.channels or stored
    if source in YUV_SOURCES:
        if height % 3 or width % 2:
            raise _wrong_shape(images, settings)
        height = height // 3 * 2
        chroma = chroma_below(images.name, source, (height, strides[1]), axes[2])
        return Form((count, height, width, channels), (*strides[:3], 0), 0, rank, chroma)
    shape, between = (count, height, width, channels), 0 if is_grey else strides[3]
    if is_reversed(settings):
        return Form(shape, (*strides[:3], -between), (channels - 1) * between, rank)
    return Form(shape, (*strides[:3], between), 0, rank)


def _is_grey_stack(images: Spec, settings: Settings) -> bool:
    """Whether the images are (N, H, W), for a grey model. A short last axis means (H, W, C)."""
    may_be = (settings.layout, settings.source_layout, len(images.shape)) == ("NHW", "NHWC", 3)
    return may_be and images.shape[2] > MOST_PACKED_CHANNELS


def picture_of(images: Spec, form: Form, settings: Settings) -> Picture:
    check_pixels(images, form, settings)
    _, height, width, _ = form.shape
    rows, columns, is_vertical_first = place_for(settings)(images.name, height, width)
    _, row_stride, pixel_stride, channel_stride = form.strides
    axes = Axis(row_stride, height, *rows), Axis(pixel_stride, width, *columns)
    return Picture(form.offset, *axes, channel_stride, is_vertical_first, form.chroma)


def check_pixels(images: Spec, form: Form, settings: Settings) -> None:
    """Refuses a type or a number of channels that the gathering kernels cannot take."""
    if images.dtype != quint8 or images.label:
        raise TypeError(
            f"{images.name} has dtype {images.label or images.dtype}; "
            "expected uint8 for a resize, a source, or grey that is repeated"
        )
    resize, channels = settings.resize, form.shape[3]
    unusual = resize._resizer.unusual_channels if resize else ()
    if channels > MOST_PACKED_CHANNELS or (isinstance(channels, Integral) and channels in unusual):
        hint = (
            "source='RGBA' to drop alpha"
            if channels == 4
            else "source_layout='NCHW' if they come first, or add an axis to a stack of grey images"
        )
        raise ValueError(f"{images.name} has {channels} channels; expected 1 or 3. Pass {hint}")


Place = Callable[[str, int, int], tuple[Placement, Placement, bool]]
"""From an image's name and size to its rows and columns, and whether the rows are resized first."""


def place_for(settings: Settings) -> Place:
    resize, patches = settings.resize or _UNCHANGED, settings.patches
    place_axes, is_vertical_first = placer(resize), resize._resizer.is_vertical_first
    unit, averages = patches.side * patches.merge if patches else 1, resize.filter == "area"

    def place(name: str, height: int, width: int) -> tuple[Placement, Placement, bool]:
        if not (0 < height <= LONGEST_SOURCE and 0 < width <= LONGEST_SOURCE):
            expected = f"sides of 1 to {LONGEST_SOURCE}"
        elif resize is _UNCHANGED:
            return (height, 0, height), (width, 0, width), False
        else:
            rows, columns = place_axes(height, width)
            if averages and height * width > _LARGEST_CELL * rows[0] * columns[0]:
                expected = f"at most {_LARGEST_CELL:,} for each that 'area' gives"
            elif patches and (rows[2] % unit or columns[2] % unit):
                expected = f"multiples of {unit}"
            else:
                return rows, columns, is_vertical_first(height, width, rows[0], columns[0])
        raise ValueError(f"{name} is {height} x {width} pixels; expected {expected}")

    return place


def _wrong_shape(images: Spec, settings: Settings) -> ValueError:
    one = "C, H, W" if settings.source_layout == "NCHW" else "H, W, C"
    channels = SOURCES.get(str(settings.source), settings.channels) or "1 or more"
    expected = f"({one}) or (N, {one}), with C = {channels}, or (H, W)"
    if settings.source in YUV_SOURCES:
        expected = "(H * 3 / 2, W) or (N, H * 3 / 2, W), with even H and W"
    elif len(images.shape) == 1:
        expected += f"; {DECODE_FIRST}"
    elif len(images.shape) > 2 and images.shape[-3 if one[0] == "H" else -1] == channels:
        expected += f". Pass source_layout={'NCHW' if one[0] == 'H' else 'NHWC'!r} for this order"
    elif len(images.shape) > 2 and (channels, images.shape[one.index("C") // 3 - 3]) == (3, 4):
        expected += ". Pass source='RGBA' or 'BGRA' for images with alpha"
    return ValueError(f"{images.name} has shape {images.shape}; expected {expected}")
