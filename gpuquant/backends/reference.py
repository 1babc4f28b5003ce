"""Runs a scheme's NumPy reference, which sees every geometry as (outer, channels, inner)."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuquant.arrays import Library, TensorList
from gpuquant.backends.protocol import Backend
from gpuquant.core.geometry import (
    Blocks,
    Geometry,
    Histogram,
    Images,
    Layout,
    Pictures,
    Pieces,
    Pitched,
)
from gpuquant.core.scheme import Scheme
from gpuquant.reference.arithmetic import Operand, Values, widen
from gpuquant.reference.resize import gather


class ReferenceBackend(Backend):
    is_compiled = False

    def bind(self, scheme: Scheme, geometry: Geometry, library: Library) -> Callable[..., None]:
        return partial(_run, scheme, geometry)

    def describe(self) -> str:
        return "NumPy"


def _run(
    scheme: Scheme,
    geometry: Geometry,
    inputs: Sequence[Any],
    parameters: Sequence[Operand],
    results: Sequence[Values],
) -> None:
    # Like a kernel, this sees an array as the memory that it fills.
    targets = [result.ravel("K") for result in results]
    if isinstance(geometry, Pieces):
        return _run_on_each(scheme, inputs[0], parameters, targets)
    if isinstance(geometry, Pictures):
        return _resize_each(scheme, geometry, inputs[0], parameters, targets[0])
    flat = [array.ravel("K").view(scheme.input.base) for array in inputs]
    with np.errstate(all="ignore"):
        match geometry:
            case Layout():
                values = _apply(scheme, geometry, flat, parameters)
            case Pitched(rows, length, pitch, start):
                targets[0] = targets[0].reshape(rows, pitch)[:, start : start + length]
                values = _apply(scheme, Layout(rows, 1, length), flat, parameters)
            case Blocks():
                values = _apply_to_blocks(scheme, geometry, flat, parameters)
            case Histogram(size):
                (bins,) = _apply(scheme, Layout(1, 1, size), flat, parameters)
                values = [targets[0] + np.bincount(bins[bins >= 0], minlength=targets[0].size)]
            case Images(images, plane, channels, planar):
                by_channel = list(np.array(parameters).reshape(channels, -1).T)
                (pixels,) = _apply(scheme, Layout(images * plane, channels, 1), flat, by_channel)
                pixels = pixels.reshape(images, plane, channels)
                values = [pixels.swapaxes(1, 2) if planar else pixels]
        for target, value in zip(targets, values, strict=True):
            written = target[: value.size] if target.ndim == 1 else target
            written[...] = value.reshape(written.shape)
    return None


def _run_on_each(
    scheme: Scheme, tensors: TensorList, parameters: Sequence[Operand], targets: Sequence[Values]
) -> None:
    outputs = scheme.output is not None
    for index, array in enumerate(map(tensors.library.to_numpy, tensors.arrays)):
        own = [p[index] if isinstance(p, np.ndarray) else p for p in parameters]
        results = [output[tensors.offsets[index] :] for output in targets[:outputs]]
        results += [report[index:] for report in targets[outputs:]]
        _run(scheme, Layout(1, 1, array.size), [array], own, results)


def _resize_each(
    scheme: Scheme, batch: Pictures, images: Any, parameters: Sequence[Operand], target: Values
) -> None:
    if batch.stacked is None:
        pairs = [*zip(map(images.library.to_numpy, images.arrays), images.pictures, strict=True)]
    else:
        is_stack = images.ndim == (3 if batch.source == "NV12" else 4)
        pairs = [(image, batch.stacked) for image in (images if is_stack else [images])]
    one = Images(1, batch.height * batch.width, batch.channels, batch.planar)
    for (image, picture), result in zip(pairs, target.reshape(batch.images, -1), strict=True):
        _run(scheme, one, [gather(image, picture, batch)], parameters, [result])


def _apply(
    scheme: Scheme, layout: Layout, inputs: Sequence[Values], parameters: Sequence[Operand]
) -> Sequence[Values]:
    """A type that is a pair of elements adds a last axis of 2."""
    shape = layout + scheme.input.shape
    arguments = [array.ravel()[: math.prod(shape)].reshape(shape) for array in inputs]
    for parameter, dtype in zip(parameters, scheme.parameters, strict=True):
        shape = (layout.channels, 1, *dtype.shape)
        values = (
            np.full(shape, parameter) if np.ndim(parameter) == 0 else np.reshape(parameter, shape)
        )
        arguments.append(values.astype(dtype.base))
    return scheme.reference(*map(widen, arguments))


def _apply_to_blocks(
    scheme: Scheme, blocks: Blocks, inputs: Sequence[Values], parameters: Sequence[Operand]
) -> Sequence[Values]:
    outer, length, inner, block_size = blocks
    size, count = min(block_size, length), blocks.count_along
    # A short last block is filled up with its last row, which leaves its range as it is. A second
    # input is a gradient, and is filled up with zeros, which add nothing to a sum.
    missing = ((0, 0), (0, count * size - length), (0, 0), (0, 0))
    filled: list[Values] = []
    for flat in inputs:
        x = flat[: math.prod(blocks[:3] + scheme.input.shape)].reshape(outer, length, inner, -1)
        x = np.pad(x, missing) if filled else np.pad(x, missing, "edge")
        filled.append(x.reshape(outer * count, size, inner, -1).swapaxes(1, 2))
    output, *reports = _apply(scheme, Layout(1, outer * count * inner, size), filled, parameters)
    output = output.reshape(outer * count, inner, size, -1).swapaxes(1, 2)
    return [output.reshape(outer, count * size, -1)[:, :length], *reports]
