"""Asynchronous uploads. Each happens as late as CUDA allows, so a missing wait shows."""

import ctypes
import itertools
import weakref
from types import SimpleNamespace

from tests.support.cupy_stand_in.memory import WRITTEN_BY_HOST

_INLINE_BYTES = 64 << 10


class PinnedMemory(bytearray):
    """A subclass, because a plain bytearray cannot be weakly referenced."""

    @property
    def span(self):
        start = ctypes.addressof(ctypes.c_char.from_buffer(self))
        return range(start, start + len(self))


class Transfers:
    """Kernels run at once. Copies from pinned memory stay queued until something needs them done.

    Pageable memory is read during the call. `blocking` counts the copies of it that are so large
    that the driver would also wait for the device.
    """

    def __init__(self, contexts, allocations):
        self._contexts, self._allocations = contexts, allocations
        self.pinned = weakref.WeakValueDictionary()
        self.sources, self.blocking = [], 0
        self._handles = itertools.count(1)
        self._queued = {}
        self._stream_of_event = {}

    def install(self, cuda):
        cuda.Event = self._event
        cuda.PinnedMemory = self._pin
        cuda.PinnedMemoryPointer = lambda memory, offset: memory
        cuda.runtime.memcpyHostToDevice = 1
        cuda.runtime.memcpyAsync = self._queue_copy
        cuda.runtime.eventRecord = self._stream_of_event.__setitem__
        cuda.runtime.streamWaitEvent = self._wait_for_event

    def is_pinned(self, address):
        return any(address in memory.span for memory in self.pinned.values())

    def _pin(self, size):
        self._contexts.activate()
        self.pinned[next(self._handles)] = memory = PinnedMemory(size)
        return memory

    def _event(self, disable_timing):
        handle = next(self._handles)
        return SimpleNamespace(
            ptr=handle, synchronize=lambda: self.reach(self._stream_of_event[handle])
        )

    def _wait_for_event(self, stream, event):
        """The waiting stream takes over the copies, which happen when its own work needs them."""
        self._queued.setdefault(stream, []).extend(
            self._queued.get(self._stream_of_event[event], ())
        )

    def _queue_copy(self, target, source, size, kind, stream):
        self.sources.append(source)
        if self.is_pinned(source):
            self._queued.setdefault(stream, []).append([(target, source, size)])
        else:
            self.blocking += size > _INLINE_BYTES
            self._copy(target, source, size)

    def reach(self, stream):
        """Does all the copies that come before the stream's next work, each only once."""
        for pending in self._queued.pop(stream, ()):
            if pending:
                self._copy(*pending.pop())

    def _copy(self, target, source, size):
        if not size:
            return
        allocation = self._allocations[max(start for start in self._allocations if start <= target)]
        begin, itemsize = target - allocation.address, allocation.values.itemsize
        assert begin + size <= allocation.values.nbytes
        ctypes.memmove(target, source, size)
        if allocation.last_writes is not None:
            allocation.last_writes[begin // itemsize : (begin + size) // itemsize] = WRITTEN_BY_HOST
