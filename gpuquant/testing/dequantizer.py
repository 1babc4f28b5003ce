"""Checks a function that restores the values of a block format."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import FLOATS, DType, float32, quint8
from gpuquant.core.geometry import ceil_div
from gpuquant.testing.blocks import (
    BY_ROWS,
    SWIZZLED,
    BlockCheck,
    lay_out_scales,
    read_scales,
    require,
)
from gpuquant.testing.codebook import Packing
from gpuquant.testing.conventions import Numbers, Round, rounder, slack
from gpuquant.testing.engine import Draw, Fields, Part, fault_at, looks_unwritten
from gpuquant.testing.faults import Fault, Report
from gpuquant.testing.subject import Arguments, NoResult, Results, Subject, type_and_shape
from gpuquant.testing.views import Shape

AS_BYTES = " as uint8"
_LEAST_SCALES = 64
_POOLED = 128
"""The number of correctly restored codes that are kept of each block, for `draw_blocks`."""

_Formula = Callable[[Numbers, Numbers, Numbers, Round], Numbers]
_PLAIN: dict[str, _Formula] = {
    "code * scale": lambda code, scale, _, r: r(code * scale),
    "code / scale, so the scale is a reciprocal": lambda code, scale, _, r: r(code / scale),
    "code * (1 / scale), so the scale is a reciprocal": lambda c, s, _, r: r(c * r(1 / s)),
    "code * scale / 127, so the scale is the peak": lambda c, s, _, r: r(r(c * s) / 127),
    "code * scale * (1 / 127), so the scale is the peak": (
        lambda c, s, _, r: r(r(c * s) * np.float32(1 / 127))
    ),
}
_WITH_GLOBAL_SCALE: dict[str, _Formula] = {
    "code * (scale * global scale)": lambda code, scale, whole, r: r(code * r(scale * whole)),
    "code * scale * global scale": lambda code, scale, whole, r: r(r(code * scale) * whole),
    "code * (scale / global scale)": lambda code, scale, whole, r: r(code * r(scale / whole)),
    "code * scale / global scale": lambda code, scale, whole, r: r(r(code * scale) / whole),
}
_WITH_ZERO_POINTS: dict[str, _Formula] = {
    "(code - zero point) * scale": lambda code, scale, zero, r: r((code - zero) * scale),
    "code * scale - zero point * scale": lambda c, s, zero, r: r(r(c * s) - r(zero * s)),
}
_FORMULAS = _PLAIN | _WITH_GLOBAL_SCALE | _WITH_ZERO_POINTS


def check_dequantizer(
    function: Callable[..., Any],
    format: str,
    *,
    block: int | str | tuple[int, int] | None = None,
    scale_dtype: Any = None,
    to_array: Callable[[NDArray[Any]], Any] | None = None,
    ignore: Iterable[str] = (),
    large: bool = False,
) -> Report:
    """Find the convention of a dequantizer, and where it goes wrong.

    It tries every code under many scales, and then the shapes and views of `check_format`.

    Parameters
    ----------
    function : callable
        `function(codes, scales)` gets a matrix's arrays as `gq.formats.quantize` gives them, but
        4-bit codes always as uint8, and 8-bit scales too if it reads only those. A third argument
        is the global scale of "nvfp4" or the zero points of "uint4". It returns the values in
        float32, bfloat16 or float16.
    format, block
        As in `check_format`.
    scale_dtype : dtype, optional
        As in `gq.formats.quantize`.
    to_array, ignore, large
        As in `check_quantizer`. Every array keeps its type.

    Returns
    -------
    Report

    Examples
    --------
    >>> report = gq.testing.check_dequantizer(lambda codes, scales: codes * scales, "int8")
    >>> report.convention["arithmetic"], report.faults
    ('code * scale, in float32', [])
    """
    options = scale_dtype, None, to_array, ignore, large
    return DequantizerCheck(function, format, block, *options).run()


class _Reading(NamedTuple):
    """One way to understand the arguments."""

    formula: str
    dtype: DType
    packing: Packing
    layout: str


class _Call(NamedTuple):
    arguments: Arguments
    values: NDArray[Any]


class DequantizerCheck(BlockCheck):
    def __init__(
        self,
        function: Callable[..., Any],
        format: str,
        block: Any,
        scale_dtype: Any,
        result_dtype: str | None,
        to_array: Callable[[Any], Any] | None,
        ignore: Iterable[str],
        large: bool,
    ) -> None:
        super().__init__(
            Subject(function, to_array, None), "dequantizer", format, block, ignore, large
        )
        self._scale_type = self.format.scale_type(scale_dtype)
        self._result_types = [np.dtype(result_dtype)] if result_dtype else FLOATS
        self._reading = _Reading("code * scale", float32, Packing(), BY_ROWS)
        self._pool: tuple[Numbers, Numbers, list[Numbers]] | None = None
        """For each block, codes that the function got right, their values, and its scales."""

    def value_parts(self) -> Iterable[Part]:
        return [("values", self._try_values)]

    def read_blocks(self, results: Results, shape: Shape) -> Fields:
        types = self._result_types
        if not results or results[0].size != math.prod(shape) or results[0].dtype not in types:
            found = ", ".join(map(type_and_shape, results)) or "nothing"
            raise NoResult(
                "wrong type or size", found, f"{' or '.join(map(str, types))}{list(shape)}"
            )
        self.floats = results[0].dtype
        return {"values": results[0].reshape(shape).astype(float32)}

    def _call(self, arguments: Arguments) -> _Call:
        shape = len(arguments[0]), arguments[0].shape[1] * (1 + self.book.is_packed)
        self.read(results := self.subject(arguments), shape)
        return _Call(arguments, results[0].reshape(shape))

    def _arguments(self, patterns: Numbers, scales: Numbers, *third: Numbers) -> Arguments:
        scales = lay_out_scales(scales, self.layout)
        if self.grid.is_whole_tensor:
            scales = scales.reshape(())
        return self.book.packed(patterns, self._reading.packing), scales, *third

    def _probe(self, exponents: tuple[int, int], is_level: bool = False) -> Arguments:
        """Arguments in which each scale meets every code. With `is_level`, all scales are equal."""
        rng, counts, patterns = self.rng, self.grid.counts(self.base), self.book.patterns
        count, size = math.prod(counts), math.prod(self.grid.sides(self.base))
        cycles = np.tile(patterns, (ceil_div(count * size, patterns.size), 1))
        blocks = rng.permuted(cycles, axis=1).ravel()[: count * size].reshape(count, size)
        scales = np.exp2(rng.uniform(*exponents, count)).repeat(ceil_div(patterns.size, size))
        limits = ml_dtypes.finfo(self._scale_type)
        scales = scales[: 1 if is_level else count].clip(float(limits.tiny) / 8, float(limits.max))
        order = rng.permutation(count)
        scales = np.resize(scales.astype(self._scale_type), count)[order].reshape(counts)
        third = [np.array(rng.uniform(0.01, 0.1), float32)] * self.format.has_global_scale
        third += [rng.integers(16, size=counts, dtype=quint8)] * self.format.has_zero_points
        return self._arguments(self.grid.join(blocks[order], self.base), scales, *third)

    def _operands(self, arguments: Arguments, reading: _Reading) -> tuple[Numbers, Numbers, Any]:
        codes, scales, *third = arguments
        shape = len(codes), codes.shape[1] * (1 + self.book.is_packed)
        scales = read_scales(scales, self.grid.counts(shape), reading.layout)[0]
        spread = [
            self.grid.spread(a.astype(float32), shape) if a.ndim else a for a in (scales, *third)
        ]
        return self.book.read(codes, shape, reading.packing), spread[0], spread[-1]

    def _expected(self, call: _Call, reading: _Reading) -> Numbers:
        r, (codes, scales, third) = rounder(reading.dtype), self._operands(call.arguments, reading)
        return rounder(call.values.dtype)(_FORMULAS[reading.formula](r(codes), r(scales), third, r))

    def _readings(self, dtype: DType) -> Iterator[_Reading]:
        formulas = _WITH_GLOBAL_SCALE if self.format.has_global_scale else _PLAIN
        formulas = _WITH_ZERO_POINTS if self.format.has_zero_points else formulas
        layouts = [BY_ROWS, SWIZZLED][: 2 - self.format.has_any_block]
        choices = dict.fromkeys([float32, dtype]), formulas, self.book.packings, layouts
        return (_Reading(formula, dtype, *rest) for dtype, formula, *rest in product(*choices))

    def _choose_type_of_scales(self) -> None:
        """Many kernels take 8-bit scales as uint8, and would misread or refuse their own type."""
        arguments = self._probe((-6, 2))

        def score(as_bytes: bool) -> float:
            self.subject.as_bytes = self._scale_type if as_bytes else None
            with suppress(NoResult), np.errstate(all="ignore"):
                call = self._call(arguments)
                return max(self._score([call], r) for r in self._readings(call.values.dtype))
            return -1

        if (typed := score(False)) < 0.5 and score(True) < typed + 0.1:
            self.subject.as_bytes = None

    def _try_values(self) -> None:
        if self._scale_type.itemsize == 1:
            self._choose_type_of_scales()
        turns = max(ceil_div(_LEAST_SCALES // 2, math.prod(self.grid.counts(self.base))), 1)
        calls = [self._call(self._probe((-6, 2), is_level)) for is_level in (True, False)]
        calls += [self._call(self._probe(span)) for span in ((-10, 6), (-100, 100)) * turns]
        with np.errstate(all="ignore"):
            self._reading = max(
                self._readings(calls[0].values.dtype), key=lambda r: self._score(calls[:3], r)
            )
            exact = [self._judge(call, is_level=call is calls[0]) for call in calls]
            self.layout = self._reading.layout
            self._describe(calls[0], all(exact))
            is_misplaced = self.has(
                "scales in the wrong place", "mixes up neighbours", "not all written"
            )
            if not is_misplaced and all(f.count < f.compared / 2 for f in self.faults):
                self._keep_sound(calls[1 : 2 if self.format.has_global_scale else None])
        if self.was_right_by_chance():
            self._pool = None

    def _score(self, calls: list[_Call], reading: _Reading) -> float:
        pairs = [(call.values.astype(float32), self._expected(call, reading)) for call in calls]
        near = [np.isclose(*pair, share, 0).mean() for pair in pairs for share in (0, 0.02)]
        # Where nothing fits, chance must not pick an unusual reading.
        unusual = sum(reading.packing) + (reading.layout != BY_ROWS)
        return float(np.mean(near)) - 0.05 * unusual

    def _departures(self, call: _Call) -> tuple[Numbers, Numbers, Numbers]:
        """The expected values, and masks of any differences and of those beyond the last bits."""
        limits, (codes, scales, _) = (
            ml_dtypes.finfo(call.values.dtype),
            self._operands(call.arguments, self._reading),
        )
        actual, expected = call.values.astype(float32), self._expected(call, self._reading)
        # Libraries differ on what lies outside the normal range of the result's type.
        least, most = max(float(limits.tiny), 2.0**-120), float(limits.max) / 2
        is_normal = (expected == 0) & (codes == 0) | (least <= abs(expected)) & (
            abs(expected) <= most
        )
        is_normal |= (expected == 0) & self.format.has_zero_points
        inexact = is_normal & (least <= scales) & (scales <= most / 16) & (actual != expected)
        size = 15 * scales if self.format.has_zero_points else abs(expected)
        return (
            expected,
            inexact,
            inexact & ~(abs(actual - expected) <= 2 * slack(call.values.dtype) * size),
        )

    def _judge(self, call: _Call, is_level: bool) -> bool:
        """Notes any fault in a call, and returns whether its values are exactly as expected."""
        expected, inexact, wrong = self._departures(call)
        actual = call.values.astype(float32)
        self.count(actual.size)
        kind = "wrong"
        if (
            not wrong.any()
            and inexact.mean() > 0.05
            and (abs(actual) < abs(expected))[inexact].all()
        ):
            kind, wrong = "truncates", inexact
        if wrong.any() and not self.faults:
            fault = fault_at(kind, "values", call.arguments, "values", actual, expected, wrong)
            if looks_unwritten(actual[wrong]) and wrong.all(0).any() | wrong.all(1).any():
                fault = replace(fault, kind="not all written")
            self.note(self._alone(call, fault, is_level))
        return not inexact.any()

    def _alone(self, call: _Call, fault: Fault, is_level: bool) -> Fault:
        """Tries the wrong code and its scale by themselves, in one block and then in all."""
        codes, scales, *third = call.arguments
        reading, counts, at = self._reading, self.grid.counts(self.base), fault.index
        pattern = self.book.unpacked(codes, self.base, reading.packing)[at]
        scale = self.grid.spread(read_scales(scales, counts, reading.layout)[0], self.base)[at]
        third = [self.grid.spread(a, self.base)[at] if a.ndim else a for a in third]
        code = self.book.values(pattern, reading.packing)
        self.layout = reading.layout
        for shape in (self.grid.sides(self.base), self.base):
            filled = [
                np.full(self.grid.counts(shape), a) if np.isscalar(a) or a is scale else a
                for a in (scale, *third)
            ]
            with suppress(NoResult):
                small = self._call(self._arguments(np.full(shape, pattern), *filled))
                expected, inexact, _ = self._departures(small)
                if inexact.any():
                    found = small.values.astype(float32), expected, inexact
                    again = fault_at(fault.kind, "values", small.arguments, "values", *found)
                    example = (
                        f"the code {code:g} with the scale {float(scale):.9g}: {again.example}"
                    )
                    extent = {
                        n: getattr(fault, n) for n in ("count", "compared", "largest_difference")
                    }
                    return replace(again, example=example, **extent)
        return replace(
            fault, kind="mixes up neighbours" if is_level else "scales in the wrong place"
        )

    def _describe(self, call: _Call, is_exact: bool) -> None:
        formula, dtype, packing, layout = self._reading
        about = "" if is_exact or self.faults else ", but for the last bits"
        held = AS_BYTES * (self.subject.as_bytes is not None)
        self.convention = {
            "arithmetic": f"{formula}, in {dtype}{about}",
            "scales": f"{self._scale_type}{held}, {layout}",
            "codes": self.book.describe(packing, True),
            "values": call.values.dtype.name,
        }
        is_nan = np.isnan(self._operands(call.arguments, self._reading)[0])
        if is_nan.any():
            found = np.unique(abs(call.values[is_nan].astype(float32)))
            self.nan = "stays NaN" if np.isnan(found).all() else "becomes a number"

    def _keep_sound(self, calls: list[_Call]) -> None:
        parts = []
        for call in calls:
            codes, scales, *third = call.arguments
            patterns = self.grid.split(self.book.unpacked(codes, self.base, self._reading.packing))
            values = self.grid.split(call.values.astype(float32))
            is_sound = ~self.grid.split(self._departures(call)[2]) & np.isfinite(values)
            kept = np.flatnonzero(is_sound.any(1))
            picks = self.rng.integers(is_sound.sum(1)[kept, None], size=(kept.size, _POOLED))
            at = kept[:, None], np.argsort(~is_sound, 1, "stable")[kept[:, None], picks]
            scales = read_scales(scales, self.grid.counts(self.base), self.layout)[0]
            per_block = [np.broadcast_to(a, scales.shape).ravel()[kept] for a in (scales, *third)]
            parts.append((patterns[at], values[at], *per_block))
        patterns, values, *per_block = map(np.concatenate, zip(*parts, strict=True))
        self._pool = (patterns, values, per_block) if patterns.size else None

    def draw_blocks(self, shape: Shape) -> Draw:
        require(self._pool)
        assert self._pool
        patterns, values, per_block = self._pool
        chosen = self.rng.integers(len(patterns), size=self.grid.counts(shape), dtype=np.int32)
        index = self.rng.integers(_POOLED, size=shape, dtype=np.int32)
        index += self.grid.spread(chosen * _POOLED, shape)
        scales, *third = (array[chosen] for array in per_block)
        third = [np.array(third[0].flat[0])] if self.format.has_global_scale else third
        return Draw(
            self._arguments(patterns.take(index), scales, *third), {"values": values.take(index)}
        )
