"""What a public function hands to a backend: a formula, and the shape of the data."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpuquant.dtypes import DType


@dataclass(eq=False, slots=True)
class Scheme:
    """One formula for one set of types, as a C++ struct and as its NumPy reference.

    Backends cache by identity, so whoever makes schemes caches them too.
    """

    header: str
    """The file under kernels/schemes/ that defines the struct, without its suffix."""
    name: str
    template_arguments: tuple[DType | str | int, ...]
    reference: Callable[..., tuple[Any, ...]]
    """Takes (outer, channels, inner) inputs, then (channels, 1) parameters. Returns the output, if
    there is one, then the reports."""
    input: DType
    output: DType | None
    parameters: tuple[DType, ...] = ()
    reports: tuple[DType, ...] = ()
    inputs: int = 1
    tally_size: int = 0
    """sizeof(Tally) for a scheme that reduces."""
    job: struct.Struct = field(init=False)
    """The layout of Job in kernels/job.cuh."""

    def __post_init__(self) -> None:
        addresses = self.inputs + (self.output is not None) + len(self.reports)
        self.job = struct.Struct(f"={addresses}Q" + ("Qd" * len(self.parameters) or "16x"))
