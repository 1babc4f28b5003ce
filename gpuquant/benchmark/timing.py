"""Clocks for the host and for a GPU. All times are in microseconds."""

import ctypes
import gc
import os
import resource
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpuquant.arrays import devices
from gpuquant.backends.cpu.threads import get_num_threads
from gpuquant.backends.source import join_sources
from gpuquant.benchmark import host_copy
from gpuquant.benchmark.host_copy import Traffic
from gpuquant.benchmark.replay import Replayable, replay_times, rotation
from gpuquant.benchmark.replay import Run as Run
from gpuquant.core.geometry import ceil_div

_BURST = 0.002
"""Seconds of back-to-back calls in one sample."""
_MOST_WARM_UPS, _FEW_FAULTS = 12, 16
_BYTES_PER_ELEMENT = 64
"""Memory per element, enough for two libraries' inputs and an eager peer's temporaries."""
# For glibc's mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


@dataclass
class Samples:
    call: list[float] = field(default_factory=list)
    """The time from a call until its result is complete, for calls made back to back."""
    kernel: list[float] = field(default_factory=list)
    """The GPU's own time: in a graph's replay, or else between two events with a cold L2."""
    host: list[float] = field(default_factory=list)
    """On a GPU, the time until the call returns."""
    faults: list[float] = field(default_factory=list)
    """Page faults in each call. With a warm allocator there are none."""

    def summary(self) -> dict[str, Any]:
        """Each median, and the distance between the quartiles as a share of it."""
        result = {}
        for name in ("call", "kernel", "host"):
            if values := getattr(self, name):
                low, median, high = np.percentile(values, [25, 50, 75])
                result[name] = round(float(median), 2)
                result[f"{name}_spread"] = round(float((high - low) / median), 3)
        faults = round(float(np.median(self.faults)))
        return result | ({"page_faults": faults} if faults else {})


def warm_allocators() -> None:
    """Makes malloc keep what is freed, for the rest of the process.

    glibc otherwise hands large blocks back to the system, and the next call pays for fresh pages.
    That can triple a peer's time, by chance, and says nothing about its kernel.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for setting in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            mallopt(*setting)


def clock_for(on_gpu: bool) -> "HostClock":
    warm_allocators()
    return GpuClock(devices.load().cupy) if on_gpu else HostClock()


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _wait_until_idle() -> None:
    """Waits for other libraries' threads, which may spin for long after their last call."""
    for _ in range(200):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


class HostClock:
    on_gpu = False

    def most_elements(self) -> int:
        # The reference, which checks the results, holds many temporaries.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 // _BYTES_PER_ELEMENT

    def wait(self) -> None:
        """Waits for the work that calls have left running."""

    def free_memory(self) -> None:
        """Gives pooled memory back to the system."""
        # malloc cannot always reuse an aligned block, so a heap that keeps everything only grows.
        # It is trimmed only once half of the memory is in use, and otherwise stays warm.
        trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        if trim and os.sysconf("SC_AVPHYS_PAGES") < os.sysconf("SC_PHYS_PAGES") // 2:
            trim(0)

    def sample(self, run: Run, seconds: float, samples: Samples) -> None:
        _wait_until_idle()
        # glibc reuses a large aligned block only once its cache of small fragments is full.
        for _ in range(0 if samples.call else _MOST_WARM_UPS):
            faults = _page_faults()
            run()
            if _page_faults() - faults < _FEW_FAULTS:
                break
        self._sample_calls(run, seconds, samples)

    def _sample_calls(self, run: Run, seconds: float, samples: Samples) -> None:
        repeats, deadline = 1, time.perf_counter() + seconds
        gc.disable()
        try:
            while True:
                faults, start = _page_faults(), time.perf_counter()
                for _ in range(repeats):
                    run()
                returned = time.perf_counter()
                self.wait()
                end = time.perf_counter()
                if end - start < _BURST / 2 and repeats < 256:
                    repeats *= 4
                    continue
                samples.faults.append((_page_faults() - faults) / repeats)
                self._record(
                    samples, (end - start) / repeats * 1e6, (returned - start) / repeats * 1e6
                )
                if end > deadline:
                    return
        finally:
            gc.enable()

    def _record(self, samples: Samples, call: float, host: float) -> None:
        samples.call.append(call)

    def copies(self, traffic: Traffic) -> Iterable[Run]:
        """Ways to move as many bytes. The fastest is the limit."""
        return host_copy.copies(traffic, get_num_threads())


class GpuClock(HostClock):
    """CuPy and torch both work on the default stream here."""

    on_gpu = True

    def __init__(self, cupy: Any, flush_bytes: int = 1 << 29) -> None:
        self._cupy = cupy
        # Clearing this empties the L2, and keeps the GPU busy while the host queues the call.
        self._flush = cupy.ndarray((flush_bytes,), np.uint8)

    def wait(self) -> None:
        self._cupy.cuda.runtime.deviceSynchronize()

    def free_memory(self) -> None:
        """CuPy and torch each keep a pool that the other cannot use."""
        super().free_memory()
        self._cupy.get_default_memory_pool().free_all_blocks()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()

    def most_elements(self) -> int:
        return int(self._cupy.cuda.runtime.memGetInfo()[0]) // _BYTES_PER_ELEMENT

    def sample(self, run: Run, seconds: float, samples: Samples) -> None:
        self.wait()
        self._sample_calls(run, seconds, samples)
        if isinstance(run, Replayable):
            samples.kernel += [] if samples.kernel else replay_times(self._cupy, run, 7)
            return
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

    def copies(self, traffic: Traffic) -> Iterable[Run]:
        size = ceil_div(max(traffic.total // 2, 1), 16) * 16
        arrays = [self._cupy.ndarray((size,), np.uint8) for _ in range(2 * rotation(traffic.total))]
        for source in arrays[::2]:
            source.fill(1)
        pairs = [*zip(arrays[::2], arrays[1::2], strict=True)]
        for copy in (self._copy_by_driver, self._copy_by_kernel):
            yield Replayable([partial(copy, *pair, size) for pair in pairs], traffic.total)

    def _copy_by_driver(self, source: Any, target: Any, size: int) -> None:
        target.data.copy_from_device_async(source.data, size)

    def _copy_by_kernel(self, source: Any, target: Any, size: int) -> None:
        self._copy_kernel((ceil_div(size, 256 * 16),), (256,), (source, target, size // 16))

    @cached_property
    def _copy_kernel(self) -> Any:
        return self._cupy.RawModule(code=join_sources("cuda/copy.cu")).get_function("copy")


def race(
    contenders: dict[str, tuple[HostClock, Run]], seconds: float, rounds: int
) -> dict[str, Any]:
    """Times warm contenders in turn, round after round, so that drift hits them alike."""
    samples = {name: Samples() for name in contenders}
    for _ in range(rounds):
        for name, (clock, run) in contenders.items():
            best = min((min(s.call) for s in samples.values() if s.call), default=0)
            # A slow contender that is far behind gets only two samples.
            if len(samples[name].call) < 2 or min(samples[name].call) < max(8 * best, 5e4):
                clock.sample(run, seconds, samples[name])
    return {name: taken.summary() for name, taken in samples.items()}
