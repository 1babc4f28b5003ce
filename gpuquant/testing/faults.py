"""What a check reports."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from gpuquant.core.options import check_choice

USUAL_CAUSES = {
    "wraps": "a conversion to integers before the clamp",
    "overflows": "no clamp, or a sum or product beyond the input's type",
    "saturates wrongly": "a narrower range, such as -127 to 127",
    "truncates": "a cast with no rounding",
    "wrong at ties only": "an approximate division or logarithm, or floor(v + 0.5)",
    "wrong": "another formula, such as one that ignores the zero point",
    "mixes up neighbours": "lanes or nibbles packed in another order",
    "not all written": "a grid, a loop or a mask that ends too soon",
    "wrong scales": "another divisor, bias or rounding than the format's",
    "wrong global scale": "a peak over part of the tensor, or another divisor than 448 * 6",
    "wrong zero points": "a cast with no rounding, or a wrong sign",
    "peak keeps its sign": "max(x) in place of max(abs(x))",
    "peak of part of a block": "a reduction that leaves out lanes, warps or turns of a loop",
    "scale rounded after the codes": "codes computed before the scale was cast to its type",
    "scales in the wrong place": "a wrong stride for the scales, or rows and blocks swapped",
    "unwritten padding": "scales allocated with empty() in place of zeros()",
    "zeros give NaN": "0 / 0, with no floor on the scale",
    "wrong for tiny values": "a scale that underflows, or a reciprocal that overflows",
    "wrong in the tail": "a vector loop with no remainder, or another formula for it",
    "wrong in odd shapes": "a grid that is rounded down, or a missing bounds check",
    "wrong short last block": "a missing mask, so that the block reads on into the next row",
    "wrong in wide rows": "one thread for each column, with no loop",
    "wrong in many rows": "rows in the grid's y or z, which end at 65,535",
    "wrong past 2^31 elements": "an index of 32 bits",
    "ignores strides": "a raw pointer to a view",
    "wrong when misaligned": "wide loads",
    "varies between runs": "a race, such as a missing barrier, or memory that is not cleared",
    "ignores the current stream": "a launch on the default stream",
    "fails under graph replay": "a wait for the GPU, or a buffer that is cleared only once",
    "changes its input": "an operation in place, such as x /= scale",
    "wrong type or size": "a missing cast, or results in another order",
    "raises": "an assertion, or a grid of no blocks for an empty array",
    "crashes": "an access out of bounds",
    "hangs": "a barrier that some threads skip, or a loop that never ends",
}
WITHOUT_RESULT = ("wrong type or size", "raises", "crashes", "hangs")
"""These faults can happen anywhere, so each can also be waived for just one part of a check."""
PARTS = (
    *("values", "zeros", "extremes", "ties", "ends", "NaN", "sizes", "odd shapes", "empty input"),
    *("short blocks", "wide rows", "many rows", "strides", "repeats", "large", "graph"),
    *("alignment", "timed shapes"),
)


def check_waivers(ignore: Iterable[str]) -> frozenset[str]:
    waivers = [ignore] if isinstance(ignore, str) else [*ignore]
    for waiver in waivers:
        kind, _, part = str(waiver).partition(" in ")
        if kind in WITHOUT_RESULT and part:
            check_choice(f"the part in {waiver!r}", part, PARTS)
        else:
            check_choice("a kind to ignore", waiver, USUAL_CAUSES)
    return frozenset(waivers)


@dataclass(frozen=True)
class Fault:
    """One way in which a function fails, with a smallest input that shows it.

    Attributes
    ----------
    kind : str
        Such as "wraps" or "wrong in wide rows". [Verifying](verify.md#faults) lists them.
    check : str
        The part of the check that found it.
    example : str
        The input and the wrong result, in words.
    arguments : tuple
        What the function got, as NumPy arrays with the same strides and offset. `input` is the
        first, and for `check_quantizer`, `scale` and `zero_point` are the other two.
    result : str
        Which result is wrong: "codes", "scales", "values" and so on.
    index : tuple of int, or None
        The wrong element. None if the function gave no result.
    actual, expected
        The two numbers there. For "raises", `actual` is the error's text.
    count, compared : int
        How many elements differ, and out of how many.
    largest_difference : float
        Between two codes, or for float codes between their values.
    """

    kind: str
    check: str
    example: str
    arguments: tuple[Any, ...] = field(default=(), compare=False)
    result: str = "codes"
    index: tuple[int, ...] | None = None
    actual: Any = None
    expected: Any = None
    count: int = 0
    compared: int = 0
    largest_difference: float = 0

    @property
    def input(self) -> NDArray[Any]:
        return self.arguments[0]  # type: ignore[no-any-return]

    @property
    def scale(self) -> Any:
        return self.arguments[1]

    @property
    def zero_point(self) -> Any:
        return self.arguments[2]

    @property
    def name(self) -> str:
        """The narrowest waiver that covers it."""
        return f"{self.kind} in {self.check}" if self.kind in WITHOUT_RESULT else self.kind

    def __str__(self) -> str:
        if self.index is None:
            extent = f"{self.actual}" + f", expected {self.expected}" * (self.expected is not None)
        else:
            extent = (
                f"{self.count:,} of {self.compared:,} {self.result} differ, "
                f"by at most {self.largest_difference:.10g}"
            )
        return f"{self.name}: {extent}\n  {self.example}\n  usual cause: {USUAL_CAUSES[self.kind]}"


@dataclass(frozen=True, repr=False)
class Report:
    """What a check found. Print it, or pass it as the message of an assertion.

    Attributes
    ----------
    title : str
        What the function was taken for, and the type of its input.
    dtype : str
        That of the codes, or the format.
    float_dtype : str
        That of a quantizer's input, or of a dequantizer's result.
    convention : dict
        The legitimate choices that the function makes, such as its "scale" and "rounding", in
        words. Faults are measured against these.
    faults : list of Fault
        Empty for a sound function, and never empty if nothing could be compared.
    waived : list of Fault
        Those that `ignore` names.
    nan : str
        What NaN becomes. Libraries disagree on that, so it is never a fault.
    compared : dict
        How many results each part of the check compared.
    not_tried : list of str
        Views that the function's kind of array cannot make, and parts that lacked memory or that an
        earlier fault left nothing to try with.
    rounding : str or None
        For `check_quantizer`, the `rounding` of `gq.affine.quantize` that gives the function's code
        for every value within the range, or None if none does.
    nearest_rounding : str or None
        The one with the fewest differences.
    """

    title: str
    dtype: str
    float_dtype: str
    convention: dict[str, str]
    faults: list[Fault]
    waived: list[Fault]
    nan: str
    compared: dict[str, int]
    not_tried: list[str]
    rounding: str | None = None
    nearest_rounding: str | None = None

    def __repr__(self) -> str:
        count, compared = len(self.faults), sum(self.compared.values())
        verdict = f"{count or 'no'} fault{'s' * (count > 1)} in {compared:,} results"
        if not compared:
            verdict = "nothing to compare"
        not_tried = self.not_tried + ["more than 2^31 elements"] * ("large" not in self.compared)
        lines = [
            f"{self.title}: {verdict}",
            *(f"{name}: {choice}" for name, choice in self.convention.items()),
            *[f"NaN: {self.nan}"] * bool(self.nan),
            *[f"not tried: {', '.join(not_tried)}"] * bool(not_tried and compared),
            *map(str, self.faults),
            *(f"waived: {str(fault).splitlines()[0]}" for fault in self.waived),
        ]
        return "\n".join(lines)
