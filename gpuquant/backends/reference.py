"""Runs a scheme's NumPy reference, which sees every geometry as (outer, channels, inner)."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuquant.arrays import Library, TensorList
from gpuquant.backends.protocol import Backend, Task
from gpuquant.core.geometry import (
    Blocks,
    Blocks2D,
    DensePixels,
    Geometry,
    Histogram,
    Layout,
    Pieces,
    Pitched,
)
from gpuquant.core.pictures import ResizeBatch
from gpuquant.core.scheme import Scheme
from gpuquant.reference.arithmetic import Operand, Values, widen
from gpuquant.reference.block_formats import swizzled_places
from gpuquant.reference.resize import arranged, gather


class ReferenceBackend(Backend):
    is_compiled = False

    def bind(self, task: Task, library: Library) -> Callable[..., None]:
        return partial(_run, task.scheme, task.geometry)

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
    parameters = [p.ravel("K") if isinstance(p, np.ndarray) else p for p in parameters]
    first = len(targets) - len(scheme.reports)
    targets[first:] = [
        t.view(dtype.base) for t, dtype in zip(targets[first:], scheme.reports, strict=True)
    ]
    if isinstance(geometry, Pieces):
        return _run_on_each(scheme, inputs[0], parameters, targets)
    if isinstance(geometry, ResizeBatch):
        return _resize_each(scheme, geometry, inputs[0], parameters, targets[0])
    flat = [array.ravel("K").view(scheme.input.base) for array in inputs]
    with np.errstate(all="ignore"):
        match geometry:
            case Layout():
                values = _apply(scheme, geometry, flat, parameters)
            case Pitched(rows, length, pitch, start):
                targets[0] = targets[0].reshape(rows, pitch)[:, start : start + length]
                values = _apply(scheme, Layout(rows, 1, length), flat, parameters)
            case Blocks() | Blocks2D():
                apply: Any = (
                    _apply_to_blocks if isinstance(geometry, Blocks) else _apply_to_blocks_2d
                )
                if (places := _places_of_scales(geometry)) is None:
                    values = apply(scheme, geometry, flat, parameters)
                else:
                    ordered = [
                        p[places] if isinstance(p, np.ndarray) and p.size > 1 else p
                        for p in parameters
                    ]
                    output, *reports = apply(scheme, geometry, flat, ordered)
                    for target, report in zip(targets[1:], reports, strict=True):
                        target[places] = report.ravel()
                    targets, values = targets[:1], [output]
            case Histogram(size):
                (bins,) = _apply(scheme, Layout(1, 1, size), flat, parameters)
                values = [targets[0] + np.bincount(bins[bins >= 0], minlength=targets[0].size)]
            case DensePixels(images, plane, channels, planar):
                by_channel = list(np.array(parameters, np.float64).reshape(channels, -1).T)
                (pixels,) = _apply(scheme, Layout(images * plane, channels, 1), flat, by_channel)
                pixels = pixels.reshape(images, plane, channels)
                values = [pixels.swapaxes(1, 2) if planar else pixels]
        for target, value in zip(targets, values, strict=True):
            written = target[: value.size] if target.ndim == 1 else target
            written[...] = value.reshape(written.shape)
    return None


def _places_of_scales(geometry: Blocks | Blocks2D) -> Values | None:
    """The index of each block's scale, or None if the scales lie one after another."""
    if isinstance(geometry, Blocks2D):
        (down, across), spare = geometry.counts, geometry.spare_scales
        counts, strides = (geometry.outer * down, across), (across + spare, 1) if spare else (0, 0)
    else:
        counts, strides = (geometry.outer, geometry.count_along), geometry.order.strides
        if geometry.order.kind == "Swizzled":
            return swizzled_places(*counts)
    return np.tensordot(strides, np.indices(counts), 1).ravel() if any(strides) else None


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
    scheme: Scheme, batch: ResizeBatch, images: Any, parameters: Sequence[Operand], target: Values
) -> None:
    if batch.stacked is None:
        pairs = images.on_host()
    else:
        one = images.shape[-2 if batch.yuv or images.ndim == 2 else -3 :]
        pairs = [([image], batch.stacked) for image in images.reshape(-1, *one)]

    def converted(pixels: Values) -> Values:
        result = np.empty(pixels.shape, target.dtype)
        flat = DensePixels(1, pixels.size // batch.channels, batch.channels, False)
        _run(scheme, flat, [np.ascontiguousarray(pixels, scheme.input)], parameters, [result])
        return result

    shape, then = (1, 1, batch.channels), scheme.template_arguments[0]
    padding = converted(np.resize(batch.padding or 0, shape).astype(scheme.input))
    if batch.padding is None:
        zero = [np.zeros(1, np.float32)]
        padding[...] = (
            _apply(then, Layout(1, 1, 1), zero, parameters[-2:])[0]
            if isinstance(then, Scheme)
            else 0
        )
    start = 0
    for planes, picture in pairs:
        pixels, shown = gather(planes, picture, batch)
        result = np.tile(padding, (picture.rows.size, picture.columns.size, 1))
        result[shown] = converted(pixels)
        values = arranged(result, batch).ravel()
        target[start : (start := start + values.size)] = values


def _apply(
    scheme: Scheme, layout: Layout, inputs: Sequence[Values], parameters: Sequence[Operand]
) -> Sequence[Values]:
    """Calls the scheme's reference. An input type that is a pair adds a last axis of 2."""
    shape = layout + scheme.input.shape
    arguments = [array.ravel()[: math.prod(shape)].reshape(shape) for array in inputs]
    for parameter, dtype in zip(parameters, scheme.parameters, strict=True):
        shape = (layout.channels, 1, *dtype.shape)
        if isinstance(parameter, np.ndarray) and parameter.dtype.itemsize == dtype.base.itemsize:
            parameter = parameter.view(dtype.base)  # A stored scale is passed as its bits.
        values = (
            np.full(shape, np.ravel(parameter)[0])
            if np.size(parameter) == 1
            else np.reshape(parameter, shape)
        )
        arguments.append(values.astype(dtype.base))
    return scheme.reference(*map(widen, arguments))


def _filled(flat: Values, shape: tuple[int, ...], missing: Any) -> Values:
    """Short blocks are filled up with zeros, which change no block's range or sum."""
    return np.pad(flat[: math.prod(shape)].reshape(*shape[:3], -1), missing)


def _apply_to_blocks_2d(
    scheme: Scheme, tiles: Blocks2D, inputs: Sequence[Values], parameters: Sequence[Operand]
) -> Sequence[Values]:
    (outer, rows, columns, height, width), (down, across) = tiles[:5], tiles.counts
    missing = ((0, 0), (0, down * height - rows), (0, across * width - columns), (0, 0))
    filled = [
        _filled(flat, tiles[:3] + scheme.input.shape, missing)
        .reshape(outer * down, height, across, -1)
        .swapaxes(1, 2)
        for flat in inputs
    ]
    output, *reports = _apply(
        scheme, Layout(1, outer * down * across, height * width), filled, parameters
    )
    output = output.reshape(outer * down, across, height, -1).swapaxes(1, 2)
    return [output.reshape(outer, down * height, across * width, -1)[:, :rows, :columns], *reports]


def _apply_to_blocks(
    scheme: Scheme, blocks: Blocks, inputs: Sequence[Values], parameters: Sequence[Operand]
) -> Sequence[Values]:
    outer, length, inner, block_size, _ = blocks
    size, count = min(block_size, length), blocks.count_along
    missing = ((0, 0), (0, count * size - length), (0, 0), (0, 0))
    filled = [
        _filled(flat, blocks[:3] + scheme.input.shape, missing)
        .reshape(outer * count, size, inner, -1)
        .swapaxes(1, 2)
        for flat in inputs
    ]
    output, *reports = _apply(scheme, Layout(1, outer * count * inner, size), filled, parameters)
    output = output.reshape(outer * count, inner, size, -1).swapaxes(1, 2)
    return [output.reshape(outer, count * size, -1)[:, :length], *reports]
