"""Reads and writes named tensors: .safetensors, .npz and .npy."""

import json
import stat
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from gpuquant.checkpoints.file_types import input_type

Tensors: TypeAlias = dict[str, NDArray[Any]]
Metadata: TypeAlias = dict[str, str] | None
_Loader: TypeAlias = Callable[[str], NDArray[Any]]


@dataclass(frozen=True)
class TensorFile:
    path: Path
    names: list[str]
    metadata: Metadata
    read: _Loader
    """Loads one tensor, C-ordered and in native byte order."""


class _UnsupportedError(Exception):
    """The file is sound, but holds something that cannot be read here."""


@contextmanager
def open_tensors(path: Path) -> Iterator[TensorFile]:
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError(f"{path} is not a regular file; give one file of weights, or a folder")
    opener = {
        "npy": _open_npy,
        "npz": _open_npz,
        "safetensors": _open_safetensors,
    }
    open_file = opener[input_type(path)]
    with ExitStack() as stack:
        with _reading(str(path)):
            names, metadata, load = open_file(path, stack)
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"name collision: {path} holds {repeated[0]!r} twice")

        def read(name: str) -> NDArray[Any]:
            with _reading(f"tensor {name!r} of {path}"):
                tensor = load(name)
            return np.asarray(tensor, tensor.dtype.newbyteorder("="), order="C")

        yield TensorFile(path, names, metadata, read)


def _open_npy(path: Path, stack: ExitStack) -> tuple[list[str], Metadata, _Loader]:
    return [path.stem], None, lambda _: np.load(path)


def _open_npz(path: Path, stack: ExitStack) -> tuple[list[str], Metadata, _Loader]:
    archive = stack.enter_context(zipfile.ZipFile(path))
    members = [member.filename for member in archive.infolist() if not member.is_dir()]
    if others := [member for member in members if not member.endswith(".npy")]:
        raise _UnsupportedError(f"it is a zip archive, but no .npz: it holds {others[0]!r}")
    names = [member.removesuffix(".npy") for member in members]
    return names, None, lambda name: np.lib.format.read_array(archive.open(f"{name}.npy"))


def _open_safetensors(path: Path, stack: ExitStack) -> tuple[list[str], Metadata, _Loader]:
    # The file is not memory-mapped, so that tensors already read do not stay in memory.
    tensors = stack.enter_context(safetensors.safe_open(path, "numpy", backend="pread"))

    def load(name: str) -> NDArray[Any]:
        if (dtype := tensors.get_slice(name).get_dtype()).startswith(("F8", "F6_", "F4")):
            raise _UnsupportedError(f"it is already quantized, to {dtype}")
        return tensors.get_tensor(name)  # type: ignore[no-any-return]

    return tensors.offset_keys(), tensors.metadata(), load


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each of the three parsers raises its own exceptions.
        if isinstance(error, _UnsupportedError | MemoryError | OSError):
            cause = str(error) or type(error).__name__
        elif "allow_pickle" in str(error):
            cause = "it is a pickle, which can run code; save it as safetensors"
        else:
            cause = f"it is truncated or damaged ({error})"
        raise ValueError(f"cannot read {what}: {cause}") from error


def write_tensors(path: Path, file_type: str, tensors: Tensors, metadata: Metadata) -> None:
    """The same tensors always give the same bytes."""
    if file_type != "safetensors":
        _write_numpy(path, file_type, tensors)
        return
    try:
        safetensors.numpy.save_file(tensors, path, metadata)
    except safetensors.SafetensorError as error:
        raise ValueError(f"cannot write {path.name}: {error}") from error
    _sort_metadata(path)


def _sort_metadata(path: Path) -> None:
    """safetensors writes the keys in the order of a hash table, which differs from run to run."""
    with path.open("r+b") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
        if len(header.get("__metadata__", ())) > 1:
            header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
            # JSON has no shorter spelling, so this fits where the header was.
            text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
            file.seek(8)
            file.write(text.ljust(length))


def _write_numpy(path: Path, file_type: str, tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        if tensor.dtype == ml_dtypes.bfloat16:
            raise ValueError(
                f".{file_type} cannot hold bfloat16 tensor {name!r}; write .safetensors"
            )
    if file_type == "npy":
        if len(tensors) != 1:
            raise ValueError(
                f".npy holds one tensor, not {len(tensors)}; write .npz or .safetensors"
            )
        with path.open("wb") as file:
            np.save(file, next(iter(tensors.values())))
        return
    # np.savez would take tensors named "file" or "allow_pickle" for its own arguments.
    with zipfile.ZipFile(path, "w") as archive:
        for name, tensor in tensors.items():
            undated = zipfile.ZipInfo(f"{name}.npy")
            with archive.open(undated, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, tensor)
