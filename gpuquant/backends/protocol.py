"""The primitives that a backend provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

from gpuquant.arrays import Array, Library
from gpuquant.geometry import Geometry
from gpuquant.scheme import Scheme

Parameter: TypeAlias = float | Array
"""A Python float for all slices, or a dense array with one value for each."""


class Backend(ABC):
    """Arrays arrive dense, checked, allocated and in `library`, which is on the backend's side."""

    @abstractmethod
    def run(
        self,
        scheme: Scheme,
        geometry: Geometry,
        library: Library,
        inputs: Sequence[Array],
        parameters: Sequence[Parameter],
        results: Sequence[Array],
    ) -> None:
        """Maps the inputs, reduces them, or both. `results` is the output, then the reports."""

    @abstractmethod
    def run_many(
        self,
        reduce: Scheme,
        convert: Scheme,
        library: Library,
        inputs: Sequence[Array],
        options: Sequence[float],
        parts: Sequence[tuple[int, int]],
        results: Sequence[Array],
    ) -> None:
        """Reduces each input, then converts it with what that reported, followed by `options`.

        The output is flat, and `parts` has each input's offset in it, a multiple of 16, and size.
        The reports have one value for each input.
        """
