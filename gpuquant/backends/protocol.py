"""The primitives that a backend provides."""

import math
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

    def run_many(
        self,
        reduce: Scheme,
        convert: Scheme,
        library: Library,
        inputs: Sequence[Array],
        options: Sequence[float],
        offsets: Sequence[int],
        results: Sequence[Array],
    ) -> None:
        """Reduces each input, then converts it with what that reported, followed by `options`.

        The output is flat, and each input's part starts at its offset, a multiple of 16. The
        reports have one value for each input.
        """
        output, *reports = results
        found = [library.empty((), dtype) for dtype in reduce.reports]
        for index, (array, offset) in enumerate(zip(inputs, offsets, strict=True)):
            size = math.prod(array.shape)
            parts = [output[offset : offset + size], *(r[index : index + 1] for r in reports)]
            self.run(reduce, (1, 1, size), library, [array], (), found)
            self.run(convert, (1, 1, size), library, [array], (*found, *options), parts)
