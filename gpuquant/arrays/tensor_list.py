"""Many tensors as one operand."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays.library import Library
from gpuquant.core.dtypes import DType
from gpuquant.core.geometry import Pieces
from gpuquant.core.spec import Array

_PIECE_SIZE = 1 << 14
"""In elements: enough work for a GPU's thread block, and a multiple of any pack."""


class ArrayList(ABC):
    """Arrays of one library, which a kernel finds through a table."""

    library: Library
    arrays: Sequence[Array]

    @abstractmethod
    def signature(self) -> tuple[Library, DType, Any, None]:
        """The list's Signature, which has a description of the whole list in place of a shape."""

    @abstractmethod
    def table(self) -> NDArray[Any]:
        """The kernel's input."""

    @abstractmethod
    def to(self, library: Library) -> Self:
        """The same list in another library."""

    def _copies_in(self, library: Library) -> list[Array]:
        return [library.from_numpy(self.library.to_numpy(a).copy()) for a in self.arrays]


class TensorList(ArrayList):
    """Contiguous arrays of one library and type, and where each goes in one flat output."""

    def __init__(
        self,
        library: Library,
        dtype: DType,
        arrays: Sequence[Array],
        shapes: Sequence[tuple[int, ...]],
    ) -> None:
        self.library, self.dtype, self.arrays, self.shapes = library, dtype, arrays, shapes
        self._addresses = np.fromiter(map(library.address, arrays), np.int64, len(arrays))
        self.sizes = np.fromiter(map(math.prod, shapes), np.int64, len(arrays))
        self.offsets = _starts((self.sizes + 15) & -16)
        # An empty tensor gets a piece too, which reports its range.
        self._counts = np.maximum((self.sizes + (_PIECE_SIZE - 1)) // _PIECE_SIZE, 1)
        self._first_pieces = _starts(self._counts)

    def signature(self) -> tuple[Library, DType, Pieces, None]:
        is_aligned = not np.bitwise_or.reduce(self._addresses) & 15
        totals = self._first_pieces.item(-1), self.offsets.item(-1)
        return self.library, self.dtype, Pieces(len(self.arrays), *totals, is_aligned), None

    def to(self, library: Library) -> Self:
        return type(self)(library, self.dtype, self._copies_in(library), self.shapes)

    def table(self) -> NDArray[Any]:
        """The words of a PieceTable (kernels/job.cuh)."""
        tensors = np.arange(len(self.arrays)).repeat(self._counts)
        starts = (np.arange(len(tensors)) - self._first_pieces[tensors]) * _PIECE_SIZE
        table = np.empty(4 * len(tensors) + len(self._first_pieces), np.int64)
        pieces, table[4 * len(tensors) :] = table[: 4 * len(tensors)], self._first_pieces
        pieces[0::4] = self._addresses[tensors] + starts * self.dtype.itemsize
        pieces[1::4] = self.offsets[tensors] + starts
        pieces[2::4] = np.minimum(self.sizes[tensors] - starts, _PIECE_SIZE)
        pieces[3::4] = tensors
        return table


def _starts(lengths: NDArray[Any]) -> NDArray[Any]:
    """Where each length starts when they are laid end to end, and then where the last ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=starts[1:])
    return starts
