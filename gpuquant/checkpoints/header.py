"""The file format: its metadata, and the names of ranges. docs/command-line.md specifies it."""

import json
from dataclasses import asdict, dataclass

from gpuquant.checkpoints.tensor_files import Metadata, TensorFile

FORMAT_VERSION = 1
FLOAT_DTYPES = ("float16", "bfloat16", "float32", "float64")
_KEY = "gpuquant"


@dataclass(frozen=True)
class Entry:
    """What restoring one tensor needs, beside its codes and ranges."""

    dtype: str
    axis: int | None


@dataclass(frozen=True)
class Header:
    mode: str
    narrow_range: bool
    tensors: dict[str, Entry]
    metadata: Metadata
    """That of the original file."""

    def as_metadata(self) -> dict[str, str]:
        # Sorted, because safetensors reads metadata in an order that differs from run to run.
        return {_KEY: json.dumps({"format": FORMAT_VERSION, **asdict(self)}, sort_keys=True)}


def range_names(name: str) -> tuple[str, str]:
    return f"{name}:min", f"{name}:max"


def check_storable(file: TensorFile) -> None:
    """Refuses a file that is in this format already, or that uses a name that it needs."""
    if _KEY in (file.metadata or {}):
        raise ValueError(f"{file.path} is already quantized; dequantize it first")
    reserved = {"__metadata__", *(part for name in file.names for part in range_names(name))}
    if taken := sorted(reserved.intersection(file.names)):
        raise ValueError(
            f"name collision: the output format needs the name {taken[0]!r} for itself"
        )


def read_header(file: TensorFile) -> Header:
    if _KEY not in (metadata := file.metadata or {}):
        raise ValueError(f"{file.path} was not written by gpuquant quantize")
    damaged = f"{file.path} has damaged gpuquant metadata, or lacks a tensor that it lists"
    try:
        fields = json.loads(metadata[_KEY])
        if (version := fields["format"]) == FORMAT_VERSION:
            entries = {name: Entry(e["dtype"], e["axis"]) for name, e in fields["tensors"].items()}
            header = Header(fields["mode"], fields["narrow_range"], entries, fields["metadata"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(damaged) from error
    if version != FORMAT_VERSION:
        raise ValueError(f"{file.path} has format {version!r}, which needs a newer gpuquant")
    listed = {part for name in entries for part in (name, *range_names(name))}
    if not listed <= {*file.names} or any(e.dtype not in FLOAT_DTYPES for e in entries.values()):
        raise ValueError(damaged)
    return header
