"""A format's codes as numbers, and the ways in which libraries pack them into bytes."""

from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import float32, quint8
from gpuquant.reference.block_formats import NF4_LEVELS
from gpuquant.testing.subject import NoResult, type_and_shape
from gpuquant.testing.views import Shape


class Packing(NamedTuple):
    starts_high: bool = False
    """Whether the first of two 4-bit codes is in the high half of their byte."""
    is_shifted: bool = False
    """Whether integers have the other signedness, as int4 has when it is stored plus 8."""


class Codebook:
    def __init__(self, code: str, is_packed: bool) -> None:
        self.name, self.is_packed, self.is_integer = code, is_packed, "int" in code
        self.dtype = None if code == "nf4" else np.dtype(code.replace("e2m1", "float4_e2m1fn"))
        self.patterns = np.arange(16 if is_packed else 256, dtype=quint8)
        with np.errstate(invalid="ignore"):
            self._table = (
                self.patterns.view(self.dtype).astype(float32) if self.dtype else NF4_LEVELS
            )
        self.levels = np.unique(self._table[np.isfinite(self._table)]) + 0
        self.midpoints = (self.levels[:-1] + self.levels[1:]) / 2
        self.top = float(self.levels[-1])

    @cached_property
    def packings(self) -> list[Packing]:
        choices = (False, True)[: 1 + self.is_packed], (False, True)[: 1 + self.is_integer]
        return [Packing(*choice) for choice in product(*choices)]

    def values(self, patterns: NDArray[Any], packing: Packing) -> NDArray[np.float32]:
        half = len(self.patterns) // 2
        return np.roll(self._table, half * packing.is_shifted)[patterns]  # type: ignore[no-any-return]

    def unpacked(self, codes: NDArray[Any], shape: Shape, packing: Packing) -> NDArray[Any]:
        """The bit pattern of each code, from bytes or from words of them."""
        rows, columns = shape
        if codes.size == rows * columns and codes.dtype.kind in "iu":
            return (codes.astype(quint8) & self.patterns[-1]).reshape(shape)  # type: ignore[no-any-return]
        if codes.dtype == self.dtype and codes.size == rows * columns:
            return (codes.view(quint8) & self.patterns[-1]).reshape(shape)  # type: ignore[no-any-return]
        length = columns // (1 + self.is_packed)
        whole_words = rows * (length + -length % codes.itemsize)
        if codes.dtype.kind not in "iu" or codes.nbytes not in (rows * length, whole_words):
            expected = f"{rows * columns} codes of {self.name}"
            raise NoResult("wrong type or size", type_and_shape(codes), expected)
        bytes_ = codes.ravel().view(quint8).reshape(rows, codes.nbytes // max(rows, 1))[:, :length]
        if not self.is_packed:
            return bytes_
        patterns, first = np.empty(shape, quint8), int(packing.starts_high)
        patterns[:, first::2], patterns[:, 1 - first :: 2] = bytes_ & 15, bytes_ >> 4
        return patterns

    def read(self, codes: NDArray[Any], shape: Shape, packing: Packing) -> NDArray[np.float32]:
        """The codes as numbers. 4-bit codes have no usual type, so they may also come as floats."""
        is_float = codes.dtype.name in ("float16", "bfloat16", "float32", "float64")
        if self.is_packed and is_float and codes.size == shape[0] * shape[1]:
            shift = (8 if self.name == "uint4" else -8) * packing.is_shifted
            return codes.astype(float32).reshape(shape) + np.float32(shift)  # type: ignore[no-any-return]
        return self.values(self.unpacked(codes, shape, packing), packing)

    def packed(self, patterns: NDArray[np.uint8], packing: Packing) -> NDArray[Any]:
        """Packs bit patterns into an array of the type and shape that gq.formats uses for codes."""
        if not self.is_packed:
            return patterns.view(self.name)
        first = int(packing.starts_high)
        return patterns[:, first::2] | patterns[:, 1 - first :: 2] << 4

    def describe(self, packing: Packing, shares_bytes: bool) -> str:
        text = self.name
        if packing.is_shifted:
            text += f" {'minus' if self.name == 'uint4' else 'plus'} {len(self.patterns) // 2}"
        if self.is_packed:
            half = "high" if packing.starts_high else "low"
            text += f", the first of two in the {half} half" if shares_bytes else ", not packed"
        return text
