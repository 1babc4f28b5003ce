"""Reads and writes named tensors: .safetensors, .npz and .npy."""

import tempfile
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

Tensors: TypeAlias = dict[str, NDArray[Any]]
NUMPY_SUFFIXES = (".npy", ".npz")


@dataclass(frozen=True)
class TensorFile:
    names: list[str]
    metadata: dict[str, str] | None
    read: Callable[[str], NDArray[Any]]
    """Loads one tensor, C-ordered and in native byte order."""


@contextmanager
def open_tensors(path: Path) -> Iterator[TensorFile]:
    with ExitStack() as stack:
        with _reading(path):
            names, metadata, load = _open(path, stack)
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"name collision: {path} holds {repeated[0]!r} twice")

        def read(name: str) -> NDArray[Any]:
            with _reading(path, name):
                tensor = load(name)
            return np.asarray(tensor, tensor.dtype.newbyteorder("="), order="C")

        yield TensorFile(names, metadata, read)


def _open(path: Path, stack: ExitStack) -> tuple[list[str], Any, Callable[[str], NDArray[Any]]]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        file = stack.enter_context(path.open("rb"))
        return [path.stem], None, lambda _: np.lib.format.read_array(file)
    if suffix == ".npz":
        archive = stack.enter_context(zipfile.ZipFile(path))
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        names = [member.removesuffix(".npy") for member in archive.namelist()]
        return names, None, lambda name: np.lib.format.read_array(archive.open(members[name]))
    # Not mapped, so that tensors already read do not stay in memory.
    tensors = stack.enter_context(safetensors.safe_open(path, "numpy", backend="pread"))

    def load(name: str) -> NDArray[Any]:
        if (dtype := tensors.get_slice(name).get_dtype()).startswith(("F8", "F6_", "F4")):
            raise NotImplementedError(f"it is already quantized, to {dtype}")
        return tensors.get_tensor(name)  # type: ignore[no-any-return]

    return tensors.offset_keys(), tensors.metadata(), load


@contextmanager
def _reading(path: Path, name: str | None = None) -> Iterator[None]:
    what = str(path) if name is None else f"tensor {name!r} of {path}"
    try:
        yield
    except Exception as error:  # Three parsers, each with exceptions of its own.
        raise ValueError(f"cannot read {what}: {_cause(path, error)}") from error


def _cause(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        start = file.read(256)
    is_pickle = (
        start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05") and start[8:9] != b"{"
    )
    if is_pickle or b"data.pkl" in start or "allow_pickle" in str(error):
        return "it is a pickle, which can run code; save it as safetensors"
    if isinstance(error, NotImplementedError | MemoryError):
        return str(error)
    return f"it is truncated, damaged, or not the .safetensors, .npy or .npz it should be ({error})"


def check_target(source: Path, target: Path) -> None:
    """Refuses a bad output path before any work is done."""
    if target.exists() and target.samefile(source):
        raise ValueError(f"{target} is the input; choose another output")
    if target.exists() and not target.is_file():
        raise ValueError(f"{target} exists and is not a regular file")
    if not target.resolve().parent.is_dir():
        raise ValueError(f"{target.parent} is not a directory")


def write_tensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None) -> None:
    """In the format that the suffix names, or else safetensors. It appears only when whole."""
    suffix, path = path.suffix.lower(), path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gpuquant-") as workshop:
        draft = Path(workshop, "draft")
        draft.touch()
        # safetensors would make the file private, whatever the umask.
        mode = (path if path.exists() else draft).stat().st_mode
        if suffix in NUMPY_SUFFIXES:
            _write_numpy(draft, suffix, tensors)
        else:
            try:
                safetensors.numpy.save_file(tensors, draft, metadata)
            except safetensors.SafetensorError as error:
                raise ValueError(f"cannot write {path}: {error}") from error
        draft.chmod(mode)
        draft.replace(path)


def _write_numpy(path: Path, suffix: str, tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        if tensor.dtype == ml_dtypes.bfloat16:
            raise ValueError(f"{suffix} cannot hold bfloat16 tensor {name!r}; write .safetensors")
    if suffix == ".npy":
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
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, tensor)
