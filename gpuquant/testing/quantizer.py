"""Checks any scale and zero-point quantizer against our roundings."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuquant import affine
from gpuquant.backends import use_backend
from gpuquant.core.codes import Code, resolve_code
from gpuquant.schemes.affine import roundings_of
from gpuquant.testing import probes
from gpuquant.testing.compare import largest_difference
from gpuquant.testing.faults import Fault, Report
from gpuquant.testing.probes import Layout
from gpuquant.testing.subject import NoCodes, NoSuchView, Subject, unpack

_WHOLE_TILES = 8192
"""Values are tried in arrays of this length, so that a faulty tail does not pass for a rounding."""
CHECKS = ("values", "ties", "ends", "sizes", "strides", "alignment")


def check_quantizer(
    function: Callable[[Any, float, int], Any],
    dtype: Any,
    *,
    to_array: Callable[[NDArray[Any]], Any] | None = None,
    symmetric: bool = False,
) -> Report:
    """Find out how a quantizer rounds, and where it goes wrong.

    It tries ties and their neighbours, both ends of the range, huge values, infinities, NaN,
    sizes up to a million, and strided and misaligned views, of which some are matrices. The inputs
    are the same in every run.

    Parameters
    ----------
    function : callable
        `function(x, scale, zero_point)` gets a float32 array, a Python float and a Python int, and
        returns the codes as any array that gpuquant can read.
    dtype : dtype
        That of the codes, as in `gq.affine.quantize`. FP8 codes may come as uint8, and 4-bit codes
        one to an integer or two to a byte, the first in the low half.
    to_array : callable, optional
        Turns a NumPy array into what `function` expects, as `cupy.asarray` does.
    symmetric : bool
        Pass only the zero point 0, for a function that has no other.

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
    if not callable(function):
        raise TypeError(f"function is {function!r}; expected function(x, scale, zero_point)")
    code = resolve_code("dtype", dtype)
    return _Check(Subject(function, code, to_array), code, symmetric).run()


class _Answers(NamedTuple):
    """What the function gave for some values. Each field has one entry for each."""

    x: NDArray[np.float32]
    scale: NDArray[np.float64]
    zero_point: NDArray[np.int64]
    actual: NDArray[np.float64]

    def where(self, chosen: NDArray[Any]) -> "_Answers":
        return _Answers(*(field[chosen] for field in self))


def _joined(parts: Sequence[_Answers]) -> _Answers:
    return _Answers(*(np.concatenate(field) for field in zip(*parts, strict=True)))


class _Check:
    def __init__(self, subject: Subject, code: Code, symmetric: bool) -> None:
        self._subject, self._code = subject, code
        self._parameters = list(probes.parameters(code, symmetric))
        self._faults: list[Fault] = []
        self._compared = dict.fromkeys(CHECKS, 0)
        self._not_tried: list[str] = []
        self._rounding = "divide_even"

    def run(self) -> Report:
        values, ties, ends = map(self._ask, CHECKS[:3])
        in_range = _joined([values, ties])
        misses = {
            rounding: np.count_nonzero(in_range.actual != self._expected(in_range, rounding))
            for rounding in roundings_of(self._code)
        }
        self._rounding = min(misses, key=misses.__getitem__)
        # Codes in the wrong places would pass for nearly every other fault.
        if mixes_up := self._mixes_up_neighbours(values):
            self._report_values("mixes up neighbours", "values", values)
        saturates_wrongly = not mixes_up and self._judge_values(values, ties, ends)
        # A narrow range is a fault of its own, and says nothing against the rounding.
        judged = self._clear_of_the_ends(in_range) if saturates_wrongly else in_range
        is_exact = ties.x.size and (judged.actual == self._expected(judged)).all()

        # Before the views, since a misaligned access can leave a GPU unusable.
        nan = self._nan()
        # The few values past the ends are repeated, so that every short array meets some.
        answers = _joined([in_range, *[ends] * 16])
        sound = answers.where((answers.actual == self._expected(answers)) & (not mixes_up))
        self._try_layouts("sizes", "wrong in the tail", probes.SIZES, sound)
        # If the size matters, only views of whole tiles can show that the layout does too.
        has_sound_sizes = all(fault.check != "sizes" for fault in self._faults)
        # Even sides, so that 4-bit codes pack alike by rows and across them.
        shapes = [(2, 2), (66, 130)] if has_sound_sizes else [(64, _WHOLE_TILES // 64)]
        views = [view for shape in shapes for view in probes.strided(*shape)]
        self._try_layouts("strides", "ignores strides", views, sound)
        views = [view for rows, columns in shapes for view in probes.misaligned(rows * columns)]
        self._try_layouts("alignment", "wrong when misaligned", views, sound)
        if changed := self._subject.changed_input:
            self._note(
                NoCodes("changes its input", "x holds other values after the call"),
                "values",
                *changed,
            )
        name = self._code.dtype.name
        if found := self._subject.other_dtype:
            wrong_type = NoCodes("wrong type or size", found, name)
            self._note(wrong_type, "values", np.zeros(1, np.float32), *self._parameters[0])
        rounding = self._rounding if is_exact else None
        return Report(
            name, rounding, self._rounding, self._faults, nan, self._compared, self._not_tried
        )

    def _expected(self, answers: _Answers, rounding: str | None = None) -> NDArray[np.float64]:
        x, scale, zero_point, _ = answers
        with use_backend("reference"):
            codes = affine.quantize(
                x, scale, zero_point, self._code.dtype, axis=0, rounding=rounding or self._rounding
            )
        codes = unpack(codes, self._code, x.size) if self._code.is_packed else codes
        return codes.astype(np.float64)

    def _ask(self, check: str) -> _Answers:
        parts = [_Answers(np.zeros(0, np.float32), np.zeros(0), np.zeros(0, np.int64), np.zeros(0))]
        for scale, zero_point in self._parameters:
            x = probes.values(self._code, scale, zero_point)[check]
            try:
                actual = self._subject(np.resize(x, _WHOLE_TILES), scale, zero_point)[: x.size]
            except NoCodes as error:
                smallest, cause = self._halve(np.resize(x, _WHOLE_TILES), scale, zero_point, error)
                self._note(cause, check, smallest, scale, zero_point)
            else:
                parts.append(
                    _Answers(x, np.full(x.size, scale), np.full(x.size, zero_point), actual)
                )
                self._compared[check] += x.size
        return _joined(parts)

    def _halve(
        self, x: NDArray[Any], scale: float, zero_point: int, error: NoCodes
    ) -> tuple[NDArray[Any], NoCodes]:
        """The shortest half of a half that still gives no codes, and why."""
        for half in np.array_split(x, 2) if x.size > 1 and not self._has(error.kind) else ():
            try:
                self._subject(half, scale, zero_point)
            except NoCodes as again:
                return self._halve(half, scale, zero_point, again)
        return x, error

    def _mixes_up_neighbours(self, values: _Answers) -> bool:
        """Whether a wrong code comes out otherwise, in the same place, among zeros."""
        wrong = np.flatnonzero(values.actual != self._expected(values))
        for at in wrong[:: max(wrong.size // 8, 1)]:
            scale, zero_point = float(values.scale[at]), int(values.zero_point[at])
            place = np.argmax(
                probes.values(self._code, scale, zero_point)["values"] == values.x[at]
            )
            x = np.where(np.arange(_WHOLE_TILES) == place, values.x[at], np.float32(0))
            with suppress(NoCodes):
                alone = self._subject(x, scale, zero_point)
                if not np.array_equal(alone[place], values.actual[at], equal_nan=True):
                    return True
        return False

    def _has(self, kind: str) -> bool:
        return any(fault.kind == kind for fault in self._faults)

    def _note(self, error: NoCodes, check: str, x: NDArray[Any], *parameters: Any) -> None:
        """One cause may show in every call, so only the first of a kind counts, in each layout."""
        is_new = check in CHECKS[3:] and all(fault.check != check for fault in self._faults)
        is_repeated = any(fault.actual == error.actual for fault in self._faults)
        if not self._has(error.kind) or (is_new and not is_repeated):
            scale, zero_point = parameters
            self._faults.append(
                Fault(error.kind, check, x, scale, zero_point, None, error.actual, error.expected)
            )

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
        # A function that is off by so much everywhere has no further fault at the ends.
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

    def _report_values(self, kind: str, check: str, answers: _Answers) -> float:
        """Returns the largest difference, which is 0 if there was nothing to report."""
        expected = self._expected(answers)
        wrong = np.flatnonzero(answers.actual != expected)
        if not wrong.size:
            return 0
        # The smallest value, under the plainest parameters that show the fault.
        first = wrong[0]
        alike = wrong[
            (answers.scale[wrong] == answers.scale[first])
            & (answers.zero_point[wrong] == answers.zero_point[first])
        ]
        at = alike[np.argmin(np.abs(answers.x[alike]))]
        scale, zero_point = float(answers.scale[at]), int(answers.zero_point[at])
        x, index = self._shortest(check, answers.x[at], scale, zero_point, answers.actual[at])
        got, wanted = self._numbers(answers.actual[at], expected[at])
        extent = largest_difference(answers.actual[wrong], expected[wrong])
        counts = wrong.size, self._compared[check], extent
        self._faults.append(
            Fault(kind, check, x, scale, zero_point, (index,), got, wanted, *counts)
        )
        return extent

    def _shortest(
        self, check: str, value: Any, scale: float, zero_point: int, actual: float
    ) -> tuple[NDArray[Any], int]:
        """An input in which the value gets that code again, and its place there."""
        for size in 2 ** np.arange(_WHOLE_TILES.bit_length()):
            with suppress(NoCodes):
                x = np.full(size, value)
                if np.array_equal(self._subject(x, scale, zero_point)[0], actual, equal_nan=True):
                    return x, 0
        x = np.resize(probes.values(self._code, scale, zero_point)[check], _WHOLE_TILES)
        place = int(np.argmax(x == value))
        for size in 2 ** np.arange(place.bit_length(), _WHOLE_TILES.bit_length()):
            with suppress(NoCodes):
                if self._subject(x[:size], scale, zero_point)[place] == actual:
                    return x[:size], place
        return x, place

    def _numbers(self, actual: float, expected: float) -> tuple[Any, Any]:
        is_whole = not self._code.is_float8 and float(actual).is_integer()
        return (int(actual), int(expected)) if is_whole else (float(actual), float(expected))

    def _nan(self) -> str:
        x = np.full(_WHOLE_TILES, np.nan, np.float32)
        try:
            found = [(self._subject(x, *pair)[0], pair[1]) for pair in self._parameters]
        except NoCodes as error:
            return f"{error.kind} ({error.actual})"
        if any(zero for _, zero in found) and all(code == zero for code, zero in found):
            return "becomes the zero point"
        codes = [f"{code:.10g}".replace("nan", "NaN") for code in np.unique([c for c, _ in found])]
        return f"becomes {' or '.join(codes)}" if len(codes) < 4 else "becomes various codes"

    def _try_layouts(
        self, check: str, kind: str, layouts: Sequence[Layout], sound: _Answers
    ) -> None:
        """With values that it got right before, so that only their place can be to blame."""
        if not sound.x.size:
            self._not_tried.append(check)
            return
        # Not the scale 1 if there is another: under it, a product and a quotient always agree.
        at = np.argmax(sound.scale != 1)
        is_alike = (sound.scale == sound.scale[at]) & (sound.zero_point == sound.zero_point[at])
        if faults := [*self._faults_in(check, kind, layouts, sound.where(is_alike))]:
            self._faults.append(
                replace(
                    faults[0],
                    count=sum(fault.count for fault in faults),
                    compared=self._compared[check],
                    largest_difference=max(fault.largest_difference for fault in faults),
                )
            )

    def _faults_in(
        self, check: str, kind: str, layouts: Sequence[Layout], pool: _Answers
    ) -> Iterable[Fault]:
        rng, parameters = np.random.default_rng(0), (float(pool.scale[0]), int(pool.zero_point[0]))
        for layout in layouts:
            # A short array is tried several times, since it holds few ties.
            for _ in range(8 if 0 < layout.size < 34 else 1):
                drawn = pool.where(rng.integers(pool.x.size, size=layout.size))
                x, expected = layout.view(drawn.x), layout.view(drawn.actual)
                try:
                    actual = self._subject(drawn.x, *parameters, layout).reshape(x.shape)
                except NoSuchView:
                    self._not_tried += [layout.name] * (layout.name not in self._not_tried)
                    break
                except NoCodes as error:
                    self._note(error, check, x, *parameters)
                    break
                self._compared[check] += x.size
                if (wrong := actual != expected).any():
                    index = tuple(map(int, np.argwhere(wrong)[0]))
                    codes = self._numbers(actual[index], expected[index])
                    extent = largest_difference(actual[wrong], expected[wrong])
                    count = int(wrong.sum())
                    yield Fault(kind, check, x, *parameters, index, *codes, count, 0, extent)
