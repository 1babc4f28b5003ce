"""What gpuquant needs from an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from gpuquant.dtypes import DType, labelled_bytes

Array: TypeAlias = Any
"""A NumPy, CuPy, torch or JAX array. They share no base class."""


class Library(ABC):
    """One library's arrays on one device."""

    name: str
    device: int | None = None
    """The CUDA device, or None for the host."""
    export: Callable[[list[Array]], list[Array]] | None = None
    """Turns results into the caller's kind of array, where the work is done on another kind."""

    @abstractmethod
    def address(self, array: Array) -> int: ...

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array: ...

    @abstractmethod
    def dense(self, array: Array, dtype: DType) -> Array:
        """The array itself if it is C-contiguous, naturally aligned and of dtype, else a copy."""

    @abstractmethod
    def to_numpy(self, array: Array) -> NDArray[Any]:
        """A view of a host array, or a blocking copy of a device array."""

    @abstractmethod
    def from_numpy(self, array: NDArray[Any]) -> Array:
        """Takes over an array that nothing else will change. Never blocks."""

    def empty_output(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """As empty, for a result that may be large."""
        return self.empty(shape, dtype)

    def addresses(self, arrays: Sequence[Array]) -> list[int]:
        return [*map(self.address, arrays)]

    def reinterpret(self, array: Array, dtype: DType) -> Array:
        return array.view(dtype)

    def typed(self, codes: Array, code: DType, shape: tuple[int, ...]) -> Array:
        """Bytes of FP8 or packed 4-bit codes, as an array that knows their type."""
        return codes.view(labelled_bytes(code))

    def carve(
        self, flat: Array, parts: Sequence[tuple[int, int]], shapes: Sequence[tuple[int, ...]]
    ) -> list[Array]:
        """Views of a flat array, each at an offset and of a size."""
        return [
            flat[at : at + size].reshape(shape)
            for (at, size), shape in zip(parts, shapes, strict=True)
        ]

    @abstractmethod
    def holds(self, array: Array, shape: tuple[int, ...], dtype: DType) -> bool:
        """Whether one of the library's own arrays is dense, on this device, and as described."""

    def unstack(self, vector: Array) -> Sequence[Array]:
        """A 0-d view of each element."""
        return [vector[index, ...] for index in range(len(vector))]

    def dtype(self, array: Array) -> DType:
        return array.dtype  # type: ignore[no-any-return]

    def strides(self, array: Array) -> tuple[int, ...]:
        """In bytes."""
        return array.strides  # type: ignore[no-any-return]

    def is_plain(self, array: Array) -> bool:
        """Whether its memory holds its values, with no negation still to be applied."""
        return True

    def is_writable(self, array: Array) -> bool:
        return True

    def assign(self, target: Array, source: Array) -> None:
        """Completes a write to `target`. `source` is the target itself if a kernel wrote to it."""
        if target is not source:
            target[...] = source

    def stream(self) -> int | None:
        """The stream to launch on, or None for CuPy's current one."""
        return None

    def wait(self) -> None:  # noqa: B027 (the host has nothing to wait for)
        """Blocks until the device has finished the work of all its streams."""

    def __str__(self) -> str:
        return f"{self.name} on {'the host' if self.device is None else f'GPU {self.device}'}"
