"""Checks a quantizer that finds its own scales, in any of the block formats."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gpuquant.core import dtypes
from gpuquant.core.dtypes import FLOATS, float32, quint8
from gpuquant.core.geometry import ceil_div
from gpuquant.testing import block_probes
from gpuquant.testing.blocks import (
    BY_ROWS,
    SWIZZLED,
    TRANSPOSED,
    BlockCheck,
    read_scales,
    require,
    without_padding,
)
from gpuquant.testing.codebook import Packing
from gpuquant.testing.engine import Draw, Fields, Part, fault_at, looks_unwritten, plain_number
from gpuquant.testing.faults import Fault, Report
from gpuquant.testing.judge import Blocks, Flaw, Judge, joined
from gpuquant.testing.subject import NoResult, Results, Subject, type_and_shape
from gpuquant.testing.views import Shape

_POWERS = np.dtype(ml_dtypes.float8_e8m0fnu)
_LEAST_BLOCKS = 64
_POOLED = 128
"""The number of correctly quantized values that are kept of each block, for `draw_blocks`."""
_MISPLACING = (
    "mixes up neighbours",
    "not all written",
    "peak of part of a block",
    "scales in the wrong place",
)


def check_format(
    function: Callable[[Any], Any],
    format: str,
    *,
    block: int | str | tuple[int, int] | None = None,
    input_dtype: Any = "bfloat16",
    to_array: Callable[[NDArray[Any]], Any] | None = None,
    ignore: Iterable[str] = (),
    large: bool = False,
) -> Report:
    """Find the convention of a quantizer that computes its own scales, and where it goes wrong.

    It tries peaks of every magnitude, ties and their neighbours, and blocks of zeros. Then come odd
    shapes, short blocks, wide and tall matrices, and views. The inputs are the same in every run.

    Parameters
    ----------
    function : callable
        `function(x)` gets a matrix, and returns `(codes, scales)`, followed by the global scale of
        "nvfp4" or the zero points of "uint4". It may also return a `Quantized`.
    format : str
        As in `gq.formats.quantize`.
    block : int, "row", "tensor" or (int, int), optional
        What shares a scale. The default is the format's.
    input_dtype, to_array, ignore, large
        As in `check_quantizer`.

    Returns
    -------
    Report

    Examples
    --------
    >>> def mine(x):
    ...     scales = np.abs(np.float32(x)).max(1, keepdims=True) / 127
    ...     return np.rint(x / scales).astype(np.int8), scales
    >>> report = gq.testing.check_format(mine, "int8")
    >>> report.convention["scale"], report.faults
    ('peak / 127', [])
    """
    return FormatCheck(function, format, block, input_dtype, to_array, ignore, large).run()


class _Call(NamedTuple):
    x: NDArray[Any]
    results: Results


class _Pool(NamedTuple):
    """Blocks that the function got right. The first two values of each are its extremes."""

    x: NDArray[Any]
    codes: NDArray[np.float32]
    per_block: Fields


class FormatCheck(BlockCheck):
    def __init__(
        self,
        function: Callable[..., Any],
        format: str,
        block: Any,
        input_dtype: Any,
        to_array: Callable[[Any], Any] | None,
        ignore: Iterable[str],
        large: bool,
    ) -> None:
        subject = Subject(function, to_array, dtypes.resolve("input_dtype", input_dtype, FLOATS))
        super().__init__(subject, f"quantizer of {subject.dtype}", format, block, ignore, large)
        self._count = math.prod(self.grid.counts(self.base))
        self._size = math.prod(self.grid.sides(self.base))
        # A global scale suits only some of the magnitudes, so such a format needs more tensors.
        self._turns = max(ceil_div(_LEAST_BLOCKS, self._count), 6 * self.format.has_global_scale, 2)
        self._calls: dict[str, list[_Call]] = {}
        self._packing, self._is_fitted = Packing(), False
        self._minds_the_sign = False
        self._pool: _Pool | None = None

    def value_parts(self) -> Iterable[Part]:
        return [
            ("values", self._ask_values),
            ("ties", self._ask_ties),
            ("zeros", self._ask_zeros),
            ("extremes", self._ask_extremes),
            ("values", self._conclude),
            ("NaN", self._describe_nan),
        ]

    # Reading results

    def read_blocks(self, results: Results, shape: Shape) -> Fields:
        if len(results) < 2 + self.format.has_zero_points:
            wanted = "codes, scales and zero points" if self.format.has_zero_points else "two"
            found = " and ".join(map(type_and_shape, results)) or "nothing"
            raise NoResult("wrong type or size", found, wanted.replace("two", "codes and scales"))
        codes, scales, *more = results
        counts, fields = self.grid.counts(shape), {}
        values = self.book.read(codes, shape, self._packing)
        if self.format.has_global_scale and more:
            fields["global scale"] = _as_float32(read_scales(more[0], (1, 1), BY_ROWS)[0])
        scales = self._typed(scales)
        # The base shape needs no padding, so extra scales there would mean another block size.
        if shape != self.base:
            scales = without_padding(scales, counts, self.layout)
        scales, padding = read_scales(scales, counts, self.layout)
        fields["scales"] = _as_float32(scales)
        if self.format.has_zero_points:
            points = read_scales(more[0], counts, self.layout)[0].astype(float32)
            fields["zero points"] = (points + 8) % 16 if self._packing.is_shifted else points
        return fields | {"codes": values, "padding": padding.view(f"u{padding.itemsize}")}

    def _typed(self, scales: NDArray[Any]) -> NDArray[Any]:
        """Views integer scales as the format's 8-bit type, or for FP8 as powers of two."""
        own = self.format.scale_types[0]
        own = _POWERS if own.itemsize > 1 and "float8" in self.book.name else own
        holds_bytes = scales.dtype.name in ("uint8", "int32", "uint32") and own.itemsize == 1
        return np.ascontiguousarray(scales).view(own) if holds_bytes else scales

    def _blocks(self, call: _Call) -> Blocks:
        fields, x = self.read(call.results, call.x.shape), self.grid.split(call.x).astype(float32)
        low, high = x.min(1, keepdims=True).clip(max=0), x.max(1, keepdims=True).clip(0)
        peak = np.maximum(-low, high)
        return Blocks(
            x,
            self.grid.split(fields["codes"]),
            fields["scales"].reshape(-1, 1),
            np.full_like(peak, fields.get("global scale", 1)),
            fields.get("zero points", np.zeros_like(peak)).reshape(-1, 1),
            high - low if self.format.has_zero_points else peak,
            np.full_like(peak, peak.max()),
        )

    def _all(self, *parts: str) -> Blocks:
        return joined([self._blocks(call) for part in parts for call in self._calls.get(part, ())])

    # Asking

    def _call(self, x: NDArray[Any]) -> _Call:
        return _Call(x, self.subject((x,)))

    def _ask(self, blocks: NDArray[Any]) -> None:
        self._calls.setdefault(self.part, []).append(self._call(self.grid.join(blocks, self.base)))

    def _around(self, peaks: NDArray[Any]) -> NDArray[Any]:
        return block_probes.around(self.rng, peaks, self._size, self.subject.dtype)

    def _usual_blocks(self, turn: int = 0) -> NDArray[Any]:
        peaks = block_probes.usual_peaks(self.rng, self._count, self.subject.dtype)
        # Tensors whose peaks differ only by powers of two would not show a global scale's formula.
        base = 1.7 if self.format.has_global_scale else 2.0
        return self._around(peaks * base ** (turn % 6 - 1))

    def _ask_values(self) -> None:
        for turn in range(self._turns):
            self._ask(self._usual_blocks(turn))
        with np.errstate(all="ignore"):
            self._fit_layout_and_packing()
        self._is_fitted = True

    def _fit_layout_and_packing(self) -> None:
        results = self._calls["values"][0].results
        counts = self.grid.counts(self.base)
        is_turned = (
            len(results) > 1 and results[1].shape == counts[::-1] != counts and 1 not in counts
        )
        self.layout = TRANSPOSED if is_turned else BY_ROWS
        self.read(results, self.base)  # This raises NoResult for a wrong type or size.
        scales, own = self._typed(results[1]), self.format.scale_types[0]
        # The format's own scales may come in a wider type.
        is_own = (
            own.itemsize == 1 and (_as_float32(scales.astype(own)) == _as_float32(scales)).all()
        )
        storage = own if is_own else float32 if scales.dtype == np.float64 else scales.dtype
        self._judge = Judge(self.book, self.subject.dtype, storage, self.format.has_global_scale)

        def share_that_fits(layout: str) -> float:
            self.layout = layout
            return self._judge.fit_rule(self._all("values"))

        def share_near(packing: Packing) -> float:
            self._packing = packing
            return self._judge.share_near(self._blocks(self._calls["values"][0]))

        layouts = [self.layout, *[SWIZZLED] * (not self.format.has_any_block)]
        shares = {layout: share_that_fits(layout) for layout in layouts}
        share_that_fits(
            SWIZZLED if shares.get(SWIZZLED, 0) > shares[layouts[0]] + 0.1 else layouts[0]
        )
        if self.format.has_global_scale and len(results) < 3 and self._judge.has_odd_divisor():
            found = " and ".join(map(type_and_shape, results))
            raise NoResult("wrong type or size", found, "the global scale too, unless it is 1")
        self._packing = max(self.book.packings, key=share_near)

    def _ask_ties(self) -> None:
        require(self._is_fitted)
        for call in self._calls["values"]:
            blocks = self._blocks(call)
            ties = self.rng.choice(self.book.midpoints, blocks.x.shape) - blocks.zero_point
            with np.errstate(all="ignore"):
                scales = self._judge.rule.scale(blocks.stored, blocks.whole)
                moved = block_probes.on_ties(self.rng, self.grid.split(call.x), ties, scales)
            self._ask(moved)

    def _ask_zeros(self) -> None:
        require(self._is_fitted)
        blocks = self._usual_blocks()
        blocks[::2] = 0
        self._ask(blocks)
        self._ask(np.zeros_like(blocks))

    def _ask_extremes(self) -> None:
        require(self._is_fitted)
        peaks = block_probes.every_magnitude(
            self.rng, self._turns * self._count, self.subject.dtype
        )
        for part in np.split(peaks, self._turns):
            self._ask(self._around(self.rng.permutation(part)))

    def _describe_nan(self) -> None:
        require(self._is_fitted)
        blocks = self._usual_blocks()
        blocks[0, -1] = np.nan
        try:
            fields = self.read(self.subject((self.grid.join(blocks, self.base),)), self.base)
        except NoResult as error:
            self.nan = f"{error.kind} ({error.actual})"
            return
        code = f"{self.grid.split(fields['codes'])[0, -1]:g}".replace("nan", "NaN")
        is_number = np.isfinite(fields["scales"].flat[0])
        self.nan = f"becomes {code}" if is_number else "spoils the scale of its block"

    # Judging

    def _conclude(self) -> None:
        require(self._is_fitted)
        with np.errstate(all="ignore"):
            self._judge.fit_floor(self._all(*self._calls))
            self._judge.fit_codes(self._all("values", "ties"))
            for part, calls in self._calls.items():
                self.part = part
                for call in calls:
                    self.count(call.x.size)
                    # Results in the wrong places would pass for nearly every other fault.
                    for flaw in () if self.has(*_MISPLACING) else self._new_flaws(call):
                        self._report(call, flaw)
            self._describe()
            if not self.has(*_MISPLACING):
                self._pool = self._sound_blocks()
        if self.was_right_by_chance():
            self._pool = None

    def _new_flaws(self, call: _Call) -> Iterator[Flaw]:
        for flaw in self._judge.flaws(self._blocks(call)):
            if not self.has(flaw.kind, *_MISPLACING, *_explanations(flaw)):
                yield flaw

    def _describe(self) -> None:
        codes, scales, *_ = self._calls["values"][0].results
        self.convention = self._judge.describe(self._all("values", "ties"))
        layout = self.layout
        if layout == BY_ROWS and not scales.flags.c_contiguous and scales.flags.f_contiguous:
            layout = "by columns in memory"
        self.convention["scales"] = f"{self._typed(scales).dtype}, {layout}"
        self.convention["codes"] = self.book.describe(
            self._packing, codes.size < math.prod(self.base)
        )
        if "zeros" in self._calls:
            scale = plain_number(self._blocks(self._calls["zeros"][0]).stored.flat[0])
            self.convention["a block of zeros"] = f"stores {scale:.4g}"

    def _report(self, call: _Call, flaw: Flaw) -> None:
        block, element = map(int, np.argwhere(flaw.wrong)[0])
        kind = flaw.kind
        with suppress(NoResult):
            kind = self._cause(call, flaw, block)
        fault = self._fault(call, flaw)
        for x in self._smaller(self.grid.split(call.x)[block], element):
            with suppress(NoResult):
                flaws = self._judge.flaws(self._blocks(small := self._call(x)))
                if again := [found for found in flaws if found[:2] == flaw[:2]]:
                    extent = {
                        n: getattr(fault, n) for n in ("count", "compared", "largest_difference")
                    }
                    fault = replace(self._fault(small, again[0]), **extent)
                    break
        self.note(replace(fault, kind=kind))

    def _fault(self, call: _Call, flaw: Flaw) -> Fault:
        shape, counts = call.x.shape, self.grid.counts(call.x.shape)
        is_per_block = flaw.result not in ("codes", "restored values")
        arrange: Any = (
            (lambda a: a.reshape(counts)) if is_per_block else partial(self.grid.join, shape=shape)
        )
        fault = fault_at(flaw.kind, self.part, (call.x,), flaw.result, *map(arrange, flaw[2:]))
        if is_per_block:
            return fault
        scale = self.grid.spread(self.read(call.results, shape)["scales"], shape)[fault.index]
        return replace(fault, example=f"{fault.example}, with the scale {plain_number(scale)}")

    def _smaller(self, block: NDArray[Any], element: int) -> Iterator[NDArray[Any]]:
        """Yields smaller inputs that may show the flaw: the values that matter, then the block."""
        wide, sides = block.astype(float32), self.grid.sides(self.base)
        extremes: Any = (
            [wide.argmin(), wide.argmax()] if self.format.has_zero_points else [abs(wide).argmax()]
        )
        kept = np.isin(np.arange(block.size), [element, *extremes])
        sparse = np.where(kept, block, block.dtype.type(0))
        if self.grid.columns > self.base[1]:
            yield np.append(block[kept], np.zeros(kept.sum() % 2, block.dtype))[None]
        yield from (sparse.reshape(sides), block.reshape(sides))

    def _cause(self, call: _Call, flaw: Flaw, block: int) -> str:
        """Takes away one possible cause after another, and sees whether the flaw stays."""
        values = self.grid.split(call.x)[block]

        def stays(one_block: Any) -> bool:
            blocks = np.resize(np.asarray(one_block, values.dtype), (self._count, self._size))
            flaws = self._judge.flaws(self._blocks(self._call(self.grid.join(blocks, self.base))))
            return any(f.result == flaw.result and f.wrong[block].any() for f in flaws)

        wide = values.astype(float32)
        peak = wide[abs(wide).argmax()]
        if flaw.kind == "wrong scales":
            if self.part == "extremes" and np.isinf(flaw.actual[flaw.wrong]).all():
                return "overflows"
            if stays([abs(peak)]):
                is_junk = flaw.wrong.mean() < 0.9 and looks_unwritten(flaw.actual[flaw.wrong])
                # Among extreme values, equal scales come from an upper bound.
                return "not all written" if is_junk and self.part != "extremes" else flaw.kind
            if stays([peak]):
                self._minds_the_sign = True
                # Some rules divide a negative peak by 128 rather than 127, which is no missed peak.
                is_near = np.isclose(flaw.actual, flaw.expected, 0.15, 0)[flaw.wrong].all()
                return flaw.kind if is_near else "peak keeps its sign"
            return "peak of part of a block" if stays(values) else "scales in the wrong place"
        if flaw.kind == "wrong" and self._judge.share_near(self._blocks(call)) < 0.9:
            return flaw.kind if stays([peak]) or stays([-peak]) else "mixes up neighbours"
        return flaw.kind

    # Drawing

    def _sound_blocks(self) -> _Pool | None:
        calls = self._calls.get("ties", self._calls["values"])
        blocks = joined([*map(self._blocks, calls[:1] if self.format.has_global_scale else calls)])
        is_sound = np.broadcast_to(self._judge.is_usual(blocks), blocks.x.shape)
        for flaw in self._judge.flaws(blocks):
            # A flaw that nearly all scales share cannot be blamed on a shape, so it excludes no
            # block.
            if flaw.wrong.mean() < 0.9 or flaw.result == "codes":
                is_sound = is_sound & ~flaw.wrong
        size, rows = np.abs(blocks.x), np.arange(len(blocks.x))[:, None]
        peak = size.argmax(1)[:, None]
        if self._minds_the_sign:  # A negative peak is right only by chance.
            is_sound = is_sound & (blocks.x[rows, peak] > 0)
        opposite = (blocks.x * np.sign(blocks.x[rows, peak])).argmin(1)[:, None]
        extremes = np.hstack([peak, opposite if self.format.has_zero_points else peak])
        is_quiet = is_sound & (size <= block_probes.QUIET * size[rows, peak])
        quiet = np.argsort(~is_quiet, 1, "stable")
        picks = self.rng.integers(is_quiet.sum(1, keepdims=True).clip(1), size=(len(rows), _POOLED))
        columns = np.hstack(
            [extremes, np.where(is_quiet.any(1)[:, None], quiet[rows, picks], peak)]
        )
        # The tensor's peak comes first, since every draw needs it for the same global scale.
        order = np.argsort(-size[rows, peak][:, 0], kind="stable")
        if not (kept := order[is_sound[rows, extremes].all(1)[order]]).size:
            return None
        if self.format.has_global_scale and size[kept[0]].max() != blocks.top.max():
            return None
        per_block = {"scales": blocks.stored[kept, 0]}
        if self.format.has_zero_points:
            per_block["zero points"] = blocks.zero_point[kept, 0]
        x, codes = blocks.x[rows, columns][kept], blocks.codes[rows, columns][kept]
        return _Pool(x.astype(self.subject.dtype), codes, per_block)

    def draw_blocks(self, shape: Shape) -> Draw:
        require(pool := self._pool)
        assert pool
        counts, sides, width = self.grid.counts(shape), self.grid.sides(shape), pool.x.shape[1]
        chosen = self.rng.integers(len(pool.x), size=counts, dtype=np.int32)
        if self.format.has_global_scale:
            # Only the last block has the tensor's peak, so that a pass which ends early misses it.
            tops = int(np.count_nonzero(pool.x[:, 0] == pool.x[0, 0]))
            chosen = chosen.clip(min(tops, len(pool.x) - 1))
            chosen[-1, -1] = 0
        index = self.rng.integers(2, width, shape, np.int32) + self.grid.spread(
            chosen * width, shape
        )
        # The last block has its peak in its last place.
        turn = np.arange(chosen.size)[::-1].reshape(counts)
        starts = [at * side for at, side in zip(np.indices(counts), sides, strict=True)]
        rows, columns = (
            start + block_probes.places(self.rng, np.minimum(side, length - start), turn)
            for start, side, length in zip(starts, sides, shape, strict=True)
        )
        if self.format.has_zero_points:
            index[rows, columns ^ 1] = chosen * width + 1
        index[rows, columns] = chosen * width
        expected = {name: values[chosen] for name, values in pool.per_block.items()}
        expected["codes"] = pool.codes.take(index)
        if self.layout == SWIZZLED:
            expected["padding"] = np.zeros(self.padding(counts), quint8)
        return Draw((pool.x.take(index),), expected)


def _explanations(flaw: Flaw) -> list[str]:
    """The kinds of fault that, if already reported, explain this flaw too."""
    of_scales = ["wrong scales", "peak keeps its sign", "wrong global scale", "wrong zero points"]
    if flaw.kind == "wrong scales":
        return [*of_scales, "overflows"]
    if flaw.result == "scales":
        return of_scales
    if flaw.result == "codes" or flaw.kind == "zeros give NaN":
        return ["wrong zero points"]
    if flaw.result != "restored values":
        return []
    return [*of_scales, "wrong", "wraps", "overflows", "zeros give NaN"]


def _as_float32(scales: NDArray[Any]) -> NDArray[np.float32]:
    if "float" not in scales.dtype.name:
        raise NoResult("wrong type or size", type_and_shape(scales), "scales of a float type")
    with np.errstate(all="ignore"):
        return scales.astype(float32)
