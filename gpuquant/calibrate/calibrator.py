"""What calibrators accumulate, where they keep it, and how it is merged and stored."""

import threading
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from gpuquant.arrays import NUMPY, Array, Library
from gpuquant.calibrate.search import BINS, Distribution
from gpuquant.call import Call
from gpuquant.dtypes import FLOATS, DType, float32
from gpuquant.forks import fork_waits
from gpuquant.geometry import Histogram
from gpuquant.lazy import is_lazy, on_dask
from gpuquant.ranges import running_min_max_scheme
from gpuquant.reference.leading_bits import leading_bits
from gpuquant.scheme import Scheme

PICKLE_FORMAT = 1


class Range(NamedTuple):
    """NumPy float32 scalars, or vectors for a range along an axis."""

    min: Any
    max: Any


class _Seen(NamedTuple):
    """What has been accumulated in one place."""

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

    def update(self, batch: Any) -> Self:
        """Adds a batch. A Dask array is computed now, chunk by chunk."""
        if is_lazy(batch):
            return self.merge(on_dask().calibrate(type(self)(**self._settings), batch))
        call = Call("batch", batch, FLOATS, self.axis)
        run, library, inputs = call.backend.run, call.library, (call.input,)
        with fork_waits(), self._lock:
            low, high, counts = self._seen_in(library, call.slices_shape, "batch")
            if 0 not in call.layout:
                # The state keeps its address, so that a captured CUDA graph goes on accumulating.
                wider = call.run(running_min_max_scheme(call.dtype, True), (low, high))
                library.assign(low, wider[0])
                library.assign(high, wider[1])
                if self._BINS:
                    geometry = Histogram(call.layout[2])
                    run(_histogram_scheme(call.dtype), geometry, library, inputs, (), (counts,))
        call.export([])
        return self

    def merge(self, other: "Calibrator") -> Self:
        """Adds all that another calibrator of the same kind has seen. Waits for its devices."""
        if type(other) is not type(self) or other._settings != self._settings:
            raise TypeError(f"other is {other!r}; expected a {self!r}")
        self._add(other._total())
        return self

    def range(self) -> Range:
        """Waits for the devices. Raises ValueError if there was no finite value."""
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
                _accumulate(self._seen_in(NUMPY, more.low.shape, "other"), more)

    def _total(self) -> _Seen | None:
        total = None
        with fork_waits(), self._lock:
            for library, seen in self._seen.items():
                library.wait()
                total = total or self._nothing(tuple(seen.low.shape))
                _accumulate(total, _Seen(*map(library.to_numpy, seen)))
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


def _accumulate(total: _Seen, more: _Seen) -> None:
    np.minimum(total.low, more.low, out=total.low)
    np.maximum(total.high, more.high, out=total.high)
    np.add(total.counts, more.counts, out=total.counts)


@cache
def _histogram_scheme(input: DType) -> Scheme:
    return Scheme(
        "leading_bits", "LeadingBits", (), leading_bits, input, None, (), (np.dtype(np.int64),)
    )
