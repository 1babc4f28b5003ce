"""Asynchronous uploads. Each happens as late as CUDA allows, so a missing wait shows."""

import ctypes
import itertools
import weakref
from types import SimpleNamespace

from tests.cupy_stand_in.memory import WRITTEN_BY_HOST


class PinnedMemory(bytearray):
    """A subclass, because a plain bytearray cannot be weakly referenced."""


class Transfers:
    """Kernels run at once. Copies stay queued until something waits for an event behind them."""

    def __init__(self, contexts, allocations):
        self._contexts, self._allocations = contexts, allocations
        self.pinned = weakref.WeakValueDictionary()
        self._handles = itertools.count(1)
        self._queued = {}
        self._stream_of_event = {}

    def install(self, cuda):
        cuda.Stream = lambda non_blocking: SimpleNamespace(ptr=next(self._handles))
        cuda.get_current_stream = lambda: SimpleNamespace(ptr=0)
        cuda.Event = self._event
        cuda.PinnedMemory = self._pin
        cuda.PinnedMemoryPointer = lambda memory, offset: memory
        cuda.runtime.memcpyHostToDevice = 1
        cuda.runtime.memcpyAsync = self._queue_copy
        cuda.runtime.eventRecord = self._stream_of_event.__setitem__
        cuda.runtime.streamWaitEvent = lambda stream, event: self._finish(event)

    def _pin(self, size):
        self._contexts.activate()
        self.pinned[next(self._handles)] = memory = PinnedMemory(size)
        return memory

    def _event(self, disable_timing):
        handle = next(self._handles)
        return SimpleNamespace(ptr=handle, synchronize=lambda: self._finish(handle))

    def _queue_copy(self, target, source, size, kind, stream):
        self._queued.setdefault(stream, []).append((target, source, size))

    def _finish(self, event):
        for target, source, size in self._queued.pop(self._stream_of_event[event], []):
            if size:
                allocation = self._allocations[target]
                assert size <= allocation.values.nbytes
                ctypes.memmove(target, source, size)
                if allocation.last_writes is not None:
                    allocation.last_writes[: size // allocation.values.itemsize] = WRITTEN_BY_HOST
