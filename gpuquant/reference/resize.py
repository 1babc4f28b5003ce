"""Decoded images of any size to the pixels of a model's input: kernels/samplers.cuh."""

from typing import Any

import numpy as np

from gpuquant.core.geometry import Picture, Pictures
from gpuquant.reference.arithmetic import Values

_Axis = tuple[int, int, Values]
"""The length, the resized length, and the indices in that to compute."""


def gather(image: Values, picture: Picture, batch: Pictures) -> Values:
    """One image of the result, as (H, W, C)."""
    axes, shown = [], []
    for (_, length, resized, first), size in (
        (picture.rows, batch.height),
        (picture.columns, batch.width),
    ):
        indices = np.arange(max(first, 0), min(first + size, resized))
        axes.append((length, resized, indices))
        shown.append(indices - first)
    pixels = _decoded(image, batch).astype(np.int32)
    if batch.like == "opencv":
        pixels = _like_opencv(pixels, *axes)
    elif batch.like == "tensorflow":
        pixels = _like_tensorflow(pixels.astype(np.float32), *axes)
    else:
        for axis in (0, 1) if picture.is_vertical_first else (1, 0):
            pixels = _antialiased(pixels.swapaxes(0, axis), axes[axis], batch).swapaxes(0, axis)
    result = np.full((batch.height, batch.width, batch.channels), batch.padding, batch.value_type)
    result[np.ix_(*shown)] = pixels
    return result


def _decoded(image: Values, batch: Pictures) -> Values:
    """As (H, W, C), with one channel for grey."""
    if batch.source == "NV12":
        height = len(image) // 3 * 2
        y = np.maximum(image[:height].astype(np.int32) - 16, 0) * 1220542 + (1 << 19)
        u, v = (
            image[height:, n::2].repeat(2, 0).repeat(2, 1).astype(np.int32) - 128 for n in (0, 1)
        )
        colours = [y + 1673527 * v, y - 852492 * v - 409993 * u, y + 2116026 * u]
        return np.stack([(colour >> 20).clip(0, 255) for colour in colours], -1)
    if image.ndim == 2:
        return image[..., None]
    image = np.moveaxis(image, 0, -1) if batch.is_source_planar else image
    return image[..., 2::-1] if batch.source in ("BGR", "BGRA") else image[..., : batch.channels]


def _antialiased(pixels: Values, axis: _Axis, batch: Pictures) -> Values:
    """One pass, along the first axis."""
    length, resized, indices = axis
    precision = 22
    if batch.like == "torchvision":
        # The first weight of an enlargement is 1 or more, and none is 2.
        every = np.arange(resized if resized < length else 1)
        largest = _weights(length, resized, every, batch.filter)[1].max()
        precision = next((p for p in range(22) if int(0.5 + largest * (2 << p)) >= 1 << 15), 22)
    sources, weights = _weights(length, resized, indices, batch.filter)
    fixed = np.trunc(weights * (1 << precision) + np.copysign(0.5, weights)).astype(np.int32)
    total: Any = 1 << precision - 1
    for source, weight in zip(sources, fixed, strict=True):
        total = total + pixels[source] * weight[:, None, None]
    return np.clip(total >> precision, 0, 255)  # type: ignore[no-any-return]


def _weights(length: int, resized: int, indices: Values, filter: str) -> tuple[Values, Values]:
    """Source indices and their weights, with a row for each tap."""
    step = length / resized
    reach, centres = (2 if filter == "bicubic" else 1) * max(step, 1), (indices + 0.5) * step
    first = np.maximum(np.trunc(centres - reach + 0.5), 0).astype(int)
    end = np.minimum(np.trunc(centres + reach + 0.5), length).astype(int)
    sources = first + np.arange((end - first).max())[:, None]
    t = abs((sources - centres + 0.5) * (1 / max(step, 1)))
    if filter == "bicubic":
        near, far = (1.5 * t - 2.5) * t * t + 1, -0.5 * (((t - 5) * t + 8) * t - 4)
        raw = np.select([t < 1, t < 2], [near, far])
    else:
        raw = np.maximum(1 - t, 0)
    raw = np.where(sources < end, raw, 0)
    return np.minimum(sources, length - 1), raw / raw.cumsum(axis=0)[-1]  # Added in order.


def _like_opencv(pixels: Values, rows: _Axis, columns: _Axis) -> Values:
    def taps(length: int, resized: int, indices: Values, is_horizontal: bool) -> list[Any]:
        position = ((indices + 0.5) * (1 / (resized / length)) - 0.5).astype(np.float32)
        low, fraction = np.floor(position).astype(int), position - np.floor(position)
        fraction[is_horizontal & ((low < 0) | (low >= length - 1))] = 0
        weights = np.rint(np.stack([1 - fraction, fraction]) * 2048).astype(np.int32)
        return [((low + n).clip(0, length - 1), weights[n][:, None]) for n in (0, 1)]

    total: Any = 2
    for y, row_weight in taps(*rows, False):
        row = sum(pixels[y][:, x] * weight for x, weight in taps(*columns, True)) >> 4
        total = total + (row * row_weight[:, None] >> 16)
    return total >> 2  # type: ignore[no-any-return]


def _like_tensorflow(pixels: Values, rows: _Axis, columns: _Axis) -> Values:
    for axis, (length, resized, indices) in ((1, columns), (0, rows)):
        step = np.float32(length) / np.float32(resized)
        position = (indices.astype(np.float32) + 0.5) * step - 0.5
        low, high = (
            pixels.take(rounded(position).astype(int).clip(0, length - 1), axis)
            for rounded in (np.floor, np.ceil)
        )
        fraction = (position - np.floor(position)).reshape(-1, *[1] * (2 - axis))
        pixels = low + (high - low) * fraction
    return pixels
