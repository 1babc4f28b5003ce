"""Turns one tensor into codes and ranges, and back."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuquant as gq
from gpuquant.checkpoints import round_trip_error, selection
from gpuquant.checkpoints.header import BlockEntry, Entry
from gpuquant.checkpoints.settings import Settings
from gpuquant.checkpoints.transfers import transfers
from gpuquant.formats.presets import FORMATS
from gpuquant.formats.quantized import ARRAYS
from gpuquant.tf.quantize import least_width


@dataclass(frozen=True)
class Encoded:
    parts: tuple[NDArray[Any], ...]
    """The codes, and then the bounds of their ranges, or their scales."""
    entry: Entry | BlockEntry
    max_error: float


def encode(tensor: NDArray[Any], settings: Settings, backend: str, *, force: bool) -> Encoded | str:
    """Quantizes finite floats, or returns the reason why their values should stay as they are."""
    upload, download = transfers(backend)
    with np.errstate(over="ignore"):  # A float64 that overflows is caught by its range below.
        x = upload(tensor.astype(_kernel_dtype(tensor.dtype), copy=False))

    @cache
    def ranges_along(axis: int | None) -> selection.Ranges:
        low, high = gq.min_max(x, axis)
        return download(low), download(high)

    axis = selection.choose_axis(tensor, settings, ranges_along)
    low, high = ranges_along(axis)
    least = float(low.min())
    abs_max = max(-least, float(high.max()))
    width = least_width(np.dtype(settings.code_dtype))
    if not force and selection.is_mask(tensor, abs_max):
        return "mask"
    if reason := selection.reason_from_magnitude(tensor, abs_max, width):
        return reason
    if not force and (reason := selection.reason_from_size(tensor, axis, settings)):
        return reason
    if settings.mode == "SCALED" and not settings.narrow_range and least < 0:
        raise ValueError(
            f"it is negative in places, which SCALED {settings.type} would make zero; "
            "choose a signed --type or another --mode"
        )

    options: dict[str, Any] = {
        "mode": settings.mode,
        "narrow_range": settings.narrow_range,
        "axis": axis,
    }
    parts = gq.quantize(x, low, high, settings.type, ensure_minimum_range=width, **options)
    restored = gq.dequantize(*parts, dtype=_kernel_dtype(tensor.dtype), **options)
    if not force and (reason := _reason_from(tensor, restored, least, download)):
        return reason
    error = round_trip_error.measure(x, restored).largest
    if not np.isfinite(error):  # The outermost code overflows the tensor's type.
        error = round_trip_error.measure(x, upload(saturate(download(restored), x.dtype))).largest
    return Encoded(tuple(map(download, parts)), Entry(tensor.dtype.name, axis), error)


def _reason_from(tensor: NDArray[Any], restored: Any, least: float, download: Any) -> str | None:
    """Downloads the restored values only if a check needs them, which ordinary weights do not."""
    fetch = cache(lambda: saturate(download(restored), tensor.dtype).reshape(tensor.shape))
    return selection.reason_from_result(tensor, fetch, least)


def encode_blocks(
    tensor: NDArray[Any], settings: Settings, backend: str, *, force: bool
) -> Encoded | str:
    """As `encode`, for a block format. All axes after the first are flattened into rows."""
    assert settings.format is not None
    rows, preset = (
        tensor.reshape(len(tensor) if tensor.ndim > 1 else 1, -1),
        FORMATS[settings.format],
    )
    upload, download = transfers(backend)
    with np.errstate(over="ignore"):  # A float64 that overflows is caught by its range below.
        x = upload(rows.astype(_kernel_dtype(rows.dtype), copy=False))
    least, greatest = (float(download(end)) for end in gq.min_max(x))
    abs_max = max(-least, greatest)
    if not force and selection.is_mask(tensor, abs_max):
        return "mask"
    if reason := selection.reason_from_magnitude(tensor, abs_max, least_width(gq.qint8)):
        return reason
    if preset.is_packed and rows.shape[1] % 2:
        return "odd rows"
    if not force and (reason := selection.reason_from_rows(rows)):
        return reason
    rule = preset.rule_for_files(settings.scale_rule)
    q = gq.formats.quantize(x, settings.format, block=settings.block, scale_rule=rule)
    restored = gq.formats.dequantize(q, x.dtype)
    if not force and (reason := _reason_from(tensor, restored, least, download)):
        return reason
    # FP8 is stored as its bytes, which every reader of safetensors can load.
    arrays = (download(array) for part in ARRAYS if (array := getattr(q, part)) is not None)
    parts = tuple(a.view(np.uint8) if "float8" in a.dtype.name else a for a in arrays)
    entry = BlockEntry(tensor.dtype.name, tensor.shape, q.format, q.block)
    return Encoded(parts, entry, round_trip_error.measure(x, restored).largest)


def decode_blocks(parts: tuple[NDArray[Any], ...], entry: BlockEntry) -> NDArray[Any]:
    arrays: Any = dict.fromkeys(ARRAYS) | dict(zip(("codes", *entry.parts), parts, strict=True))
    q = gq.formats.Quantized(**arrays, format=entry.format, shape=entry.shape, block=entry.block)
    return saturate(gq.formats.dequantize(q), np.dtype(entry.dtype)).reshape(entry.shape)


def decode(
    parts: tuple[NDArray[Any], ...], entry: Entry, mode: str, narrow_range: bool
) -> NDArray[Any]:
    codes, low, high = parts
    dtype = np.dtype(entry.dtype)
    values = gq.dequantize(
        codes,
        low,
        high,
        mode,
        axis=entry.axis,
        narrow_range=narrow_range,
        dtype=_kernel_dtype(dtype),
    )
    return saturate(values, dtype)


def _kernel_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype == np.float64 else dtype


def saturate(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        if selection.is_finite(converted := np.asarray(values, dtype)):
            return converted
    # The outermost code may stand for a little more than the type can hold. The original was
    # finite, so the value is clipped.
    narrower = min(values.dtype, dtype, key=lambda one: one.itemsize).type
    largest = values.dtype.type(np.nextafter(narrower(np.inf), narrower(0)))
    return np.asarray(np.clip(values, -largest, largest, out=values), dtype)
