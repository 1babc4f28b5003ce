"""The description of a formula."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuquant.core.dtypes import DType


@dataclass(frozen=True, eq=False, slots=True)
class Scheme:
    """One formula for one set of types, as a C++ struct and as its NumPy reference.

    Backends cache by identity, so whoever makes schemes caches them too.
    """

    header: str
    """The file under kernels/schemes/ that defines the struct, without its suffix."""
    name: str
    template_arguments: "tuple[Scheme | DType | str | int, ...]"
    reference: Callable[..., tuple[Any, ...]]
    """Takes (outer, channels, inner) inputs, then (channels, 1) parameters. Returns the output, if
    there is one, then the reports."""
    input: DType
    output: DType | None
    parameters: tuple[DType, ...] = ()
    reports: tuple[DType, ...] = ()
    """The results that have one value for each slice, such as the range that it used."""
    inputs: int = 1
    shared_parameters: int = 0
    """The number of trailing parameters with one value for all slices, which may be in an array."""
    accumulator_bytes: int = 0
    """sizeof(Accumulator), for a scheme that reduces. The generated source asserts it."""
    finds_range: bool = False
    searches: bool = False
    """Whether it has BlockStats, and whether it has several candidates. These are asserted too."""
