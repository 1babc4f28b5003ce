"""Turns one tensor into codes and ranges, and back."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuquant as gq
from gpuquant.checkpoints import selection
from gpuquant.checkpoints.header import Entry
from gpuquant.checkpoints.settings import Settings
from gpuquant.checkpoints.transfers import transfers
from gpuquant.tf.quantize import least_width


@dataclass(frozen=True)
class Encoded:
    parts: tuple[NDArray[Any], ...]
    """The codes, and the lower and upper bounds of their ranges."""
    entry: Entry
    max_error: float


def encode(tensor: NDArray[Any], settings: Settings, backend: str, *, force: bool) -> Encoded | str:
    """Quantizes finite floats, or returns the reason why their values should stay as they are."""
    upload, download = transfers(backend)
    with np.errstate(over="ignore"):  # The ranges show an overflow.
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
    values = download(gq.dequantize(*parts, dtype=_kernel_dtype(tensor.dtype), **options))
    restored = _saturate(values, tensor.dtype)
    if not force and (reason := selection.reason_from_result(tensor, restored, least)):
        return reason
    difference = np.subtract(restored, tensor, dtype=np.promote_types(tensor.dtype, np.float32))
    max_error = max(float(difference.max()), -float(difference.min()))
    return Encoded(tuple(map(download, parts)), Entry(tensor.dtype.name, axis), max_error)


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
    return _saturate(values, dtype)


def _kernel_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype == np.float64 else dtype


def _saturate(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    # The outermost code may stand for a little more than the type can hold. The original did not.
    largest = np.nextafter(values.dtype.type(np.inf), values.dtype.type(0))
    return np.asarray(np.clip(values, -largest, largest, out=values), dtype)
