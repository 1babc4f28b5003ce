"""Clocks for the host and for a GPU. All times are in microseconds."""

import gc
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

Run = Callable[[], Any]
_BURST = 0.002
"""Seconds of back-to-back calls in one sample."""


@dataclass
class Samples:
    call: list[float]
    """From the call until its result is complete, for calls made back to back."""
    kernel: list[float]
    """On a GPU: between two events, with a cold L2."""
    host: list[float]
    """On a GPU: until the call returns."""

    def summary(self) -> dict[str, Any]:
        """Each median, and the distance between the quartiles as a share of it."""
        result = {}
        for name, values in vars(self).items():
            if values:
                low, median, high = np.percentile(values, [25, 50, 75])
                result[name] = round(float(median), 2)
                result[f"{name}_spread"] = round(float((high - low) / median), 3)
        return result


def _wait_until_idle() -> None:
    """Another library's threads may spin for a long time after its last call."""
    for _ in range(200):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


class HostClock:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads)

    def wait(self) -> None:
        """For the work that calls have left running."""

    def free_memory(self) -> None:
        """Returns what a pool has kept."""

    def sample(self, run: Run, seconds: float, samples: Samples) -> None:
        _wait_until_idle()
        self._sample_calls(run, seconds, samples)

    def _sample_calls(self, run: Run, seconds: float, samples: Samples) -> None:
        repeats, deadline = 1, time.perf_counter() + seconds
        gc.disable()
        try:
            while True:
                start = time.perf_counter()
                for _ in range(repeats):
                    run()
                returned = time.perf_counter()
                self.wait()
                end = time.perf_counter()
                if end - start < _BURST / 2 and repeats < 256:
                    repeats *= 4
                    continue
                self._record(
                    samples, (end - start) / repeats * 1e6, (returned - start) / repeats * 1e6
                )
                if end > deadline:
                    return
        finally:
            gc.enable()

    def _record(self, samples: Samples, call: float, host: float) -> None:
        samples.call.append(call)

    def copy(self, traffic: int) -> Run:
        """A copy that reads and writes `traffic` bytes in all."""
        source = np.ones(max(traffic // 2, 1), np.uint8)
        target = source.copy()
        if traffic < 1 << 22:
            return lambda: np.copyto(target, source)
        parts = [np.array_split(array, self._threads) for array in (target, source)]
        return lambda: list(self._pool.map(np.copyto, *parts))


class GpuClock(HostClock):
    """CuPy and torch both work on the default stream here."""

    def __init__(self, cupy: Any, flush_bytes: int = 1 << 29) -> None:
        self._cupy = cupy
        # Clearing this empties the L2, and keeps the GPU busy while the host queues the call.
        self._flush = cupy.ndarray((flush_bytes,), np.uint8)

    def wait(self) -> None:
        self._cupy.cuda.runtime.deviceSynchronize()

    def free_memory(self) -> None:
        self._cupy.get_default_memory_pool().free_all_blocks()

    def sample(self, run: Run, seconds: float, samples: Samples) -> None:
        self.wait()
        self._sample_calls(run, seconds, samples)
        cuda, deadline = self._cupy.cuda, time.perf_counter() + seconds
        for _ in range(10):
            start, end = cuda.Event(), cuda.Event()
            self._flush.fill(0)
            start.record()
            run()
            end.record()
            end.synchronize()
            samples.kernel.append(cuda.get_elapsed_time(start, end) * 1e3)
            if time.perf_counter() > deadline:
                break

    def _record(self, samples: Samples, call: float, host: float) -> None:
        samples.call.append(call)
        samples.host.append(host)

    def copy(self, traffic: int) -> Run:
        size = max(traffic // 2, 1)
        source, target = (self._cupy.ndarray((size,), np.uint8) for _ in range(2))
        source.fill(1)
        return lambda: target.data.copy_from_device_async(source.data, size)


def race(
    contenders: dict[str, tuple[HostClock, Run]], seconds: float, rounds: int
) -> dict[str, Any]:
    """Times warm contenders in turn, round after round, so that drift hits them alike."""
    samples = {name: Samples([], [], []) for name in contenders}
    for _ in range(rounds):
        for name, (clock, run) in contenders.items():
            best = min((min(s.call) for s in samples.values() if s.call), default=0)
            # One look is enough at a slow contender that is far behind.
            if not samples[name].call or min(samples[name].call) < max(8 * best, 1e5):
                clock.sample(run, seconds, samples[name])
    return {name: taken.summary() for name, taken in samples.items()}
