"""Finds the convention in a quantizer's answers for whole blocks, and what departs from it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import DType, float32
from gpuquant.testing import conventions
from gpuquant.testing.codebook import Codebook
from gpuquant.testing.conventions import (
    LAST_BITS,
    Arithmetic,
    Numbers,
    Operands,
    Places,
    ScaleRule,
    rounder,
    slack,
)
from gpuquant.testing.engine import looks_unwritten, plain_number

_HIGHEST_FLOOR = 2.0**-6
"""The highest floor allowed on scales is NVFP4's. A higher one would spoil ordinary values."""
_LOGARITHM_ERROR = 2.0**-16
_SAMPLE = 16384


class Blocks(NamedTuple):
    """A function's answers, with one row for each block."""

    x: Numbers
    codes: Numbers
    stored: Numbers
    whole: Numbers
    """The global scale, or 1."""
    zero_point: Numbers
    span: Numbers
    top: Numbers
    """The peak of the block's whole tensor."""

    def where(self, chosen: Any) -> "Blocks":
        return Blocks(*(field[chosen] for field in self))


def joined(parts: Sequence[Blocks]) -> Blocks:
    return Blocks(*map(np.concatenate, zip(*parts, strict=True)))


class Flaw(NamedTuple):
    kind: str
    result: str
    actual: Numbers
    expected: Numbers
    wrong: NDArray[np.bool_]


class Judge:
    def __init__(self, book: Codebook, dtype: DType, storage: DType, has_global: bool) -> None:
        self._book, self._storage, self._has_global = book, storage, has_global
        self._dtypes = [*dict.fromkeys([float32, dtype])]
        self._span = "range" if book.name == "uint4" else "peak"
        self.rule, self._floor = ScaleRule("{span} / {steps}", book.top), 0.0
        self._global_rule: ScaleRule | None = None
        self._arithmetic, self._rounding = Arithmetic("x / scale"), conventions.ROUNDINGS[0]

    # The convention

    def fit_rule(self, blocks: Blocks) -> float:
        """Chooses the rule that best explains the scales, and returns the share that fit it."""
        blocks = blocks.where(slice(None, None, 1 + len(blocks.x) // _SAMPLE))
        self.rule = max(self._rules(blocks), key=partial(self._score, blocks))
        if self._has_global and np.unique(blocks.whole).size > 1:
            rules = conventions.quotient_rules([448 * self._book.top], self._dtypes)
            stores = conventions.RECIPROCAL if self.rule.inverts_global else conventions.SCALE
            self._global_rule = max(
                (rule for rule in rules if rule.stores == stores),
                key=lambda rule: (rule.ideal(blocks.top) == blocks.whole).sum(),
            )
        return float(self._fits(self.rule, blocks).mean())

    def _rules(self, blocks: Blocks) -> Iterator[ScaleRule]:
        steps = conventions.usual_steps(self._book)
        if self._storage.name != "float8_e8m0fnu":
            # An unusual divisor is measured and accepted as a rule, so that the rest of the
            # function can still be checked.
            measured = np.nanmedian(np.sort(blocks.span, 0) / np.sort(blocks.stored, 0))
            is_odd = all(abs(measured / n - 1) > 0.003 for n in steps) and 0 < measured < 1e6
            rules = [*conventions.quotient_rules(steps, self._dtypes)]
            yield from rules
            yield from (rule._replace(inverts_global=True) for rule in rules if self._has_global)
            for digits in (4, 8) if is_odd and (blocks.whole == 1).all() else ():
                yield ScaleRule("{span} / {steps}", float(f"{measured:.{digits}g}"))
        if not self._has_global:
            # Once sorted, wrong powers of two could pass for reciprocals. So those rules are tried
            # only if the stored value falls as the span grows.
            falls = (
                blocks.stored.flat[blocks.span.argmax()] < blocks.stored.flat[blocks.span.argmin()]
            )
            yield from (
                r for r in conventions.power_rules(self._book) if falls or not r.inverts_power
            )

    def _score(self, blocks: Blocks, rule: ScaleRule) -> float:
        """How well a rule fits. Sorted scales count too, so that misplaced ones show their rule."""
        wanted = self._stored(rule, blocks)
        pairs = (blocks.stored, wanted), (np.sort(blocks.stored, 0), np.sort(wanted, 0))
        # Near misses count too, for a division that is approximate or a sum with a small floor.
        return max(
            float(sum(np.isclose(*pair, share, 0).mean() for share in (0, LAST_BITS, 2.0**-10)))
            for pair in pairs
        )

    def _stored(self, rule: ScaleRule, blocks: Blocks, factor: float = 1, more: Any = 0) -> Numbers:
        ideal = rule.ideal(blocks.span * np.float32(factor), blocks.whole)
        ideal = (
            1 / (1 / ideal + more)
            if more and rule.stores == conventions.RECIPROCAL
            else ideal + more
        )
        return rounder(self._storage)(ideal.clip(max=float(ml_dtypes.finfo(self._storage).max)))

    def _fits(self, rule: ScaleRule, blocks: Blocks) -> NDArray[np.bool_]:
        """Which scales fit the rule. A floor may act as a lower bound, or be added to the scale."""
        share = _LOGARITHM_ERROR if rule.up_from else slack(rule.dtype)
        ends = (
            self._stored(rule, blocks, 1 - share),
            self._stored(rule, blocks, 1 + share, self._floor),
        )
        return (np.minimum(*ends) <= blocks.stored) & (blocks.stored <= np.maximum(*ends))

    def has_odd_divisor(self) -> bool:
        return self.rule.steps not in conventions.usual_steps(self._book)

    def _own(self, stored: Numbers) -> Numbers:
        return 1 / stored if self.rule.stores == conventions.RECIPROCAL else stored

    def fit_floor(self, blocks: Blocks) -> None:
        """Takes the smallest scale as the function's floor, if some scales exceed their rule."""
        own, ideal = self._own(blocks.stored), self._own(self.rule.ideal(blocks.span, blocks.whole))
        is_raised = (blocks.span > 0) & (
            own > 1.0001 * np.maximum(ideal, self._own(self._stored(self.rule, blocks)))
        )
        # Negative scales are skipped, since such a floor would excuse every scale that is too
        # small.
        least = own[(own > 0) | (own == 0) & (blocks.span > 0)].min(initial=np.inf)
        if is_raised.any() and least <= _HIGHEST_FLOOR:
            self._floor = float(least)

    def fit_codes(self, blocks: Blocks) -> None:
        """Chooses the arithmetic and rounding on a sample, which grows by the codes they miss."""
        is_sound = self.is_usual(blocks) & self._fits(self.rule, blocks)
        blocks = blocks.where((is_sound & self._has_its_zero_point(blocks))[:, 0])
        position = self._places(blocks).position
        # The two ends are a matter of clamping, and would favour a wrong rounding.
        is_inside = (self._book.midpoints[0] < position) & (position < self._book.midpoints[-1])
        if not (inside := np.flatnonzero(is_inside)).size:
            return
        rng, tried = np.random.default_rng(0), {}
        sample = rng.choice(inside, _SAMPLE)
        for _ in range(4):
            choice = self._arithmetic, self._rounding = self._best_for(blocks, sample)
            if choice in tried:
                break
            expected = self._places(blocks).rounded(self._rounding)
            wrong = np.flatnonzero(is_inside & (expected != blocks.codes))
            tried[choice] = wrong.size
            if not wrong.size:
                break
            sample = np.append(sample, rng.permutation(wrong)[: _SAMPLE // 16])
        self._arithmetic, self._rounding = min(tried, key=tried.__getitem__)

    def _best_for(self, blocks: Blocks, sample: Numbers) -> tuple[Arithmetic, str]:
        rows, columns = np.divmod(sample, blocks.x.shape[1])
        chosen = Blocks(*(f[rows, columns if n < 2 else 0] for n, f in enumerate(blocks)))
        options = self._dtypes, self._has_global, self._span == "range"
        places = {a: self._places(chosen, a) for a in conventions.arithmetics(*options)}
        return min(
            product(places, conventions.ROUNDINGS),
            key=lambda pair: (places[pair[0]].rounded(pair[1]) != chosen.codes).sum(),
        )

    def _places(self, blocks: Blocks, arithmetic: Arithmetic | None = None) -> Places:
        rule, whole = self.rule, blocks.whole
        scale = rule.scale(blocks.stored, whole)
        is_stored = rule.stores == conventions.RECIPROCAL and not self._has_global
        operands = Operands(
            blocks.x,
            scale,
            blocks.stored if is_stored else 1 / scale,
            self._own(blocks.stored),
            whole if rule.inverts_global else 1 / whole,
            blocks.span,
            np.float32(rule.steps),
            blocks.zero_point,
        )
        return (arithmetic or self._arithmetic).place(operands, self._book)

    def share_near(self, blocks: Blocks) -> float:
        """The share of codes that lie within about one level of the expected ones."""
        levels = self._book.levels
        found = np.searchsorted(levels, blocks.codes)
        return float((np.abs(found - self._places(blocks).below - 0.5) < 2).mean())

    def describe(self, blocks: Blocks) -> dict[str, str]:
        def about(is_exact: Any) -> str:
            return "" if np.all(is_exact) else ", but for the last bits"

        usual = blocks.where((self.is_usual(blocks) & self._fits(self.rule, blocks))[:, 0])
        rule, text = self.rule, {}
        is_exact = rule.up_from or self._stored(rule, usual) == usual.stored
        text["scale"] = rule.describe(self._span) + about(is_exact)
        if self._floor > 2.0**-120:
            text["scale"] += f"; at least {self._floor:.4g}"
        if self._global_rule:
            is_exact = self._global_rule.ideal(usual.top) == usual.whole
            text["global scale"] = self._global_rule.describe("peak") + about(is_exact)
        elif self._has_global:
            text["global scale"] = f"always {plain_number(blocks.whole.flat[0])}"
        text["arithmetic"] = self._arithmetic.describe(self._span, rule.steps)
        return text | {"rounding": self._rounding}

    # Departures from the convention

    def _exact_scale(self, blocks: Blocks) -> Numbers:
        return blocks.span.astype(np.float64) / self.rule.steps

    def _exact_stored(self, blocks: Blocks) -> Numbers:
        own = self._exact_scale(blocks) / self.rule.scale(
            np.ones(1), blocks.whole.astype(np.float64)
        )
        return self._own(own)

    def is_usual(self, blocks: Blocks) -> NDArray[np.bool_]:
        """Which blocks have a scale in the normal range of every type that it passes through."""
        scale, stored, storage = (
            self._exact_scale(blocks),
            self._exact_stored(blocks),
            self._storage,
        )
        narrow = ml_dtypes.finfo(min(self.rule.dtype, self._arithmetic.dtype, key=_range_of))
        least = max(2 * float(narrow.tiny), 2.0**-100)
        is_held = (least <= scale) & (scale <= 1 / least) & (blocks.span <= float(narrow.max))
        is_stored = (float(ml_dtypes.finfo(storage).tiny) <= stored) & self._is_storable(blocks)
        return is_held & is_stored & (self._own(stored) > 2 * self._floor)

    def _is_storable(self, blocks: Blocks) -> NDArray[np.bool_]:
        """A scale a little above the largest of its type may still round to that."""
        limits = ml_dtypes.finfo(self._storage)
        most = float(limits.max) * (1 + min(0.01, float(limits.eps) / 4))
        return ~(self._exact_stored(blocks) > most)

    def restored(self, blocks: Blocks) -> Numbers:
        scale = self.rule.scale(blocks.stored.astype(np.float64), blocks.whole.astype(np.float64))
        is_number = np.isfinite(blocks.stored) & np.isfinite(blocks.whole)
        return np.where(is_number, (blocks.codes - blocks.zero_point) * scale, np.nan)

    def flaws(self, blocks: Blocks) -> list[Flaw]:
        usual, fits = self.is_usual(blocks), self._fits(self.rule, blocks)
        found = [
            *self._flaws_of_scales(blocks, usual, fits),
            *self._flaws_of_codes(blocks, usual & fits & self._has_its_zero_point(blocks)),
            *self._flaws_of_extremes(blocks, usual),
        ]
        return [flaw for flaw in found if flaw.wrong.any()]

    def _flaws_of_scales(self, blocks: Blocks, usual: Numbers, fits: Numbers) -> Iterable[Flaw]:
        rule, stored = self.rule, blocks.stored
        if self.has_odd_divisor():
            wanted = self._stored(rule._replace(steps=self._book.top), blocks)
            yield Flaw("wrong scales", "scales", stored, wanted, usual & fits & (stored != wanted))
        wanted = self._stored(rule, blocks)
        yield Flaw("wrong scales", "scales", stored, wanted, usual & ~fits)
        if rule.up_from:
            wrong = usual & fits & (stored != wanted)
            yield Flaw("wrong at ties only", "scales", stored, wanted, wrong)
        if self._global_rule:
            wanted = self._global_rule.ideal(blocks.top)
            wrong = ~np.isclose(blocks.whole, wanted, slack(self._global_rule.dtype), 0)
            wrong &= (blocks.top > 2.0**-10) & (blocks.top < 2.0**100)
            yield Flaw("wrong global scale", "global scale", blocks.whole, wanted, wrong)
        if self._span == "range":
            wanted = np.rint(self._steps_below_zero(blocks))
            wrong = usual & fits & ~self._has_its_zero_point(blocks)
            yield Flaw("wrong zero points", "zero points", blocks.zero_point, wanted, wrong)

    def _steps_below_zero(self, blocks: Blocks) -> Numbers:
        return (-blocks.x.min(1, keepdims=True) / self.rule.scale(blocks.stored)).clip(0, 15)  # type: ignore[no-any-return]

    def _has_its_zero_point(self, blocks: Blocks) -> Any:
        if self._span != "range":
            return True
        leeway = 0.5 + 15 * max(slack(self.rule.dtype), slack(self._storage))
        return np.abs(blocks.zero_point - self._steps_below_zero(blocks)) <= leeway

    def _flaws_of_codes(self, blocks: Blocks, judged: Numbers) -> Iterable[Flaw]:
        levels, codes, places = self._book.levels, blocks.codes, self._places(blocks)
        if (rounding := self._rounding) in conventions.TRUNCATIONS:
            rounding = conventions.ROUNDINGS[0]
        expected = places.rounded(rounding)
        flaw = partial(Flaw, result="codes", actual=codes, expected=expected)
        # With a divisor of 127, only a rounded scale leads to -128, so a clamp at -127 is allowed.
        if self.rule.steps == self._book.top:
            judged = judged & ~((codes == -self._book.top) & (expected < codes))
        wrong = judged & (codes != expected)
        if self._arithmetic.uses_span and self._rounds_its_scale():
            wanted = self._places(blocks, Arithmetic("x / scale")).rounded(rounding)
            late = judged & (codes != wanted) & ~wrong
            yield flaw("scale rounded after the codes", expected=wanted, wrong=late)
        if not wrong.any():
            return
        is_end = wrong & ((expected == levels[0]) | (expected == levels[-1]))
        is_past = is_end & (np.abs(places.position) > np.abs(expected))
        is_past |= is_end & (expected == 0) & (places.position < 0)
        is_far = np.abs(codes - expected) > (levels[-1] - levels[0]) / 2
        past = {"overflows": is_past & ~np.isfinite(codes), "wraps": is_past & is_far}
        # If inner codes are wrong too, the codes at the ends are not reported as a separate fault.
        is_inner = wrong & ~is_end & ~places.is_near_a_tie(slack(self._arithmetic.dtype))
        is_cut = wrong & (codes == places.rounded(self._rounding))
        ends = np.nanmin(codes, where=judged, initial=0), np.nanmax(codes, where=judged, initial=0)
        is_clamped = is_inner & ~is_cut & (codes == expected.clip(*ends))
        if (is_inner := is_inner & ~is_cut & ~is_clamped).any():
            kind = "not all written" if _fills_whole_runs(codes, is_inner) else "wrong"
            yield flaw(kind, wrong=is_inner)
            return
        yield flaw("truncates", wrong=is_cut)
        wrong &= ~is_cut
        past["wraps"] &= ~past["overflows"]
        past["saturates wrongly"] = wrong & is_past & ~past["wraps"] & ~past["overflows"]
        past["saturates wrongly"] |= is_clamped
        yield from (flaw(kind, wrong=mask) for kind, mask in past.items())
        rest = wrong & ~is_past
        if past["saturates wrongly"].any():
            rest &= ~is_end & (codes != expected.clip(*ends))
        is_tie = places.is_near_a_tie(slack(self._arithmetic.dtype))
        yield flaw("wrong at ties only", wrong=rest & is_tie)
        yield flaw("saturates wrongly", wrong=rest & ~is_tie)

    def _rounds_its_scale(self) -> bool:
        """Whether the stored scale has fewer bits than the arithmetic of the codes."""
        coarsest = max(slack(self.rule.dtype), slack(self._storage))
        return bool(self.rule.up_from) or coarsest > slack(self._arithmetic.dtype)

    def _flaws_of_extremes(self, blocks: Blocks, usual: Numbers) -> Iterable[Flaw]:
        """Where scales are extreme, a restored value need only be within twice the block's span."""
        restored, span = self.restored(blocks), blocks.span
        lost = ~usual & ~(np.abs(restored - blocks.x) <= 2 * span.astype(np.float64))
        flaw = partial(Flaw, result="restored values", actual=restored, expected=blocks.x)
        yield flaw("zeros give NaN", wrong=lost & (span == 0))
        yield flaw("wrong for tiny values", wrong=lost & (span > 0) & (span < 1))
        yield flaw("overflows", wrong=lost & (span >= 1) & self._is_storable(blocks))


def _range_of(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def _fills_whole_runs(codes: Numbers, wrong: NDArray[np.bool_]) -> bool:
    """Whether the wrong codes are alike and adjacent. A wrong table of levels scatters them."""
    flat = wrong.ravel()
    return looks_unwritten(codes[wrong]) and (flat[1:] & flat[:-1]).sum() > flat.sum() / 2
