"""What check_quantizer reports."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.testing.compare import show


@dataclass(frozen=True)
class Fault:
    """One way in which a quantizer fails, with a smallest input that shows it.

    Attributes
    ----------
    kind : str
        "wraps", "overflows", "saturates wrongly", "truncates", "wrong at ties only", "wrong",
        "mixes up neighbours", "wrong in the tail", "ignores strides", "wrong when misaligned",
        "changes its input", "wrong type or size" or "raises".
    check : str
        The part of the check that found it.
    input : NumPy array
        With the strides and the offset that the function saw.
    scale, zero_point : float, int
        The other two arguments.
    index : tuple of int, or None
        The wrong element. None if the function gave no codes.
    actual, expected
        The two codes there. For "raises", `actual` is the error's text.
    count, compared : int
        How many codes differ in that part of the check, and out of how many.
    largest_difference : float
        Between two codes, or for FP8 between their values.
    """

    kind: str
    check: str
    input: NDArray[Any] = field(compare=False)
    scale: float
    zero_point: int
    index: tuple[int, ...] | None
    actual: Any
    expected: Any
    count: int = 0
    compared: int = 0
    largest_difference: float = 0

    def __str__(self) -> str:
        call = f"scale {self.scale!r}, zero point {self.zero_point}"
        x = self.input
        array = f"float32{list(x.shape)}"
        if not x.flags.c_contiguous:
            array += f" with strides {[stride // x.itemsize for stride in x.strides]}"
        if self.check == "alignment":
            array += f" that starts {x.ctypes.data % 16} bytes past a multiple of 16"
        if self.index is None:
            values = f" holding {show(x.ravel()[0])}" if x.size == 1 else ""
            wanted = "" if self.expected is None else f", expected {self.expected}"
            return f"{self.kind}: {self.actual}{wanted}\n  for {array}{values}, {call}"
        value = show(np.float32(x[self.index]))
        where = "" if x.size == 1 else f" at {list(self.index)} of {array}"
        return (
            f"{self.kind}: {self.count:,} of {self.compared:,} codes differ, "
            f"by at most {self.largest_difference:.10g}\n"
            f"  x = {value}{where}, {call}: gives {self.actual}, expected {self.expected}"
        )


@dataclass(frozen=True, repr=False)
class Report:
    """What `check_quantizer` found. Print it, or pass it as the message of an assertion.

    Attributes
    ----------
    dtype : str
    rounding : str or None
        The `rounding` of `gq.affine.quantize` that gives the function's code for every value
        within the range, or None if none does.
    nearest_rounding : str
        The one with the fewest differences, which faults are measured against.
    faults : list of Fault
        Empty for a sound function.
    nan : str
        What NaN becomes. Runtimes disagree on that, so it is never a fault.
    compared : dict
        How many codes each part of the check compared.
    not_tried : list of str
        Views that the function's kind of array cannot make, and parts that an earlier fault
        left nothing to try with.
    """

    dtype: str
    rounding: str | None
    nearest_rounding: str
    faults: list[Fault]
    nan: str
    compared: dict[str, int]
    not_tried: list[str]

    def __repr__(self) -> str:
        count = len(self.faults)
        verdict = f"{count} fault{'s' * (count > 1)}" if count else "no fault"
        if not any(self.compared.values()):
            hint = "it gets flat float32 arrays, which are NumPy's unless to_array converts them"
            return "\n".join([f"{self.dtype} quantizer: no codes; {hint}", *map(str, self.faults)])
        lines = [
            f"{self.dtype} quantizer: {verdict} in {sum(self.compared.values()):,} codes",
            f"rounding: {self.rounding or f'none of ours; nearest is {self.nearest_rounding}'}",
            f"NaN: {self.nan}",
            *([f"not tried: {', '.join(self.not_tried)}"] if self.not_tried else []),
            *map(str, self.faults),
        ]
        return "\n".join(lines)
