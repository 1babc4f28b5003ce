"""Chooses the kernel for a preprocessor's call."""

import math
from typing import Any

import numpy as np

from gpuquant.core.codes import CODES
from gpuquant.core.dtypes import FLOATS, DType, quint8, quint16
from gpuquant.core.geometry import Images, Picture, Pictures, Ragged, Slicing
from gpuquant.core.operands import value_type
from gpuquant.core.plan import Buffer, Dense, Plan, Step, Strided
from gpuquant.core.scheme import Scheme
from gpuquant.core.spec import Spec
from gpuquant.dispatch import operation
from gpuquant.images.resize import LONGEST_SOURCE
from gpuquant.images.settings import Settings
from gpuquant.images.sources import MOST_PACKED_CHANNELS, Form, form_of, picture_of
from gpuquant.schemes import affine as schemes

PIXELS = (quint8, quint16, *FLOATS)


@operation()
def preprocess(images: Spec, *, fields: tuple[Any, ...]) -> Plan:
    settings = Settings(*fields)  # It comes back from an exported program as a plain tuple.
    if isinstance(images.pieces, Ragged):
        shape, lengths = images.pieces
        result = _result(shape, settings)
        step = _gather(Dense(images, quint8), result, shape, lengths, None, 0, settings)
        return Plan([step] if shape[0] else [], (result,), (), in_place=False)

    input, form, resize = value_type(images, PIXELS), form_of(images, settings), settings.resize
    count, height, width, channels = form.shape
    shape = (count, *(resize.size if resize else (height, width)), channels)
    # A grey model's input has no axis of channels, and would have only two without the batch's.
    has_batch = bool(resize) or len(images.shape) > form.rank or settings.layout == "NHW"
    result = _result(shape, settings, has_batch)
    if resize or settings.source or _needs_gathering(images, form, settings):
        picture, stride = picture_of(images, form, settings), form.strides[0]
        step = _gather(Strided(images), result, shape, height + width, picture, stride, settings)
    elif channels <= MOST_PACKED_CHANNELS and settings.source_layout == "NHWC":
        step = _in_one_sweep(Dense(images, input), result, form, settings)
    else:
        step = _along_channels(images, input, result, form, settings)
    in_place = isinstance(step.inputs[0], Dense) and result.shape == images.shape
    in_place &= settings.layout == settings.source_layout
    traits: Any = {"slicing": Slicing(images.shape), "whole_axes": form.rank}
    return Plan([step] if images.size else [], (result,), (), in_place=in_place, **traits)


def _result(shape: tuple[int, ...], settings: Settings, has_batch: bool = True) -> Buffer:
    wanted = settings.model_size
    if wanted and shape[0] and any(0 <= a != b for a, b in zip(wanted, shape[1:3], strict=True)):
        raise ValueError(f"images has (H, W) = {shape[1:3]}; the model expects {wanted}")
    lengths = tuple(shape["NHWC".index(axis)] for axis in settings.layout)
    code = CODES.get(dtype := np.dtype(settings.dtype))
    label = dtype.name if code and code.is_float8 else None
    return Buffer(lengths[not has_batch :], code.storage if code else dtype, label=label)


def _scheme(input: DType, settings: Settings) -> Scheme:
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
    shape: tuple[int, ...],
    lengths: int,
    stacked: Picture | None,
    image_stride: int,
    settings: Settings,
) -> Step:
    resize, (count, height, width, channels) = settings.resize, shape
    # At an unchanged size every sampler copies, and OpenCV's has the least to do.
    like, filter = (resize._resizer.arithmetic, resize.filter) if resize else ("opencv", "bilinear")
    geometry = Pictures(
        *(count, height, width, channels, settings.layout == "NCHW"),
        padding=(resize and resize.letterbox) or 0,
        like=like,
        filter=filter,
        source=settings.source,
        is_source_planar=settings.source_layout == "NCHW",
        lengths=lengths,
        stacked=stacked,
        image_stride=image_stride,
    )
    first, *others = _by_channel(channels, settings)
    scheme = _scheme(geometry.value_type, settings)
    return Step(scheme, geometry, (input,), first, (result,), others)


def _in_one_sweep(input: Dense, result: Buffer, form: Form, settings: Settings) -> Step:
    count, height, width, channels = form.shape
    geometry = Images(count, height * width, channels, settings.layout == "NCHW" and channels > 1)
    first, *others = _by_channel(channels, settings)
    return Step(_scheme(input.dtype, settings), geometry, (input,), first, (result,), others)


def _along_channels(
    images: Spec, input: DType, result: Buffer, form: Form, settings: Settings
) -> Step:
    """For any number of channels. A change of layout is made first, by a copy."""
    layout = "NCHW" if settings.layout == "NCHW" else "NHWC"
    given = settings.source_layout[-len(images.shape) :]
    order = None
    if layout != settings.source_layout and form.rank > 2:
        order = tuple(map(given.index, layout[-len(given) :]))
    shape = tuple(form.shape["NHWC".index(axis)] for axis in layout)
    is_uniform = len(settings.parameters) == 1
    geometry = Slicing((math.prod(shape),)) if is_uniform else Slicing(shape, layout.index("C"))
    scheme, columns = _scheme(input, settings), zip(*settings.parameters, strict=True)
    parameters = [
        column[0] if is_uniform else Buffer((len(column),), dtype, contents=np.array(column, dtype))
        for column, dtype in zip(columns, scheme.parameters, strict=True)
    ]
    return Step(scheme, geometry.geometry, (Dense(images, input, order),), parameters, (result,))
