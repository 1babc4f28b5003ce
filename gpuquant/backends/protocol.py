"""The primitives that a backend provides."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from gpuquant.arrays import Array, Library
from gpuquant.scheme import Layout, Scheme

Parameter: TypeAlias = float | Array
"""A Python float for all slices, or a dense array with one value for each."""


class Backend(Protocol):
    """Arrays arrive dense, checked, allocated and in `library`, which is on the backend's side."""

    def run(
        self,
        scheme: Scheme,
        layout: Layout,
        library: Library,
        inputs: Sequence[Array],
        parameters: Sequence[Parameter],
        results: Sequence[Array],
    ) -> None:
        """Maps the inputs, reduces them, or both. `results` is the output, then the reports."""

    def run_pitched(
        self,
        scheme: Scheme,
        layout: Layout,
        pitch: int,
        library: Library,
        input: Array,
        parameters: Sequence[Parameter],
        results: Sequence[Array],
    ) -> None:
        """Maps (rows, 1, length) into an output whose rows start `pitch` elements apart."""
