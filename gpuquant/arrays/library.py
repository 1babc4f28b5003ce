"""What gpuquant needs from an array library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import DType, quint8
from gpuquant.core.spec import Array, Order

Signature: TypeAlias = tuple[
    "Library", Any, tuple[int, ...], tuple[tuple[int, ...] | None, bool, bool, int] | None
]
"""What a call's plan depends on, in a form that is quick to make and to hash: the library, its own
name for the type, the shape, and the layout. The layout is None for an ordinary contiguous array,
and else the strides, is_plain, is_writable and misalignment of a Spec."""
ORDINARY = (None, True, True, 0)
"""The layout that None stands for."""


class Library(ABC):
    """One library's arrays on one device."""

    name: str
    device: int | None = None
    """The CUDA device, or None for the host."""
    address: Callable[[Array], int]
    has_float8 = False
    """Whether its `labelled` FP8 codes are arrays of that dtype."""
    note_write: Callable[[Array], None] | None = None
    """Tells the library that a kernel has changed one of its arrays, if it needs to know."""

    @abstractmethod
    def allocator(self, shape: tuple[int, ...], dtype: DType, order: Order) -> Callable[[], Array]:
        """A function that makes such an array, uninitialised. The device must be current.

        It is a partial and no closure, so that its sizes can be Symbols.
        """

    @abstractmethod
    def to_numpy(self, array: Array) -> NDArray[Any]:
        """A view of a host array, or a blocking copy of a device array."""

    @abstractmethod
    def from_numpy(self, array: NDArray[Any]) -> Array:
        """Takes over a contiguous array that nothing else will change. Never blocks."""

    def decode_type(self, type: Any) -> tuple[DType, str | None]:
        """The dtype and label that a signature's type stands for."""
        return (quint8, type) if isinstance(type, str) else (type, None)

    def labelled(self, codes: Array, label: str) -> Array:
        """A view of bytes that knows which FP8 or 4-bit codes they hold."""
        return codes.view(labelled_bytes(label))

    @abstractmethod
    def assign(self, target: Array, source: Array) -> None:
        """Copies, converting the type and the layout."""

    def current(self) -> AbstractContextManager[Any]:
        """Makes the device current."""
        return nullcontext()

    def wait(self) -> None:  # noqa: B027 (the host has nothing to wait for)
        """Blocks until the device has finished the work of all its streams."""

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        with self.current():
            return self.allocator(shape, dtype, None)()

    def views(
        self, flat: Array, starts: Iterable[int], shapes: Iterable[tuple[int, ...]]
    ) -> list[Array]:
        """Contiguous parts of a contiguous vector."""
        places = zip(starts, shapes, strict=True)
        return [flat[start : start + math.prod(shape)].reshape(shape) for start, shape in places]

    def dense(self, array: Array, signature: Signature, dtype: DType) -> Array:
        """The array itself if it is C-contiguous and of that type, or else such a copy."""
        _, kind, shape, layout = signature
        strides, is_plain, *_ = layout or ORDINARY
        if strides is None and is_plain and self.decode_type(kind)[0] == dtype:
            return array
        copy = self.empty(tuple(shape), dtype)
        self.assign(copy, array)
        return copy

    def __str__(self) -> str:
        return f"{self.name} on {'the host' if self.device is None else f'GPU {self.device}'}"


@cache
def labelled_bytes(label: str) -> DType:
    """uint8 that says which codes it holds. Views, copies and pickles keep a dtype's metadata."""
    return np.dtype(np.uint8, metadata={"gpuquant": label})


def in_order(
    allocate: Callable[[tuple[int, ...]], Callable[[], Array]], shape: tuple[int, ...], order: Order
) -> Callable[[], Array]:
    """An allocator for any order of the axes, from allocate(shape), which gives one for C order."""
    if order is None:
        return allocate(shape)
    empty = allocate(tuple(shape[axis] for axis in order))
    inverse = tuple(map(order.index, range(len(order))))
    return partial(_transposed, empty, inverse)


def _transposed(allocate: Callable[[], Array], axes: tuple[int, ...]) -> Array:
    return allocate().transpose(axes)
