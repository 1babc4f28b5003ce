"""Tensors at known places in safetensors files, so that threads can read and write their rows.

The library itself takes only a whole file's tensors at once.
"""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401 (it gives NumPy the names of its types)
import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import NUMPY
from gpuquant.core.dtypes import DType

_CODES = {
    **{"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16"},
    **{"float8_e4m3fn": "F8_E4M3", "int64": "I64", "int32": "I32", "int8": "I8", "uint8": "U8"},
}
_DTYPES = {code: np.dtype(name) for name, code in _CODES.items()}
_METADATA = "__metadata__"
_COPIED_AT_ONCE = 1 << 20


class Form(NamedTuple):
    code: str
    """Its type, as safetensors spells it."""
    shape: tuple[int, ...]
    nbytes: int

    @classmethod
    def of(cls, dtype: DType, shape: tuple[int, ...]) -> "Form":
        return cls(_CODES[dtype.name], shape, dtype.itemsize * math.prod(shape))

    @property
    def dtype(self) -> DType | None:
        """None for a type that is only ever copied."""
        return _DTYPES.get(self.code)


class Stored(NamedTuple):
    form: Form
    path: Path
    start: int

    def read(self, rows: range | None = None) -> NDArray[Any]:
        (count, *rest), dtype = self.form.shape, self.form.dtype
        assert dtype is not None
        rows = range(count) if rows is None else rows
        array: NDArray[Any] = NUMPY.empty((len(rows), *rest), dtype)
        self._read_into(array, rows.start * self.form.nbytes // count)
        return array

    def write(self, array: NDArray[Any], first_row: int = 0) -> None:
        self._write(array, first_row * self.form.nbytes // self.form.shape[0])

    def copy_to(self, target: "Stored", part: range) -> None:
        """Copies a range of this tensor's bytes to the same place in `target`."""
        buffer = np.empty(min(_COPIED_AT_ONCE, len(part)), np.uint8)
        for start in part[::_COPIED_AT_ONCE]:
            self._read_into(piece := buffer[: part.stop - start], start)
            target._write(piece, start)

    def _read_into(self, array: NDArray[Any], offset: int) -> None:
        with self.path.open("rb") as file:
            file.seek(self.start + offset)
            if file.readinto(_bytes_of(array)) != array.nbytes:
                raise ValueError(f"{self.path} was cut short while it was being read")

    def _write(self, array: NDArray[Any], offset: int) -> None:
        with self.path.open("r+b") as file:
            file.seek(self.start + offset)
            file.write(_bytes_of(array))


def _bytes_of(array: NDArray[Any]) -> Any:
    return array.reshape(-1).view(np.uint8).data


def read_header(path: Path) -> tuple[dict[str, Stored], dict[str, str]]:
    """The tensors and the metadata of a file, which safetensors must already have validated."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    metadata, tensors = header.pop(_METADATA, None) or {}, {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        form = Form(entry["dtype"], tuple(entry["shape"]), end - start)
        tensors[name] = Stored(form, path, 8 + length + start)
    return dict(sorted(tensors.items(), key=lambda item: item[1].start)), metadata


def create(path: Path, forms: Mapping[str, Form], metadata: Mapping[str, str]) -> dict[str, Stored]:
    """Writes the header, and leaves room for the tensors."""
    header: dict[str, Any] = {_METADATA: dict(sorted(metadata.items()))}
    starts, size = {}, 0
    # With the widest types first, every tensor is aligned.
    for name in sorted(
        forms, key=lambda n: (-forms[n].nbytes / max(math.prod(forms[n].shape), 1), n)
    ):
        code, shape, nbytes = forms[name]
        header[name] = {"dtype": code, "shape": shape, "data_offsets": (size, size + nbytes)}
        starts[name], size = size, size + nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(path, 8 + len(text) + size)
    return {
        name: Stored(forms[name], path, 8 + len(text) + start) for name, start in starts.items()
    }
