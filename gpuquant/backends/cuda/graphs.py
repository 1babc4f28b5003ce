"""Keeps the memory of a captured call alive for as long as its CUDA graph.

CuPy's pool knows nothing of graphs. It would hand a freed temporary, or a result that the caller
dropped, to another array, which every replay would then overwrite.
"""

import ctypes
import time
from collections.abc import Sequence
from typing import Any

from gpuquant.arrays.devices import Devices
from gpuquant.backends.straight_line import Call
from gpuquant.core.errors import BackendError

_NO_DESTRUCTOR_SYNC = _MOVE_REFERENCE = 1
_libc = ctypes.CDLL(None)
held: dict[int, tuple[Any, list[Any]]] = {}
"""For each captured call, a semaphore that the driver posts once no graph has the call any more,
and the call's memory."""
_PAUSE = 100
"""The pause between searches of `held`, as a multiple of the time that the last one took."""
_next_search = 0.0


def capture(gpus: Devices, stream: int, call: Call, *arguments: Any) -> Any:
    """Runs the call on a stream that is being captured, and holds all that it allocates."""
    allocate, memory = gpus.cupy.cuda.get_allocator(), [*arguments]

    def allocate_and_hold(size: int) -> Any:
        memory.append(block := allocate(size))
        return block

    _hold_for_graph(gpus.libcuda, stream, memory)
    with gpus.cupy.cuda.using_allocator(allocate_and_hold):
        return call(*arguments)


def _hold_for_graph(libcuda: Any, stream: int, memory: list[Any]) -> None:
    """Holds the memory through a CUDA user object, which dies with the graph and all its copies.

    The destructor only posts a semaphore, because Python could deadlock on the driver's thread.
    """
    semaphore = (ctypes.c_uint64 * 4)()
    _libc.sem_init(semaphore, 0, 0)
    # The extra reference keeps the semaphore alive at exit, when the driver may still post it.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(semaphore))
    held[id(semaphore)] = semaphore, memory
    status, graph, owner = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
    outputs: Sequence[Any] = (ctypes.pointer(status), None, ctypes.pointer(graph), None, None)
    failure = (
        libcuda.cuStreamGetCaptureInfo_v2(ctypes.c_void_p(stream), *outputs)
        or libcuda.cuUserObjectCreate(
            ctypes.pointer(owner), semaphore, _libc.sem_post, 1, _NO_DESTRUCTOR_SYNC
        )
        or libcuda.cuGraphRetainUserObject(graph, owner, 1, _MOVE_REFERENCE)
    )
    if failure:
        del held[id(semaphore)]
        raise BackendError(
            f"cannot tie a call's memory to the captured graph: CUDA error {failure}"
        )


def release_unused() -> None:
    """Frees what destroyed graphs held.

    Searches are spaced out, because every call comes here and a live graph may hold thousands of
    calls.
    """
    global _next_search
    if (start := time.monotonic()) < _next_search:
        return
    for key, (semaphore, _) in [*held.items()]:
        if _libc.sem_trywait(semaphore) == 0:
            del held[key]
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(semaphore))
    _next_search = start + _PAUSE * (time.monotonic() - start)
