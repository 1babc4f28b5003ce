"""All that a planner may know about an operand: everything but its values."""

import math
from typing import Any, NamedTuple, TypeAlias

from gpuquant.core.dtypes import DType
from gpuquant.core.geometry import Pieces
from gpuquant.core.pictures import Ragged

Array: TypeAlias = Any
"""A NumPy, CuPy, torch or other array. They share no base class."""
Order: TypeAlias = tuple[int, ...] | None
"""The axes of a dense array from outermost to innermost in memory, or None for C order."""


class OpenLength(int):
    """A length that a framework will know only when its graph runs."""


class Spec(NamedTuple):
    name: str
    """The argument's name, for error messages."""
    position: int
    """The operand's index among those of the call."""
    library: Any
    """The kind of array and its device: an arrays.Library."""
    dtype: DType
    shape: tuple[int, ...]
    label: str | None = None
    """The type of the codes that it holds, where its dtype does not say: "int4" or "qint8"."""
    strides: tuple[int, ...] | None = None
    """The strides in bytes, or None if the array is C-contiguous."""
    is_plain: bool = True
    """Whether a kernel can read its memory as it is: aligned, and with no pending negation."""
    is_writable: bool = True
    misalignment: int = 0
    """On a GPU, its address modulo 16, which limits the width of a kernel's accesses."""
    is_readable: bool = True
    """Whether the host may look at its values. On a GPU that would block the stream."""
    scalar_type: type | None = None
    """The operand's class, if it is a Python or NumPy scalar."""
    pieces: Pieces | Ragged | None = None
    """What stands in place of a shape, if the operand is a list of tensors or of images."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Order:
        """The order of its axes if it is a dense permutation, such as channels_last, or None."""
        strides = self.strides
        if strides is None:
            return None
        order = tuple(sorted(range(len(strides)), key=strides.__getitem__, reverse=True))
        return order if self.is_dense(order) else None

    def is_dense(self, order: Order) -> bool:
        """Whether its elements fill a stretch of memory, with the axes in that order."""
        if self.strides is None and order is None:
            return True
        wanted = self._replace(strides=dense_strides(self.shape, self.dtype, order))
        return self.steps == wanted.steps

    @property
    def steps(self) -> list[tuple[int, int]]:
        """The length and stride of each axis, but for those of length 1, whose stride is unused."""
        strides = self.strides or dense_strides(self.shape, self.dtype, None)
        return [step for step in zip(self.shape, strides, strict=True) if step[0] != 1]

    def levels(self, order: Order) -> list[tuple[int, int]]:
        """Like `steps`, in that order of axes, and with axes that lie end to end merged."""
        strides = self.strides or dense_strides(self.shape, self.dtype, None)
        levels: list[tuple[int, int]] = []
        for axis in order or range(len(self.shape)):
            length, stride = self.shape[axis], strides[axis]
            if length == 1:
                continue
            if levels and levels[-1][1] == length * stride:
                length *= levels.pop()[0]
            levels.append((length, stride))
        return levels

    @property
    def extent(self) -> tuple[int, int]:
        """Where its memory begins and ends, in bytes from its first element."""
        reaches = [(length - 1) * stride for length, stride in self.steps]
        before, after = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
        return before, after + self.dtype.itemsize


def dense_strides(shape: tuple[int, ...], dtype: DType, order: Order) -> tuple[int, ...]:
    strides, stride = [0] * len(shape), dtype.itemsize
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)
