"""The file format: its metadata, and the names of ranges. docs/command-line.md specifies it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gpuquant.checkpoints.tensor_files import Metadata, TensorFile
from gpuquant.formats.presets import format_of

_VERSIONS = (1, 2)
"""Version 2 adds block formats. A file without them is written as 1, which every release reads."""
FLOAT_DTYPES = ("float16", "bfloat16", "float32", "float64")
_KEY = "gpuquant"


@dataclass(frozen=True)
class Entry:
    """What restoring one tensor needs, beside its codes and ranges."""

    dtype: str
    axis: int | None

    @property
    def parts(self) -> tuple[str, ...]:
        return "min", "max"


@dataclass(frozen=True)
class BlockEntry:
    """What restoring a tensor in a block format needs, beside its codes and scales."""

    dtype: str
    shape: tuple[int, ...]
    format: str
    block: int | str

    @property
    def parts(self) -> tuple[str, ...]:
        preset = format_of(self.format)
        more = ["global_scale"] * preset.has_global_scale + ["zero_points"] * preset.has_zero_points
        return "scales", *more


@dataclass(frozen=True)
class Header:
    mode: str
    narrow_range: bool
    tensors: dict[str, Entry | BlockEntry]
    metadata: Metadata
    """The original file's metadata, which `dequantize_file` puts back."""

    def as_metadata(self) -> dict[str, str]:
        version = 1 + any(isinstance(entry, BlockEntry) for entry in self.tensors.values())
        # Sorted, because safetensors reads metadata in an order that differs from run to run.
        return {_KEY: json.dumps({"format": version, **asdict(self)}, sort_keys=True)}


def stored_names(name: str, entry: Entry | BlockEntry) -> list[str]:
    """The names in the file of a tensor's codes, and then of its ranges or scales."""
    return [name, *(f"{name}:{part}" for part in entry.parts)]


def check_storable(file: TensorFile, parts: Sequence[str] = ()) -> None:
    """Refuses a file that gpuquant has quantized, or that uses a name which the output needs."""
    if _KEY in (file.metadata or {}):
        raise ValueError(f"{file.path} is already quantized; dequantize it first")
    reserved = ["__metadata__", *(f"{name}:{part}" for name in file.names for part in parts)]
    refuse_taken(reserved, file.names)


def refuse_taken(needed: Iterable[str], names: Iterable[str]) -> None:
    if taken := sorted({*needed}.intersection(names)):
        raise ValueError(
            f"name collision: the output format needs the name {taken[0]!r} for itself"
        )


def read_header(file: TensorFile) -> Header:
    if _KEY not in (metadata := file.metadata or {}):
        raise ValueError(f"{file.path} was not written by gpuquant quantize")
    damaged = f"{file.path} has damaged gpuquant metadata, or lacks a tensor that it lists"
    try:
        fields = json.loads(metadata[_KEY])
        if (version := fields["format"]) in _VERSIONS:
            entries = {name: _entry(e) for name, e in fields["tensors"].items()}
            header = Header(fields["mode"], fields["narrow_range"], entries, fields["metadata"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(damaged) from error
    if version not in _VERSIONS:
        raise ValueError(f"{file.path} has format {version!r}, which needs a newer gpuquant")
    listed = {part for name, entry in entries.items() for part in stored_names(name, entry)}
    if not listed <= {*file.names} or any(e.dtype not in FLOAT_DTYPES for e in entries.values()):
        raise ValueError(damaged)
    return header


def _entry(fields: dict[str, Any]) -> Entry | BlockEntry:
    if "format" not in fields:
        return Entry(fields["dtype"], fields["axis"])
    return BlockEntry(fields["dtype"], tuple(fields["shape"]), fields["format"], fields["block"])
