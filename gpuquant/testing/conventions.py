"""The legitimate ways to compute a block's scale and its codes, as rows of tables.

A check takes the rows that explain most of a function's answers as its convention. Scales are
compared with a rule, and codes with the function's own scales, so neither hides the other.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import DType, float32
from gpuquant.testing.codebook import Codebook

Numbers: TypeAlias = NDArray[Any]
Round: TypeAlias = Callable[[Any], Numbers]
FLOAT64: DType = np.dtype(np.float64)
LAST_BITS = 2.0**-20
"""How far apart two float32 formulas for the same number may be, as a share of it."""


def rounder(dtype: DType) -> Round:
    if dtype == FLOAT64:
        return lambda values: np.asarray(values, FLOAT64)
    return lambda values: np.asarray(values, float32).astype(dtype).astype(float32)


def slack(dtype: DType) -> float:
    return LAST_BITS if dtype in (float32, FLOAT64) else float(ml_dtypes.finfo(dtype).eps)


# Scales

SCALE, RECIPROCAL, SPAN = "scale", "reciprocal", "span"
"""What a function may store for a block. The span is the peak, or with a zero point the range."""

_QUOTIENTS: dict[str, tuple[str, Callable[[Numbers, Any, Round], Numbers]]] = {
    "{span} / {steps}": (SCALE, lambda span, steps, r: r(span / steps)),
    "{span} * (1 / {steps})": (SCALE, lambda span, steps, r: r(span * (1 / steps))),
    "1 / ({steps} / {span})": (SCALE, lambda span, steps, r: r(1 / r(steps / span))),
    "1 / ({steps} * (1 / {span}))": (SCALE, lambda span, steps, r: r(1 / r(steps * r(1 / span)))),
    "{steps} / {span}": (RECIPROCAL, lambda span, steps, r: r(steps / span)),
    "{steps} * (1 / {span})": (RECIPROCAL, lambda span, steps, r: r(steps * r(1 / span))),
    "1 / ({span} / {steps})": (RECIPROCAL, lambda span, steps, r: r(1 / r(span / steps))),
    "{span}": (SPAN, lambda span, steps, r: span),
}


def _round_up_from(book: Codebook) -> dict[str, float]:
    """For each rule that gives a power of two, the mantissa of the peak from which it rounds up."""
    top = book.top / 2 ** np.floor(np.log2(book.top))
    mantissa_bits = ml_dtypes.finfo(book.dtype).nmant
    just_above = 1 + 2.0**-30
    return {
        "floor": 2,
        "rceil": top * just_above,
        "even": 2 - 2.0 ** -(mantissa_bits + 1),
        "ceil": just_above,
        "floor, but up from 1.75": 1.75,
    }


class ScaleRule(NamedTuple):
    formula: str
    steps: float
    """The span in units of the scale."""
    dtype: DType = float32
    """The type in which the scale is computed."""
    up_from: float | None = None
    """If scales are powers of two, the mantissa of the peak from which they round up."""
    inverts_global: bool = False
    """Whether the global scale is stored as its reciprocal."""
    inverts_power: bool = False
    """Whether a scale that is a power of two is stored as its reciprocal."""

    @property
    def stores(self) -> str:
        if self.up_from:
            return RECIPROCAL if self.inverts_power else SCALE
        return _QUOTIENTS[self.formula][0]

    def ideal(self, span: Numbers, whole: Any = 1) -> Numbers:
        """The value to store, before it is rounded to its type. `whole` is the global scale."""
        if self.up_from:
            fraction, exponent = np.frexp(span)
            exponent = exponent + (2 * np.float64(fraction) >= self.up_from)
            power = np.ldexp(np.float32(span > 0), exponent - np.frexp(self.steps)[1])
            return 1 / power if self.inverts_power else power  # type: ignore[no-any-return]
        r = rounder(self.dtype)
        own = _QUOTIENTS[self.formula][1](r(span), np.float32(self.steps), r)
        return own * whole if self.inverts_global else own / whole  # type: ignore[no-any-return]

    def scale(self, stored: Numbers, whole: Any = 1) -> Numbers:
        """The number that a code is multiplied by, in the type of `stored`."""
        if self.stores != SCALE:
            stored = 1 / stored if self.stores == RECIPROCAL else stored / self.steps
        return stored / whole if self.inverts_global else stored * whole  # type: ignore[no-any-return]

    def describe(self, span: str) -> str:
        text = self.formula.format(span=span, steps=f"{self.steps:g}").removesuffix(" / 1")
        if self.up_from:
            text = f"a power of two, by the rule {text}"
        text += {RECIPROCAL: ", the scale's reciprocal", SPAN: " itself"}.get(self.stores, "")
        return text + f", in {self.dtype}" * (self.dtype != float32)


def usual_steps(book: Codebook) -> list[float]:
    is_signed_integer = book.is_integer and book.levels[0] < 0
    return [book.top + more for more in ((0, 0.5, 1) if is_signed_integer else (0,))]


def quotient_rules(steps: list[float], dtypes: list[DType]) -> Iterator[ScaleRule]:
    for dtype, formula, count in product(dtypes, _QUOTIENTS, steps):
        yield ScaleRule(formula, count, dtype)


def power_rules(book: Codebook) -> Iterator[ScaleRule]:
    if book.dtype and not book.is_integer:
        for inverts, (name, up_from) in product((False, True), _round_up_from(book).items()):
            yield ScaleRule(name, book.top, up_from=up_from, inverts_power=inverts)


# Codes


class Operands(NamedTuple):
    """What a formula for the codes may use. All but `x` have one row for each block."""

    x: Numbers
    scale: Numbers
    inverse: Numbers
    """The scale's reciprocal, as stored or else as computed."""
    own: Numbers
    over_global: Numbers
    """`own` is the block's scale alone, and `over_global` is the global scale's reciprocal."""
    span: Numbers
    steps: np.float32
    zero_point: Numbers


_FROM_SCALE: dict[str, Callable[[Operands, Round], Numbers]] = {
    "x / scale": lambda o, r: r(o.x / o.scale),
    "x * (1 / scale)": lambda o, r: r(o.x * r(o.inverse)),
}
_FROM_TWO_SCALES: dict[str, Callable[[Operands, Round], Numbers]] = {
    "x * (1 / global scale / scale)": lambda o, r: r(o.x * r(o.over_global / o.own)),
    "x * (1 / global scale) / scale": lambda o, r: r(r(o.x * o.over_global) / o.own),
    "x * (1 / (scale * (1 / the global scale's reciprocal)))": (
        lambda o, r: r(o.x * r(1 / r(o.own * r(1 / o.over_global))))
    ),
}
_FROM_SPAN: dict[str, Callable[[Operands, Round], Numbers]] = {
    "x * ({steps} / {span})": lambda o, r: r(o.x * r(o.steps / o.span)),
    "x * ({steps} * (1 / {span}))": lambda o, r: r(o.x * r(o.steps * r(1 / o.span))),
    "x / {span} * {steps}": lambda o, r: r(r(o.x / o.span) * o.steps),
    "x / ({span} / {steps})": lambda o, r: r(o.x / r(o.span / o.steps)),
    "x * (1 / ({span} / {steps}))": lambda o, r: r(o.x * r(1 / r(o.span / o.steps))),
}
_FORMULAS = _FROM_SCALE | _FROM_TWO_SCALES | _FROM_SPAN
_ZERO_POINTS = {"": None, ", plus the zero point": 0, ", plus the signed zero point": 8}
"""None adds the zero point after rounding. A number adds it before, less that number."""

_TIES: dict[str, Callable[[Numbers, Numbers], Any]] = {
    "to nearest, ties to even": lambda is_odd, is_positive: is_odd,
    "to nearest, ties away from zero": lambda is_odd, is_positive: is_positive,
    "to nearest, ties towards zero": lambda is_odd, is_positive: ~is_positive,
    "to nearest, ties down": lambda is_odd, is_positive: False,
    "to nearest, ties up": lambda is_odd, is_positive: True,
}
"""Each says whether a tie goes up, given whether the code below is odd and the value positive."""
TRUNCATIONS = ("towards zero", "down")
ROUNDINGS = (*_TIES, *TRUNCATIONS)


class Arithmetic(NamedTuple):
    formula: str
    dtype: DType = float32
    addition: str = ""

    @property
    def uses_span(self) -> bool:
        return self.formula in _FROM_SPAN

    def place(self, operands: Operands, book: Codebook) -> "Places":
        r = rounder(self.dtype)
        zero_point: Any = operands.zero_point
        if self.dtype == FLOAT64:
            operands = operands._replace(x=r(operands.x), span=r(operands.span))
        steps = _FORMULAS[self.formula](operands, r)
        if (less := _ZERO_POINTS[self.addition]) is not None:
            steps, zero_point = r(steps + (zero_point - less)), np.float32(less)
        return Places(steps, zero_point, book)

    def describe(self, span: str, steps: float) -> str:
        return (
            f"{self.formula.format(span=span, steps=f'{steps:g}')}{self.addition}, in {self.dtype}"
        )


def arithmetics(dtypes: list[DType], has_global: bool, has_zeros: bool) -> Iterator[Arithmetic]:
    formulas = [name for name in _FORMULAS if has_global or name not in _FROM_TWO_SCALES]
    additions = [*_ZERO_POINTS] if has_zeros else [""]
    # Formulas that use the span come last, so that they win only where no other fits as well.
    for formula, dtype, addition in product(formulas, dtypes, additions):
        yield Arithmetic(formula, dtype, addition)
    # References in NumPy often work in float64, whose scale has more bits than is read here.
    for formula, addition in product(["x / scale", *_FROM_SPAN], additions):
        yield Arithmetic(formula, FLOAT64, addition)


class Places:
    """Where values lie among a format's levels. `steps` is rounded, and then `shift` is added."""

    def __init__(self, steps: Numbers, shift: Any, book: Codebook) -> None:
        self._steps, self._shift, self._book = steps, shift, book
        self.position = steps.astype(np.float64) + shift
        self.below = np.searchsorted(book.levels[1:-1], self.position, "right")
        self.tie = book.midpoints[self.below]

    def rounded(self, rounding: str) -> Numbers:
        levels, is_positive = self._book.levels, self._steps > 0
        if rounding in TRUNCATIONS:
            goes_up = self.position >= levels[self.below + 1]
            goes_up |= (rounding != "down") & ~is_positive & (self.position > levels[self.below])
        else:
            is_odd = (self.below - np.argmax(levels == 0) - np.int64(self._shift)) & 1 == 1
            tie_goes_up = _TIES[rounding](is_odd, is_positive)
            goes_up = (self.position > self.tie) | ((self.position == self.tie) & tie_goes_up)
        return levels[self.below + goes_up]  # type: ignore[no-any-return]

    def is_near_a_tie(self, share: float) -> Numbers:
        return np.abs(self.position - self.tie) <= share * np.abs(self._steps).clip(self._shift)  # type: ignore[no-any-return]
