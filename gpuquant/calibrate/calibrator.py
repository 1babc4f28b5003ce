"""What calibrators accumulate, where they keep it, and how it is merged and stored."""

import copy
import threading
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from gpuquant import frameworks
from gpuquant.arrays import NUMPY, Library
from gpuquant.calibrate.search import BINS, Distribution
from gpuquant.core.dtypes import float32, int64
from gpuquant.core.forks import fork_waits
from gpuquant.core.geometry import Histogram
from gpuquant.core.operands import slice_along, value_type
from gpuquant.core.options import check_axis
from gpuquant.core.plan import Dense, Plan, Step, sweep
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes import min_max as schemes

PICKLE_FORMAT = 1


class Range(NamedTuple):
    """NumPy float32 scalars, or vectors for a range along an axis."""

    min: Any
    max: Any


class _Seen(NamedTuple):
    """What a calibrator has accumulated in one library on one device."""

    low: Array
    high: Array
    counts: Array
    """Empty for a calibrator that needs no histogram."""


class Calibrator:
    """Tracks the finite extremes. Update it from one stream at a time on each device."""

    _BINS = 0

    def __init__(self, **settings: Any) -> None:
        self._settings = settings
        self._seen: dict[Library, _Seen] = {}
        self._lock = threading.Lock()

    @property
    def axis(self) -> int | None:
        return self._settings.get("axis")

    @frameworks.eager_only
    def update(self, batch: Any) -> Self:
        """Add a batch, on the batch's device and without blocking.

        Parameters
        ----------
        batch : array
            Real values. A Dask array is computed now, chunk by chunk.

        Returns
        -------
        The calibrator itself.

        Raises
        ------
        ValueError
            If the batch has another length along the axis than earlier ones.

        Examples
        --------
        >>> gq.calibrate.MinMax().update([1, 2]).update([-3, np.inf]).range()
        Range(min=np.float32(-3.0), max=np.float32(2.0))
        """
        if hasattr(batch, "__dask_graph__"):
            start = partial(_updated, type(self)(**self._settings))
            axis = check_axis(self.axis, batch.ndim)
            return self.merge(frameworks.adapter("dask").fold(batch, axis, start, _merged))
        spec, array = frameworks.locate("batch", batch)
        with fork_waits(), self._lock:
            seen = self._seen_in(spec.library, slice_along(spec, self.axis).slices, "batch")
            _accumulate_batch.run((array, *seen), (self.axis,))
        frameworks.give_back(batch, array, ())
        return self

    def merge(self, other: "Calibrator") -> Self:
        """Add all that another calibrator has seen. This waits for its devices.

        Parameters
        ----------
        other : Calibrator
            Of the same class and settings, or else TypeError is raised.

        Returns
        -------
        The calibrator itself.

        Examples
        --------
        >>> first, second = gq.calibrate.MinMax().update([1]), gq.calibrate.MinMax().update([5])
        >>> first.merge(second).range()
        Range(min=np.float32(1.0), max=np.float32(5.0))
        """
        if type(other) is not type(self) or other._settings != self._settings:
            raise TypeError(f"other is {other!r}; expected a {self!r}")
        self._add(other._total())
        return self

    def range(self) -> Range:
        """Choose the range for all that has been seen. This waits for the devices.

        Returns
        -------
        min, max : NumPy float32
            Scalars, or vectors for a range along an axis.

        Raises
        ------
        ValueError
            If there was no finite value, in all or in some slice.
        """
        seen = self._total()
        if seen is None or (seen.low > seen.high).any():
            has_slices = seen is not None and seen.low.ndim
            place = f" in slice {np.argmax(seen.low > seen.high)}" if seen and has_slices else ""
            raise ValueError(
                f"{self!r} has seen no finite value{place}; call update with data first"
            )
        return self._range_of(seen)

    def _range_of(self, seen: _Seen) -> Range:
        return Range(seen.low[()], seen.high[()])

    def _seen_in(self, library: Library, shape: tuple[int, ...], argument: str) -> _Seen:
        for known in self._seen.values():
            if known.low.shape != shape:
                raise ValueError(
                    f"{argument} has {shape[0]} slices along axis {self.axis}; "
                    f"expected {len(known.low)}"
                )
        if library not in self._seen:
            self._seen[library] = _Seen(*map(library.from_numpy, self._nothing(shape)))
        return self._seen[library]

    def _nothing(self, shape: tuple[int, ...]) -> _Seen:
        low, high = (np.full(shape, bound, float32) for bound in (np.inf, -np.inf))
        return _Seen(low, high, np.zeros(self._BINS, np.int64))

    def _add(self, more: _Seen | None) -> None:
        if more is not None:
            with fork_waits(), self._lock:
                _add_to(self._seen_in(NUMPY, more.low.shape, "other"), more)

    def _total(self) -> _Seen | None:
        total = None
        with fork_waits(), self._lock:
            for library, seen in self._seen.items():
                library.wait()
                total = total or self._nothing(tuple(seen.low.shape))
                _add_to(total, _Seen(*map(library.to_numpy, seen)))
        return total

    def __getstate__(self) -> dict[str, Any]:
        """Plain Python values, so that a pickle outlives NumPy's own formats."""
        state = {"format": PICKLE_FORMAT, "settings": self._settings}
        if seen := self._total():
            counts = {int(bin): int(seen.counts[bin]) for bin in np.flatnonzero(seen.counts)}
            state |= {"low": seen.low.tolist(), "high": seen.high.tolist(), "counts": counts}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] != PICKLE_FORMAT:
            raise ValueError(f"a calibrator of format {state['format']} needs a newer gpuquant")
        Calibrator.__init__(self, **state["settings"])
        if "low" in state:
            counts = np.zeros(self._BINS, np.int64)
            counts[list(state["counts"])] = list(state["counts"].values())
            self._add(
                _Seen(np.array(state["low"], float32), np.array(state["high"], float32), counts)
            )

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self._settings.items())
        return f"{type(self).__name__}({settings})"


class HistogramCalibrator(Calibrator):
    """Also counts the values by their leading bits, and searches those counts for a range."""

    _BINS = BINS

    def _search(self, data: Distribution) -> tuple[float, float]:
        raise NotImplementedError

    def _range_of(self, seen: _Seen) -> Range:
        found = self._search(Distribution.of(seen.counts, float(seen.low), float(seen.high)))
        return Range(*np.clip(found, seen.low, seen.high).astype(float32))


def _add_to(total: _Seen, more: _Seen) -> None:
    np.minimum(total.low, more.low, out=total.low)
    np.maximum(total.high, more.high, out=total.high)
    np.add(total.counts, more.counts, out=total.counts)


def _updated(empty: Calibrator, chunk: Array) -> Calibrator:
    return copy.deepcopy(empty).update(chunk)


def _merged(first: Calibrator, *others: Calibrator) -> Calibrator:
    total = copy.deepcopy(first)
    for other in others:
        total.merge(other)
    return total


@operation(tuple, is_traceable=False)
def _accumulate_batch(batch: Spec, low: Spec, high: Spec, counts: Spec, *, axis: Any) -> Plan:
    """Changes the state in place, so that a captured CUDA graph goes on accumulating."""
    dtype, slicing = value_type(batch), slice_along(batch, axis)
    extremes = Dense(low, float32), Dense(high, float32)
    steps = [sweep(schemes.running(dtype), slicing, (batch,), extremes)._replace(results=extremes)]
    if counts.size:
        bins, totals = schemes.histogram_bins(dtype), (Dense(counts, int64),)
        steps.append(Step(bins, Histogram(batch.size), steps[0].inputs, (), totals))
    return Plan(steps if batch.size else (), (), ())
