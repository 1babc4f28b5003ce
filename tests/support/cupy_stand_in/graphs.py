"""Streams, and their capture into graphs. A replay uses the addresses that were captured."""

import ctypes
import itertools
import threading
import weakref
from types import SimpleNamespace

_INVALID_VALUE = 1


class Graph:
    def __init__(self, run):
        self._run, self.launches = run, []

    def launch(self, stream=None):
        for kernel, launch in self.launches:
            self._run(kernel, launch)


class Stream:
    _handles = itertools.count(1)

    def __init__(self, graphs, ptr=None):
        self._graphs, self.ptr = graphs, next(self._handles) if ptr is None else ptr

    def __enter__(self):
        self._before, self._graphs.thread.current = self._graphs.current(), self
        return self

    def __exit__(self, *error):
        self._graphs.thread.current = self._before

    def synchronize(self):
        pass

    def begin_capture(self):
        self._graphs.capturing[self.ptr] = Graph(self._graphs.run)

    def end_capture(self):
        return self._graphs.capturing.pop(self.ptr)


class Graphs:
    def __init__(self, run):
        self.run, self.capturing, self.thread = run, {}, threading.local()
        self._default, self._destructors = Stream(self, 0), []
        self.libcuda = SimpleNamespace(
            cuStreamGetCaptureInfo_v2=self._capture_info,
            cuUserObjectCreate=self._create_user_object,
            cuGraphRetainUserObject=self._retain_user_object,
        )

    def install(self, cuda):
        cuda.Stream = lambda non_blocking: Stream(self)
        cuda.get_current_stream = lambda device=None: self.current()
        cuda.runtime.streamIsCapturing = self.capturing.__contains__

    def current(self):
        return getattr(self.thread, "current", self._default)

    def capture(self, stream, kernel, launch):
        """False if the stream is not being captured."""
        if stream in self.capturing:
            self.capturing[stream].launches.append((kernel, launch))
        return stream in self.capturing

    def _capture_info(self, stream, status, identifier, graph, dependencies, count):
        graph.contents.value = stream.value
        return 0 if stream.value in self.capturing else _INVALID_VALUE

    def _create_user_object(self, owner, pointer, destructor, references, flags):
        self._destructors.append((destructor, ctypes.c_void_p(ctypes.addressof(pointer))))
        owner.contents.value = len(self._destructors)
        return 0 if references == flags == 1 else _INVALID_VALUE

    def _retain_user_object(self, graph, owner, references, flags):
        weakref.finalize(self.capturing[graph.value], *self._destructors[owner.value - 1])
        return 0
