"""Captures work in a CUDA graph, with CuPy or with torch."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Replay = Callable[[], Any]
"""Launches the graph on the current stream, and gives the results that it writes to."""


def capture(cupy: Any, work: Callable[[], Any], on_torch: bool) -> Replay:
    """Captures with the work's own library, since only that keeps the graph's memory reserved."""
    return _with_torch(work) if on_torch else _with_cupy(cupy, work)


def _and_then(work: Callable[[], Any], end: Callable[[], Any]) -> tuple[Any, Any]:
    try:
        results = work()
    except BaseException:
        # The end of a spoilt capture fails too, with an error that would hide the cause.
        with suppress(Exception):
            end()
        raise
    return results, end()


def _with_cupy(cupy: Any, work: Callable[[], Any]) -> Replay:
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        results, graph = _and_then(work, stream.end_capture)
    # The closure keeps the stream alive. CuPy pools memory by stream, so no other work can then get
    # the graph's temporaries.
    return lambda: (graph.launch(), results, stream)[1]


def _with_torch(work: Callable[[], Any]) -> Replay:
    torch = sys.modules["torch"]
    graph = torch.cuda.CUDAGraph()
    # torch.cuda.graph is avoided, since it first empties the allocator's cache and collects
    # garbage.
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        results, _ = _and_then(work, graph.capture_end)
    return lambda: (graph.replay(), results)[1]
