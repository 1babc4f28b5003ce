"""Quantizes and restores whole files. docs/command-line.md specifies the format."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import gpuquant as gq
from gpuquant.cli.tensor_files import (
    NUMPY_SUFFIXES,
    TensorFile,
    Tensors,
    check_target,
    open_tensors,
    write_tensors,
)
from gpuquant.cli.terminal import printable

FORMAT_VERSION = 1
_KEY = "gpuquant"
_FLOATS = ("float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True)
class Settings:
    type: str
    mode: str
    axis: int | None

    @property
    def narrow_range(self) -> bool:
        # On an unsigned type it would take away the code for zero.
        return self.mode == "SCALED" and not self.type.startswith("qu")


def quantize_file(source: Path, target: Path, settings: Settings) -> None:
    if target.suffix.lower() in NUMPY_SUFFIXES:
        raise ValueError(f"the output is a safetensors file, so {target} is a misleading name")
    check_target(source, target)
    stored: Tensors = {}
    entries: dict[str, Any] = {}
    with open_tensors(source) as file:
        if _KEY in (file.metadata or {}):
            raise ValueError(f"{source} is already quantized; dequantize it first")
        _check_names(file.names)
        for name, tensor in _with_progress(file, file.names):
            if tensor.dtype.kind in "biu":
                stored[name] = tensor
                _print_row(name, tensor, tensor.nbytes, "unchanged")
                continue
            try:
                parts, entries[name], error = _quantize_tensor(tensor, settings)
            except ValueError as cause:
                raise ValueError(f"tensor {name!r}: {cause}") from cause
            stored.update(zip((name, *_range_names(name)), parts, strict=True))
            _print_row(name, tensor, sum(part.nbytes for part in parts), f"max error {error:.3g}")
    header = {
        "format": FORMAT_VERSION,
        "mode": settings.mode,
        "narrow_range": settings.narrow_range,
        "tensors": entries,
        "metadata": file.metadata,
    }
    write_tensors(target, stored, {_KEY: json.dumps(header)})


def dequantize_file(source: Path, target: Path) -> None:
    check_target(source, target)
    restored: Tensors = {}
    with open_tensors(source) as file:
        header = _read_header(source, file)
        entries = header["tensors"]
        ranges = {part for name in entries for part in _range_names(name)}
        for name, tensor in _with_progress(file, [n for n in file.names if n not in ranges]):
            restored[name] = tensor
            if name in entries:
                low, high = map(file.read, _range_names(name))
                options = (header["mode"], header["narrow_range"], entries[name])
                restored[name] = _restore(tensor, low, high, *options)
    write_tensors(target, restored, header["metadata"])


def _quantize_tensor(
    tensor: NDArray[Any], settings: Settings
) -> tuple[tuple[NDArray[Any], ...], dict[str, Any], float]:
    """The codes with their range, the header's entry, and the largest error."""
    if tensor.dtype.name not in _FLOATS:
        raise ValueError(f"its dtype is {tensor.dtype}; expected floats, integers or booleans")
    if not np.isfinite(tensor).all():
        raise ValueError("it holds NaN or infinite values")
    # A range for each element of a vector would make the file larger.
    axis = settings.axis
    if axis is not None and not (tensor.ndim > 1 and -tensor.ndim <= axis < tensor.ndim):
        axis = None
    low, high = gq.min_max(tensor, axis)
    if np.isinf([low, high]).any():
        raise ValueError("it holds values beyond float32's range")
    if settings.mode == "SCALED" and not settings.narrow_range and (low < 0).any():
        raise ValueError(
            f"it is negative in places, which SCALED {settings.type} would make zero; "
            "choose a signed --type or another --mode"
        )
    # Any narrower, and a step would be subnormal and count as zero.
    high = np.maximum(high, np.iinfo(settings.type[1:]).max * 2.0**-124)
    parts = gq.quantize(
        tensor,
        low,
        high,
        settings.type,
        settings.mode,
        narrow_range=settings.narrow_range,
        axis=axis,
        ensure_minimum_range=0,
    )
    entry = {"dtype": tensor.dtype.name, "axis": axis}
    restored = _restore(*parts, settings.mode, settings.narrow_range, entry)
    difference = np.subtract(restored, tensor, dtype=np.promote_types(tensor.dtype, np.float32))
    error = max(float(difference.max(initial=0)), -float(difference.min(initial=0)))
    return parts, entry, error


def _restore(
    codes: NDArray[Any],
    low: NDArray[Any],
    high: NDArray[Any],
    mode: str,
    narrow_range: bool,
    entry: dict[str, Any],
) -> NDArray[Any]:
    dtype = np.dtype(entry["dtype"])
    kernel_type = np.float32 if dtype == np.float64 else dtype
    values = gq.dequantize(
        codes, low, high, mode, axis=entry["axis"], narrow_range=narrow_range, dtype=kernel_type
    )
    # The outermost code may stand for a little more than the type can hold. The original did not.
    largest = np.nextafter(values.dtype.type(np.inf), values.dtype.type(0))
    return np.asarray(np.clip(values, -largest, largest, out=values), dtype)


def _read_header(path: Path, file: TensorFile) -> dict[str, Any]:
    if _KEY not in (metadata := file.metadata or {}):
        raise ValueError(f"{path} was not written by gpuquant quantize")
    try:
        header: dict[str, Any] = json.loads(metadata[_KEY])
        version = header["format"]
        is_whole = version != FORMAT_VERSION or (
            {"mode", "narrow_range", "metadata"} <= header.keys()
            and all(e["dtype"] in _FLOATS and "axis" in e for e in header["tensors"].values())
            and {part for n in header["tensors"] for part in (n, *_range_names(n))} <= {*file.names}
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        is_whole = False
    if not is_whole:
        raise ValueError(f"{path} has damaged gpuquant metadata, or lacks a tensor that it lists")
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format {version!r}, which needs a newer gpuquant")
    return header


def _range_names(name: str) -> tuple[str, str]:
    return f"{name}:min", f"{name}:max"


def _check_names(names: list[str]) -> None:
    reserved = {"__metadata__", *(part for name in names for part in _range_names(name))}
    if taken := sorted(reserved.intersection(names)):
        raise ValueError(
            f"name collision: the output format needs the name {taken[0]!r} for itself"
        )


def _with_progress(file: TensorFile, names: list[str]) -> Iterator[tuple[str, NDArray[Any]]]:
    with tqdm(names, unit="tensor", leave=False, disable=None) as progress:
        for name in progress:
            yield name, file.read(name)


def _print_row(name: str, tensor: NDArray[Any], stored_bytes: int, remark: str) -> None:
    sizes = f"{tensor.nbytes:>13,} -> {stored_bytes:>13,} bytes"
    tqdm.write(f"{sizes}  {remark:<19} {printable(name)} {tensor.dtype}{list(tensor.shape)}")
