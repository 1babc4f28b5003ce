"""Quantizes and restores whole files, one tensor at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import NDArray

import gpuquant as gq
from gpuquant.checkpoints import selection
from gpuquant.checkpoints.codec import Encoded, decode, decode_blocks, encode, encode_blocks
from gpuquant.checkpoints.drafts import new_file
from gpuquant.checkpoints.file_types import output_type
from gpuquant.checkpoints.foreign import refuse_foreign
from gpuquant.checkpoints.header import (
    BlockEntry,
    Entry,
    Header,
    check_storable,
    read_header,
    stored_names,
)
from gpuquant.checkpoints.settings import Settings
from gpuquant.checkpoints.tensor_files import Tensors, open_tensors, write_tensors
from gpuquant.formats.quantized import ARRAYS

Progress: TypeAlias = Callable[[list[str]], Iterable[str]]
"""Wraps the names of the tensors as they are worked through, as tqdm does."""


@dataclass(frozen=True)
class TensorReport:
    name: str
    dtype: str
    shape: tuple[int, ...]
    original_bytes: int
    stored_bytes: int
    kept_because: str | None = None
    """None if the tensor was quantized."""
    axis: int | None = None
    max_error: float = 0.0


def quantize_file(
    source: Path, target: Path, settings: Settings, backend: str, progress: Progress = iter
) -> list[TensorReport]:
    """Writes `target` as safetensors, and returns what became of each tensor.

    Raises ValueError or OSError for a file or a request that it refuses, and then writes nothing.
    """
    file_type = output_type(target, allow_numpy=False)
    stored: Tensors = {}
    entries: dict[str, Entry | BlockEntry] = {}
    reports = []
    with gq.use_backend(backend), open_tensors(source) as file, new_file(target, source) as draft:
        check_storable(file, ARRAYS if settings.format else ("min", "max"))
        refuse_foreign(file)
        kept = selection.matching("--keep", settings.keep, file.names)
        forced = selection.matching("--force", settings.force, file.names)
        for name in progress(file.names):
            tensor, force = file.read(name), name in forced
            with _naming(name):
                outcome = (
                    selection.reason_from_type(tensor)
                    or ("--keep" if name in kept else None)
                    or (None if force else selection.reason_from_role(name, tensor))
                    or (encode_blocks if settings.format else encode)(
                        tensor, settings, backend, force=force
                    )
                )
            if isinstance(outcome, Encoded):
                stored.update(zip(stored_names(name, outcome.entry), outcome.parts, strict=True))
                entries[name] = outcome.entry
            else:
                stored[name] = tensor
            reports.append(_report(name, tensor, outcome))
        header = Header(settings.mode, settings.narrow_range, entries, file.metadata)
        write_tensors(draft, file_type, stored, header.as_metadata())
    return reports


def dequantize_file(source: Path, target: Path, backend: str, progress: Progress = iter) -> None:
    """Restores what quantize_file wrote, as .npy or .npz by the suffix, or else as safetensors."""
    file_type = output_type(target, allow_numpy=True)
    restored: Tensors = {}
    with gq.use_backend(backend), open_tensors(source) as file, new_file(target, source) as draft:
        header = read_header(file)
        ranges = {part for item in header.tensors.items() for part in stored_names(*item)[1:]}
        for name in progress([name for name in file.names if name not in ranges]):
            if entry := header.tensors.get(name):
                parts = tuple(map(file.read, stored_names(name, entry)))
                with _naming(name):
                    restored[name] = (
                        decode_blocks(parts, entry)
                        if isinstance(entry, BlockEntry)
                        else decode(parts, entry, header.mode, header.narrow_range)
                    )
            else:
                restored[name] = file.read(name)
        write_tensors(draft, file_type, restored, header.metadata)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as cause:
        raise ValueError(f"tensor {name!r}: {cause}") from cause


def _report(name: str, tensor: NDArray[Any], outcome: Encoded | str) -> TensorReport:
    original = (name, tensor.dtype.name, tensor.shape, tensor.nbytes)
    if isinstance(outcome, str):
        return TensorReport(*original, tensor.nbytes, kept_because=outcome)
    stored_bytes = sum(part.nbytes for part in outcome.parts)
    return TensorReport(
        *original,
        stored_bytes,
        axis=getattr(outcome.entry, "axis", None),
        max_error=outcome.max_error,
    )
