"""A kernel's time, by replaying a CUDA graph. Events around a single call add two microseconds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuquant.testing.graphs import capture

Run = Callable[[], Any]
CACHED_BYTES = 20e6
"""Inputs up to this size stay in L2 from call to call, as a layer's output would."""
_ROTATED_BYTES = 600e6
"""For larger inputs, a replay goes through about this many bytes, so each call finds a cold L2."""


@dataclass(frozen=True)
class Replayable:
    """Calls that can be captured. They do the same work, each on arrays of its own."""

    runs: Sequence[Run]
    moved: int
    """The bytes that each call reads and writes."""
    on_torch: bool = False

    def __call__(self) -> Any:
        return self.runs[0]()


def rotation(moved: int) -> int:
    """How many sets of arrays a call should take turns on, given the bytes that it moves."""
    return 1 if moved <= CACHED_BYTES else min(1 + int(_ROTATED_BYTES // moved), 10)


def replay_times(cupy: Any, work: Replayable, replays: int) -> list[float]:
    """The time of one call in each replay, in microseconds."""
    runs = [*work.runs] * (20 if work.moved <= CACHED_BYTES else 1)
    cupy.cuda.runtime.deviceSynchronize()
    launch = capture(cupy, lambda: [run() for run in runs], work.on_torch)
    times = []
    for _ in range(replays):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        launch()  # Keeps the card busy while the timed replay is queued.
        start.record()
        launch()
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) * 1e3 / len(runs))
    return times
