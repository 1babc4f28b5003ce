"""Decoded images of any size to the pixels of a model's input: kernels/samplers.cuh."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuquant.core.pictures import Picture, ResizeBatch
from gpuquant.reference.arithmetic import Values

_Axis = tuple[int, int, Values]
"""The length, the resized length, and the indices in that to compute."""
_FILTERS: dict[str, Callable[[Values], Values]] = {
    "bilinear": lambda t: 1 - t,
    "bicubic": lambda t: np.where(
        t < 1, (1.5 * t - 2.5) * t * t + 1, -0.5 * (((t - 5) * t + 8) * t - 4)
    ),
    "lanczos": lambda t: np.sinc(t) * np.sinc(t / 3),
}
"""Each filter's weight as a function of the distance, which must be within its radius."""


def gather(planes: Sequence[Values], picture: Picture, batch: ResizeBatch) -> tuple[Values, Any]:
    """The pixels that show in one image of the result, as (H, W, C), and their index in it."""
    axes: list[_Axis] = []
    shown = []
    for _, length, resized, first, size in (picture.rows, picture.columns):
        indices = np.arange(max(first, 0), min(first + size, resized))
        axes.append((length, resized, indices))
        shown.append(indices - first)
    pixels = (_from_yuv if batch.yuv else _in_order)(planes, batch).astype(np.int32)
    if batch.sampler.radius:
        for axis in (0, 1) if picture.is_vertical_first else (1, 0):
            pixels = _antialiased(pixels.swapaxes(0, axis), axes[axis], batch).swapaxes(0, axis)
    else:
        pixels = _INTERPOLATIONS[batch.like, batch.filter](pixels, *axes)
    return pixels, np.ix_(*shown)


def arranged(result: Values, batch: ResizeBatch) -> Values:
    """From (H, W, C) to the order of its values in memory."""
    if not (patches := batch.patches):
        return result.transpose(2, 0, 1) if batch.planar else result
    (height, width, channels), (side, merge, frames, order, _) = result.shape, patches
    groups = height // (merge * side), merge, side, width // (merge * side), merge, side
    cut = result.reshape(*groups, channels, 1).repeat(frames, -1)
    return cut.transpose(0, 3, 1, 4, *({"H": 2, "W": 5, "C": 6, "T": 7}[axis] for axis in order))


def _in_order(planes: Sequence[Values], batch: ResizeBatch) -> Values:
    """The image as (H, W, C), with its channels in the result's order."""
    (image,) = planes
    if image.ndim == 2:
        image = image[..., None]
    elif batch.is_source_planar:
        image = np.moveaxis(image, 0, -1)
    image = image[..., : batch.channels][..., :: -1 if batch.is_reversed else 1]
    return np.broadcast_to(image, (*image.shape[:2], batch.channels))


def _from_yuv(planes: Sequence[Values], batch: ResizeBatch) -> Values:
    assert batch.yuv
    luma: Any = planes[0]
    chroma: Any = planes[1:]
    if len(planes) == 1:
        luma, below = np.split(luma, [len(luma) // 3 * 2])
        chroma = [below] if batch.source == "NV12" else [*below.reshape(2, len(below), -1)]
    if batch.source == "NV12":
        chroma = [chroma[0].reshape(len(chroma[0]), -1)[:, n::2] for n in (0, 1)]
    rows, columns = np.indices(luma.shape, sparse=True)
    u, v = (plane[rows // 2, columns // 2].astype(np.int32)[..., None] - 128 for plane in chroma)
    black, darkest, factor, *factors = batch.yuv
    y = (luma.astype(np.int32).clip(darkest)[..., None] - black) * factor + (1 << 19)
    return np.clip((y + u * factors[0::2] + v * factors[1::2]) >> 20, 0, 255)  # type: ignore[no-any-return]


def _antialiased(pixels: Values, axis: _Axis, batch: ResizeBatch) -> Values:
    """One pass, along the first axis."""
    length, resized, indices = axis
    precision = 22
    if batch.like == "torchvision":
        # The first weight of an enlargement is 1 or more, and none is 2.
        every = np.arange(resized if resized < length else 1)
        largest = _weights(length, resized, every, batch)[1].max()
        precision = next((p for p in range(22) if int(0.5 + largest * (2 << p)) >= 1 << 15), 22)
    sources, weights = _weights(length, resized, indices, batch)
    fixed = np.trunc(weights * (1 << precision) + np.copysign(0.5, weights)).astype(np.int32)
    total: Any = 1 << precision - 1
    for source, weight in zip(sources, fixed, strict=True):
        total = total + pixels[source] * weight[:, None, None]
    return np.clip(total >> precision, 0, 255)  # type: ignore[no-any-return]


def _weights(
    length: int, resized: int, indices: Values, batch: ResizeBatch
) -> tuple[Values, Values]:
    """Source indices and their weights, with a row for each tap."""
    step = length / resized
    reach, centres = batch.sampler.radius * max(step, 1), (indices + 0.5) * step
    first = np.maximum(np.trunc(centres - reach + 0.5), 0).astype(int)
    end = np.minimum(np.trunc(centres + reach + 0.5), length).astype(int)
    sources = first + np.arange((end - first).max())[:, None]
    t = abs((sources - centres + 0.5) * (1 / max(step, 1)))
    raw = np.where((sources < end) & (t < batch.sampler.radius), _FILTERS[batch.filter](t), 0)
    return np.minimum(sources, length - 1), raw / raw.cumsum(axis=0)[-1]  # Added in order.


def _by_centres(length: int, resized: int, indices: Values) -> tuple[Values, Values]:
    """For each index, the source index before it, and the weight of the source index after it."""
    position = ((indices + 0.5) * (1 / (resized / length)) - 0.5).astype(np.float32)
    return np.floor(position).astype(int), position - np.floor(position)


def _by_edges(length: int, resized: int, indices: Values) -> tuple[Values, Values]:
    low = (indices * (1 / (resized / length))).astype(int)
    past = (indices + 1 - (low + 1) * (resized / length)).astype(np.float32)
    return low, np.where(past <= 0, 0, past - np.floor(past))


def _like_opencv(pixels: Values, rows: _Axis, columns: _Axis, locate: Any = _by_centres) -> Values:
    def taps(length: int, resized: int, indices: Values, is_horizontal: bool) -> list[Any]:
        low, fraction = locate(length, resized, indices)
        fraction[is_horizontal & ((low < 0) | (low >= length - 1))] = 0
        weights = np.rint(np.stack([1 - fraction, fraction]) * 2048).astype(np.int32)
        return [((low + n).clip(0, length - 1), weights[n][:, None]) for n in (0, 1)]

    total: Any = 2
    for y, row_weight in taps(*rows, False):
        row = sum(pixels[y][:, x] * weight for x, weight in taps(*columns, True)) >> 4
        total = total + (row * row_weight[:, None] >> 16)
    return total >> 2  # type: ignore[no-any-return]


def _area_like_opencv(pixels: Values, rows: _Axis, columns: _Axis) -> Values:
    steps = [1 / (resized / length) for length, resized, _ in (rows, columns)]
    if min(steps) < 1:
        return _like_opencv(pixels, rows, columns, _by_edges)
    if all(abs(step - round(step)) < 2**-52 for step in steps):
        down, across = map(round, steps)
        cells = pixels.reshape(rows[1], down, columns[1], across, -1)
        sums: Values = cells.sum((1, 3))[np.ix_(rows[2], columns[2])]
        means: Values = np.rint(sums.astype(np.float32) * (1 / np.float32(down * across)))
        return (sums + 2) >> 2 if down == across == 2 else means
    values: Any = pixels.astype(np.float32)
    for (length, _, indices), step in ((columns, steps[1]), (rows, steps[0])):
        start, values = indices * step, values.swapaxes(0, 1)
        width = np.minimum(step, length - start)
        end = np.minimum((start + step).astype(int), length - 1)
        first = np.minimum(np.ceil(start).astype(int), end)
        head, tail = first - start, np.minimum(start + step - end, np.minimum(width, 1))
        total: Any = np.float32(0)
        for at in first + np.arange(-1, (end - first).max() + 1)[:, None]:
            share = np.select([at < first, at < end, at == end], [head, 1, tail])
            weight = (np.where(share > 1e-3, share, 0) / width).astype(np.float32)
            total = total + values[at.clip(0, length - 1)] * weight[:, None, None]
        values = total
    return np.rint(values).clip(0, 255)  # type: ignore[no-any-return]


def _like_tensorflow(pixels: Values, rows: _Axis, columns: _Axis) -> Values:
    pixels = pixels.astype(np.float32)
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


def _pick(pixels: Values, positions: Sequence[Values]) -> Values:
    rows, columns = (
        p.astype(int).clip(max=n - 1) for p, n in zip(positions, pixels.shape, strict=False)
    )
    return pixels.take(rows, 0).take(columns, 1)


def _nearest_like_pillow(pixels: Values, *axes: _Axis) -> Values:
    return _pick(pixels, [np.cumsum([n / m / 2, *[n / m] * at[-1]])[at] for n, m, at in axes])


def _nearest_like_opencv(pixels: Values, *axes: _Axis) -> Values:
    return _pick(pixels, [at * (1 / (m / n)) for n, m, at in axes])


def _nearest_like_torch(pixels: Values, *axes: _Axis) -> Values:
    centres = [(at + 0.5) * (np.float32(n) / np.float32(m)) for n, m, at in axes]
    shift = 0 if sum(resized for _, resized, _ in axes) <= 128 else 0.5
    return _pick(pixels, [(centre - shift).astype(np.float32) + shift for centre in centres])


_INTERPOLATIONS: dict[tuple[str, str], Callable[..., Values]] = {
    ("pillow", "nearest"): _nearest_like_pillow,
    ("torchvision", "nearest"): _nearest_like_torch,
    ("opencv", "nearest"): _nearest_like_opencv,
    ("opencv", "bilinear"): _like_opencv,
    ("opencv", "area"): _area_like_opencv,
    ("tensorflow", "bilinear"): _like_tensorflow,
}
