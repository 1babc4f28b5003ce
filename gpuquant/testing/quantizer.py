"""Checks a quantizer that is given its scale and zero point."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuquant import affine
from gpuquant.backends import use_backend
from gpuquant.core import dtypes
from gpuquant.core.codes import Code, resolve_code
from gpuquant.core.dtypes import FLOATS, DType, float32
from gpuquant.core.geometry import ceil_div
from gpuquant.reference import nibbles
from gpuquant.schemes.affine import roundings_of
from gpuquant.testing import probes, views
from gpuquant.testing.compare import largest_difference
from gpuquant.testing.engine import Check, Draw, Fields, NotTried, Part, fault_at
from gpuquant.testing.faults import Report
from gpuquant.testing.subject import NoResult, Results, Subject, type_and_shape
from gpuquant.testing.views import Shape

_WHOLE_TILES = 8192
"""Values are tried in multiples of this, so that a faulty tail does not pass for a rounding."""
_Parameters = tuple[float, int]


def check_quantizer(
    function: Callable[[Any, float, int], Any],
    dtype: Any,
    *,
    input_dtype: Any = "float32",
    to_array: Callable[[NDArray[Any]], Any] | None = None,
    symmetric: bool = False,
    ignore: Iterable[str] = (),
    large: bool = False,
) -> Report:
    """Find out how a quantizer with a given scale rounds, and where it goes wrong.

    It tries ties and their neighbours, or every value of 16 bits, and both ends of the range,
    infinities and NaN. Then come flat arrays of many sizes, wide and tall matrices, and views. The
    inputs are the same in every run.

    Parameters
    ----------
    function : callable
        `function(x, scale, zero_point)` gets an array, a Python float and a Python int, and returns
        the codes as any array that gpuquant can read.
    dtype : dtype
        That of the codes, as in `gq.affine.quantize`. FP8 codes may come as uint8, and 4-bit codes
        one to an integer or two to a byte, the first in the low half.
    input_dtype : dtype
        float32, bfloat16 or float16. If `to_array` casts, its type counts instead.
    to_array : callable, optional
        Turns a NumPy array into what `function` expects, as `cupy.asarray` does.
    symmetric : bool
        Pass only the zero point 0, for a function that has no other.
    ignore : iterable of str
        Kinds of fault that are deliberate limits, such as "saturates wrongly" or "raises in
        strides". They are listed in `Report.waived`.
    large : bool
        Also try more than 2^31 elements.

    Returns
    -------
    Report

    Examples
    --------
    >>> def mine(x, scale, zero_point):
    ...     return (np.rint(x / scale) + zero_point).astype(np.int8)
    >>> report = gq.testing.check_quantizer(mine, "int8")
    >>> report.rounding, [fault.kind for fault in report.faults]
    ('divide_even', ['wraps'])
    """
    options = input_dtype, to_array, ignore, large
    return QuantizerCheck(function, dtype, symmetric, *options).run()


class _Answers(NamedTuple):
    """What the function gave for some values. Each field has one entry per value."""

    x: NDArray[Any]
    scale: NDArray[np.float64]
    zero_point: NDArray[np.int64]
    actual: NDArray[np.float64]

    def where(self, chosen: NDArray[Any]) -> "_Answers":
        return _Answers(*(field[chosen] for field in self))

    def like(self, at: Any) -> NDArray[np.bool_]:
        """A mask of the answers that have the same scale and zero point as the one at `at`."""
        return np.asarray((self.scale == self.scale[at]) & (self.zero_point == self.zero_point[at]))

    def parameters(self, at: Any) -> _Parameters:
        return float(self.scale[at]), int(self.zero_point[at])


def _joined(parts: Sequence[_Answers]) -> _Answers:
    return _Answers(*(np.concatenate(field) for field in zip(*parts, strict=True)))


class _Rounding(NamedTuple):
    """One of our roundings, perhaps with its quotient or product rounded to a 16-bit type."""

    name: str
    dtype: DType = float32
    rounds_scale: bool = False

    def codes(self, answers: _Answers, code: Code) -> NDArray[np.float64]:
        x, scale, zero_point, _ = answers
        if self.dtype != float32:
            with np.errstate(all="ignore"):
                factor = (1 / scale if "reciprocal" in self.name else scale).astype(float32)
                factor = factor.astype(self.dtype).astype(float32) if self.rounds_scale else factor
                apply = np.multiply if "reciprocal" in self.name else np.divide
                x, scale = apply(x.astype(float32), factor).astype(self.dtype), np.ones_like(scale)
        with use_backend("reference"):
            codes = affine.quantize(x, scale, zero_point, code.dtype, axis=0, rounding=self.name)
        codes = unpack(codes, code, x.size) if code.is_packed else codes
        return codes.astype(np.float64)

    def __str__(self) -> str:
        narrow = f", in {self.dtype}" + " with the scale rounded to it" * self.rounds_scale
        return self.name + narrow * (self.dtype != float32)


class QuantizerCheck(Check):
    def __init__(
        self,
        function: Callable[..., Any],
        dtype: Any,
        symmetric: bool,
        input_dtype: Any,
        to_array: Callable[[Any], Any] | None,
        ignore: Iterable[str],
        large: bool,
        parameters: Sequence[_Parameters] = (),
    ) -> None:
        self._code = code = resolve_code("dtype", dtype)
        subject = Subject(function, to_array, dtypes.resolve("input_dtype", input_dtype, FLOATS))
        super().__init__(subject, f"quantizer of {subject.dtype}", code.dtype.name, ignore, large)
        self._parameters = [*(parameters or probes.parameters(code, symmetric))]
        self._probes = cache(partial(probes.values, code, dtype=subject.dtype))
        self._nothing = _Answers(*(np.zeros(0, t) for t in (subject.dtype, float, int, float)))
        self._answers = dict.fromkeys(("values", "ties", "ends"), self._nothing)
        self._pool = self._nothing
        self._rounding, self._is_exact, self._packs = _Rounding("divide_even"), False, False

    def value_parts(self) -> Iterable[Part]:
        asks = [(part, self._ask) for part in self._answers]
        return [*asks, ("values", self._judge), ("NaN", self._describe_nan)]

    def shape_parts(self) -> Iterable[Part]:
        # A short array is tried several times, since it holds few ties.
        sizes = [(n,) for n in probes.SIZES for _ in range(4 if 0 < n < 34 else 1)]
        return [("sizes", partial(self.try_shapes, "wrong in the tail", sizes))]

    def plain_shape(self, rows: int, columns: int) -> Shape:
        # The sides are even, so that 4-bit codes pack the same by rows as they do flat.
        if not self.failed_in("sizes"):
            return rows + rows % 2, columns + columns % 2
        if rows * columns > _WHOLE_TILES * 2:  # The size alone might be to blame.
            raise NotTried
        return 64, _WHOLE_TILES // 64

    def _try_strides(self) -> None:
        flat = [(rows * columns,) for rows, columns in self._small_shapes()]
        self.try_shapes("ignores strides", flat, views.STRIDED)
        super()._try_strides()

    def draw(self, shape: Shape) -> Draw:
        if not (pool := self._pool).x.size:
            raise NotTried
        drawn = self.rng.integers(pool.x.size, size=shape, dtype=np.int32)
        return Draw((pool.x[drawn], *pool.parameters(0)), {"codes": pool.actual[drawn]})

    def read(self, results: Results, shape: Shape) -> Fields:
        code, size, codes = self._code, int(np.prod(shape)), np.ravel(results[:1])
        if code.is_packed and size > 1:  # One code fills a byte either way.
            self._packs = codes.size != size and codes.itemsize == 1
        if codes.size != ((size + 1) // 2 if self._packs else size) or codes.dtype.kind in "OSUc":
            found = ", ".join(map(type_and_shape, results[:1])) or "nothing"
            raise NoResult("wrong type or size", found, f"{size} codes of {code.dtype}")
        if self._packs:
            codes = unpack(codes, code, size)
        elif code.is_float8 and codes.dtype == np.uint8:
            codes = codes.view(code.dtype)
        elif code.is_packed and codes.dtype == np.uint8 and codes.max(initial=0) < 16:
            codes = codes.view(code.dtype)  # Each byte holds four bits, with no sign extension.
        elif codes.dtype != code.dtype and not (code.is_packed and codes.dtype.kind in "iu"):
            self._note_wrong_type(codes.dtype)  # The numbers can still be judged.
        with np.errstate(invalid="ignore"):
            return {"codes": codes.astype(np.float64).reshape(shape)}

    def _note_wrong_type(self, found: DType) -> None:
        if not self.has("wrong type or size"):
            self.note_no_result(NoResult("wrong type or size", str(found), str(self._code.dtype)))

    def report(self) -> Report:
        name, is_ours = self._rounding.name, self._is_exact and self._rounding.dtype == float32
        return replace(super().report(), rounding=name if is_ours else None, nearest_rounding=name)

    def _codes(self, x: NDArray[Any], parameters: _Parameters) -> NDArray[np.float64]:
        return self.read(self.subject((x, *parameters)), x.shape)["codes"]

    def _expected(self, answers: _Answers) -> NDArray[np.float64]:
        return self._rounding.codes(answers, self._code)

    def _padded(self, parameters: _Parameters, part: str) -> NDArray[Any]:
        x = self._probes(*parameters)[part]
        return np.resize(x, ceil_div(max(x.size, 1), _WHOLE_TILES) * _WHOLE_TILES)

    def _ask(self) -> None:
        if self.failed_in("values") and not self._answers["values"].x.size:
            raise NotTried
        parts = [self._nothing]
        for pair in self._parameters:
            x = self._probes(*pair)[self.part]
            try:
                actual = self._codes(self._padded(pair, self.part), pair)[: x.size]
            except NoResult as error:
                if not self.failed_in(self.part):
                    self._note_shortest(self._padded(pair, self.part), pair, error)
            else:
                scale, zero_point = (np.full(x.size, value) for value in pair)
                parts.append(_Answers(x, scale, zero_point, actual))
                self.count(x.size)
        self._answers[self.part] = _joined(parts)

    def _note_shortest(self, x: NDArray[Any], parameters: _Parameters, error: NoResult) -> None:
        """Notes the error, after halving the input for as long as a half still fails."""
        for half in np.array_split(x, 2) if x.size > 1 else ():
            try:
                self._codes(half, parameters)
            except NoResult as again:
                return self._note_shortest(half, parameters, again)
        self.subject.last_call = (x, *parameters)
        return self.note_no_result(error)

    def _judge(self) -> None:
        values, ties, ends = self._answers.values()
        if not (in_range := _joined([values, ties])).x.size:
            return
        self._rounding = self._nearest_rounding(values, ties)
        # Codes in the wrong places would pass for nearly every other fault.
        if mixes_up := self._mixes_up_neighbours(values):
            self._report_values("mixes up neighbours", "values", values)
        stops_early = not mixes_up and self._judge_values(values, ties, ends)
        # A narrow range is a fault of its own, and says nothing against the rounding.
        judged = self._clear_of_the_ends(in_range) if stops_early else in_range
        self._is_exact = bool(ties.x.size and (judged.actual == self._expected(judged)).all())
        self.convention["rounding"] = "none of ours; nearest is " * (not self._is_exact) + str(
            self._rounding
        )
        if not mixes_up:
            self._keep_sound(values, ties, ends)

    def _nearest_rounding(self, values: _Answers, ties: _Answers) -> _Rounding:
        names = roundings_of(self._code)
        candidates = [*map(_Rounding, names)]
        if (dtype := self.subject.dtype) != float32:
            unfused = [name for name in names if "fused" not in name]
            candidates += [_Rounding(n, dtype, flag) for flag, n in product((False, True), unfused)]
        # Most values of 16 bits are so small that every rounding gives them the zero point.
        answers = _joined([values.where(values.actual != values.zero_point), ties])
        answers = answers.where(np.arange(0, answers.x.size, 1 + answers.x.size // 200_000))
        return min(candidates, key=lambda r: (answers.actual != r.codes(answers, self._code)).sum())

    def _keep_sound(self, *parts: _Answers) -> None:
        # A scale other than 1 is preferred, since with 1 a product and a quotient always agree.
        at = np.argmax(parts[0].scale != 1)
        scale, zero_point = parts[0].parameters(at) if parts[0].x.size else self._parameters[0]
        alike = [p.where((p.scale == scale) & (p.zero_point == zero_point)) for p in parts]
        # The pool has equal shares of values, ties and ends, so that a short array meets some of
        # each. The values are first cut down to one for each code.
        alike[0] = alike[0].where(np.unique(alike[0].actual, return_index=True)[1])
        answers = _joined(
            [p.where(self.rng.integers(p.x.size, size=2048)) for p in alike if p.x.size]
        )
        self._pool = answers.where(answers.actual == self._expected(answers))

    def _mixes_up_neighbours(self, values: _Answers) -> bool:
        """Whether a wrong code changes when its value keeps its place but all others are zero."""
        wrong = np.flatnonzero(values.actual != self._expected(values))
        for at in wrong[:: max(wrong.size // 8, 1)]:
            x = self._padded(pair := values.parameters(at), "values")
            place = np.argmax(x == values.x[at])
            with suppress(NoResult):
                alone = self._codes(np.where(np.arange(x.size) == place, x, x.dtype.type(0)), pair)
                if not np.array_equal(alone[place], values.actual[at], equal_nan=True):
                    return True
        return False

    def _clear_of_the_ends(self, answers: _Answers) -> _Answers:
        return answers.where(~np.isin(self._expected(answers), probes.limits(self._code)))

    def _judge_values(self, values: _Answers, ties: _Answers, ends: _Answers) -> bool:
        """Names each cause once. Returns whether the function stops at other codes than ours."""
        lowest, highest = probes.limits(self._code)
        expected = self._expected(ends)
        overflows = ~np.isfinite(ends.actual)
        is_near = (np.abs(ends.actual - expected) < (highest - lowest) / 4) & (
            (lowest <= ends.actual) & (ends.actual <= highest)
        )
        # A wrapped code may land anywhere, even beside the right one.
        wraps = (~overflows & ~is_near).any()
        stops_early = not wraps and bool((is_near & (ends.actual != expected)).any())
        if stops_early:
            values, ties = self._clear_of_the_ends(values), self._clear_of_the_ends(ties)

        kind = "truncates" if self._truncates(values) else "wrong"
        explained = self._report_values(kind, "values", values)
        if not explained:
            self._report_values("wrong at ties only", "ties", ties)
        self._report_values("overflows", "ends", ends.where(overflows))
        # An error at the ends is a further fault only if it exceeds the error in ordinary values.
        if (np.abs(ends.actual - expected)[~overflows] > explained).any():
            kind = "wraps" if wraps else "saturates wrongly"
            self._report_values(kind, "ends", ends.where(~overflows))
        return stops_early

    def _truncates(self, values: _Answers) -> bool:
        """Whether it misses by one code, always towards zero or downwards, and not everywhere."""
        expected = self._expected(values)
        wrong = values.actual != expected
        actual, expected, zero = values.actual[wrong], expected[wrong], values.zero_point[wrong]
        is_close = self._code.is_float8 or (np.abs(actual - expected) == 1).all()
        directions = (
            actual < expected,
            np.abs(actual) < np.abs(expected),
            np.abs(actual - zero) < np.abs(expected - zero),
        )
        return bool(is_close and wrong.sum() < 0.8 * wrong.size and any(map(np.all, directions)))

    def _report_values(self, kind: str, part: str, answers: _Answers) -> float:
        """Notes a fault for any wrong answers, and returns their largest difference, or 0."""
        expected = self._expected(answers)
        wrong = np.flatnonzero(answers.actual != expected)
        if not wrong.size:
            return 0
        # The example is the smallest value, under the plainest parameters that show the fault.
        alike = wrong[answers.like(wrong[0])[wrong]]
        at = alike[np.argmin(np.abs(answers.x[alike].astype(float32)))]
        pair = answers.parameters(at)
        x, index = self._shortest(part, answers.x[at], pair, answers.actual[at])
        got, wanted = (np.full(x.size, numbers[at]) for numbers in (answers.actual, expected))
        fault = fault_at(kind, part, (x, *pair), "codes", got, wanted, np.arange(x.size) == index)
        extent = largest_difference(answers.actual[wrong], expected[wrong])
        counts: Any = {"count": wrong.size, "compared": self.compared[part]}
        self.note(replace(fault, largest_difference=extent, **counts))
        return extent

    def _shortest(
        self, part: str, value: Any, parameters: _Parameters, actual: float
    ) -> tuple[NDArray[Any], int]:
        """A short input in which `value` gets the code `actual` again, and its index there."""
        for size in 2 ** np.arange(_WHOLE_TILES.bit_length()):
            with suppress(NoResult):
                x = np.full(size, value)
                if np.array_equal(self._codes(x, parameters)[0], actual, equal_nan=True):
                    return x, 0
        x = self._padded(parameters, part)
        place = int(np.argmax(x == value))
        for size in 2 ** np.arange(place.bit_length(), x.size.bit_length()):
            with suppress(NoResult):
                if self._codes(x[:size], parameters)[place] == actual:
                    return x[:size], place
        return x, place

    def _describe_nan(self) -> None:
        if not any(self.compared.values()):
            return
        x = np.full(_WHOLE_TILES, np.nan, self.subject.dtype)
        try:
            found = [(self._codes(x, pair)[0], pair[1]) for pair in self._parameters]
        except NoResult as error:
            self.nan = f"{error.kind} ({error.actual})"
            return
        codes = [f"{code:.10g}".replace("nan", "NaN") for code in np.unique([c for c, _ in found])]
        self.nan = f"becomes {' or '.join(codes)}" if len(codes) < 4 else "becomes various codes"
        if any(zero for _, zero in found) and all(code == zero for code, zero in found):
            self.nan = "becomes the zero point"


def unpack(packed: NDArray[Any], code: Code, size: int) -> NDArray[Any]:
    return nibbles.unpack(packed.view(np.uint8))[0].ravel()[:size].view(code.dtype)
