"""Chooses the kernel for a preprocessor's call."""

import math
from typing import Any

import numpy as np

from gpuquant.core.codes import CODES
from gpuquant.core.dtypes import FLOATS, DType, quint8, quint16
from gpuquant.core.geometry import DensePixels, Slicing
from gpuquant.core.operands import value_type
from gpuquant.core.pictures import Picture, Ragged, ResizeBatch
from gpuquant.core.plan import Buffer, Dense, Plan, Step, Strided
from gpuquant.core.scheme import Scheme
from gpuquant.core.spec import OpenLength, Spec
from gpuquant.dispatch import operation
from gpuquant.images.resize import LONGEST_SOURCE
from gpuquant.images.settings import Settings
from gpuquant.images.sources import (
    MOST_PACKED_CHANNELS,
    Form,
    form_of,
    is_reversed,
    own_rank,
    picture_of,
)
from gpuquant.schemes import affine as schemes

PIXELS = (quint8, quint16, *FLOATS)


@operation()
def preprocess(images: Spec, *, fields: tuple[Any, ...]) -> Plan:
    settings = Settings(*fields)  # An exported program gives the settings back as a plain tuple.
    if isinstance(listed := images.pieces, Ragged):
        clips = (listed.clips, listed.images // listed.clips) if listed.clips else listed[:1]
        result = _result(clips, listed[1:4], settings, listed.pixels)
        step = _gather(Dense(images, quint8), result, listed, None, 0, settings)
        return Plan([step] if listed.images else [], (result,), (), in_place=False)

    input, resize, given = value_type(images, PIXELS), settings.resize, images
    leading = images.shape[: -own_rank(images, settings)]
    lying: Dense | Strided = Strided(images)
    if len(leading) == 2 and not _is_evenly_spaced(images):
        lying, images = Dense(images, input), images._replace(strides=None)
    form = form_of(images, settings)
    count, height, width, channels = form.shape
    must_gather = resize or settings.source or settings.is_bgr
    gathers = must_gather or _needs_gathering(images, form, settings)
    if resize and not resize._fixed_size and any(hasattr(n, "node") for n in (height, width)):
        raise ValueError(
            "images has a dynamic size, which the result's would follow; expected a fixed one"
        )
    picture = picture_of(images, form, settings) if gathers else None
    size = (picture.rows.size, picture.columns.size) if picture else (height, width)
    unknown = [length for length in (height, width) if isinstance(length, OpenLength)]
    shown = unknown[:1] * 2 if unknown and resize and not resize._fixed_size else size
    # The result gets a batch axis after a resize, and also for a grey model, whose input would
    # otherwise have only two axes.
    if resize or settings.layout == "NHW":
        leading = leading or (1,)
    result = _result(leading, (*shown, channels), settings)
    if picture:
        unit = 4 if size[1] % 4 == 0 else 2 if size[1] % 2 == 0 else 1
        stack = Ragged(count, size[0], size[1], channels, unit, height + width, None)
        step = _gather(lying, result, stack, picture, form.strides[0], settings)
    elif channels <= MOST_PACKED_CHANNELS and settings.source_layout == "NHWC":
        step = _in_one_sweep(Dense(given, input), result, form, settings)
    else:
        step = _along_channels(given, input, result, form, settings)
    in_place = isinstance(step.inputs[0], Dense) and result.shape == images.shape
    in_place &= settings.layout == settings.source_layout and not picture
    traits: Any = {"slicing": Slicing(images.shape), "whole_axes": form.rank}
    if settings.patches:  # The patches of all images share one axis.
        traits = {}
    return Plan([step] if images.size else [], (result,), (), in_place=in_place, **traits)


def _is_evenly_spaced(clips: Spec) -> bool:
    """Whether one stride steps through the frames of all clips, as it does through a batch."""
    if clips.strides is None or 1 in clips.shape[:2]:
        return True
    return clips.strides[0] == clips.shape[1] * clips.strides[1]


def _result(
    leading: tuple[int, ...], image: tuple[int, ...], settings: Settings, pixels: int | None = None
) -> Buffer:
    """`image` is each result's (H, W, C). If they differ in size, `pixels` is their total area."""
    wanted, (height, width, channels) = settings.model_size, image
    if (
        wanted
        and 0 not in leading
        and any(0 <= a != b for a, b in zip(wanted, image, strict=False))
    ):
        raise ValueError(f"images has (H, W) = {image[:2]}; the model expects {wanted}")
    shape = (*leading, *(image["HWC".index(axis)] for axis in settings.layout[1:]))
    if patches := settings.patches:
        if len(leading) > 1:
            raise ValueError(
                "images are clips; expected single images, since a patch repeats its frame"
            )
        side, layers = patches.side, channels * patches.frames
        count = (pixels or leading[0] * height * width) // side**2
        shape = (count, layers * side**2) if patches.is_flat else (count, layers, side, side)
    elif pixels:
        shape = (pixels * channels,)
    code = CODES.get(dtype := np.dtype(settings.dtype))
    label = dtype.name if code and code.is_float8 else None
    return Buffer(shape, code.storage if code else dtype, label=label)


def _scheme(input: DType, settings: Settings) -> Scheme:
    if settings.rescales:
        return schemes.rescale_and_normalize(np.dtype(settings.dtype), settings.rounding)
    return schemes.normalize(input, np.dtype(settings.dtype), settings.rounding)


def _by_channel(channels: int, settings: Settings) -> list[tuple[float, ...]]:
    return [settings.parameters[n % len(settings.parameters)] for n in range(channels)]


def _needs_gathering(images: Spec, form: Form, settings: Settings) -> bool:
    """Whether the bytes are not dense pixels with all their channels, and would need a copy."""
    _, height, width, channels = form.shape
    if form.rank == 2 and channels > 1:
        return True
    is_dense = settings.source_layout == "NHWC" and images.is_dense(None)
    fits = channels <= MOST_PACKED_CHANNELS and max(height, width) <= LONGEST_SOURCE
    return images.dtype == quint8 and not is_dense and fits and images.size > 0


def _gather(
    input: Dense | Strided,
    result: Buffer,
    batch: Ragged,
    stacked: Picture | None,
    image_stride: int,
    settings: Settings,
) -> Step:
    resize, channels = settings.resize, batch.channels
    # At an unchanged size every sampler copies, and OpenCV's has the least to do.
    like, filter = (resize._resizer.arithmetic, resize.filter) if resize else ("opencv", "bilinear")
    padding = resize._framing.padding if resize else (0,)
    geometry = ResizeBatch(
        *batch[:5],
        planar=settings.layout == "NCHW",
        patches=settings.patches,
        padding=padding and (padding * channels)[:channels],
        like=like,
        filter=filter,
        yuv=settings.matrix,
        source=settings.source,
        is_source_planar=settings.source_layout == "NCHW",
        is_reversed=is_reversed(settings),
        lengths=batch.lengths,
        stacked=stacked,
        image_stride=image_stride,
    )
    first, *others = _by_channel(channels, settings)
    scheme = _scheme(geometry.sampler.value_type, settings)
    return Step(scheme, geometry, (input,), first, (result,), others)


def _in_one_sweep(input: Dense, result: Buffer, form: Form, settings: Settings) -> Step:
    count, height, width, channels = form.shape
    geometry = DensePixels(
        count, height * width, channels, settings.layout == "NCHW" and channels > 1
    )
    first, *others = _by_channel(channels, settings)
    return Step(_scheme(input.dtype, settings), geometry, (input,), first, (result,), others)


def _along_channels(
    images: Spec, input: DType, result: Buffer, form: Form, settings: Settings
) -> Step:
    """The step for any number of channels. A change of layout is made first, by a copy."""
    layout = "NCHW" if settings.layout == "NCHW" else "NHWC"
    given = f"B{settings.source_layout}"[-len(images.shape) :]  # Clips have one more axis.
    order = None
    if layout != settings.source_layout and form.rank > 2:
        order = tuple(map(given.index, f"B{layout}"[-len(given) :]))
    shape = tuple(form.shape["NHWC".index(axis)] for axis in layout)
    is_uniform = len(settings.parameters) == 1
    geometry = Slicing((math.prod(shape),)) if is_uniform else Slicing(shape, layout.index("C"))
    scheme, columns = _scheme(input, settings), zip(*settings.parameters, strict=True)
    parameters = [
        column[0] if is_uniform else Buffer((len(column),), dtype, contents=np.array(column, dtype))
        for column, dtype in zip(columns, scheme.parameters, strict=True)
    ]
    return Step(scheme, geometry.geometry, (Dense(images, input, order),), parameters, (result,))
