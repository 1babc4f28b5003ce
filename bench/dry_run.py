"""Runs a call as far as its launches, on real CuPy arrays in memory that does not exist."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import cupy
import numpy as np

from bench.arguments import argument_at
from gpuquant.arrays import cupy_arrays, devices
from gpuquant.benchmark.shapes import LAYOUTS
from gpuquant.benchmark.workloads import Tensor, Workload

_HOPPER = {
    "name": b"Hopper (dry run)",
    "major": 9,
    "minor": 0,
    "multiProcessorCount": 132,
    "totalGlobalMem": 80 << 30,
    "sharedMemPerBlockOptin": 227 << 10,
}


_NOWHERE = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(1 << 40, 1 << 40, None, 0), 0)


@dataclass(frozen=True)
class Launch:
    name: str
    source: str
    blocks: int
    threads: int
    argument: bytes


_launches: list[Launch] | None = None


def empty(shape: tuple[int, ...], dtype: Any, misaligned: bool = False) -> Any:
    return cupy.ndarray(shape, dtype, _NOWHERE + misaligned * np.dtype(dtype).itemsize)


_kernels: list[tuple[str, str]] = []


def _module(code: str, options: tuple[str, ...]) -> Any:
    def get_function(name: str) -> Any:
        _kernels.append((name, code))
        return SimpleNamespace(kernel=SimpleNamespace(ptr=len(_kernels) - 1))

    return SimpleNamespace(get_function=get_function)


def _launch(handle: int, *arguments: int) -> None:
    if _launches is not None:
        blocks, threads, pointers = arguments[0], arguments[3], arguments[8]
        _launches.append(Launch(*_kernels[handle], blocks, threads, argument_at(pointers)))


@cache
def _devices() -> devices.Devices:
    runtime = SimpleNamespace(
        getDevice=int,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda _: _HOPPER,
        setDevice=int,
        memcpyAsync=lambda *arguments: None,
        memcpyHostToDevice=1,
        streamIsCapturing=bool,
        is_hip=False,
    )
    driver = SimpleNamespace(
        ctxGetCurrent=lambda: 1,
        ctxSetCurrent=int,
        launchKernel=_launch,
        launchCooperativeKernel=_launch,
        occupancyMaxActiveBlocksPerMultiprocessor=lambda handle, threads, shared: 2048 // threads,
    )
    null_stream = SimpleNamespace(ptr=0)
    stand_in = SimpleNamespace(
        cuda=SimpleNamespace(
            runtime=runtime, driver=driver, get_current_stream=lambda device: null_stream
        ),
        ndarray=partial(cupy.ndarray, memptr=_NOWHERE),
        asarray=lambda array: empty(array.shape, array.dtype),
        RawModule=_module,
    )
    return devices.Devices(stand_in)


@contextmanager
def no_gpu() -> Iterator[None]:
    """Inside, CuPy arrays from `empty` can be passed to gpuquant, and nothing is launched."""
    dry = _devices()
    # Copies between arrays are CuPy's own kernels, which cannot run here.
    with (
        mock.patch.object(devices, "load", lambda: dry),
        mock.patch.object(cupy_arrays.CupyLibrary, "assign"),
    ):
        yield


def launches_of(call: Callable[[], Any]) -> list[Launch]:
    global _launches
    recorded: list[Launch] = []
    _launches = recorded
    try:
        with no_gpu():
            call()
    finally:
        _launches = None
    return recorded


def _like(tensor: Tensor) -> Any:
    make = partial(empty, dtype=tensor.dtype, misaligned=tensor.form == "misaligned")
    return LAYOUTS[tensor.layout](make, tensor.shape) if tensor.layout else make(tensor.shape)


def call_of(workload: Workload) -> Callable[[], Any]:
    arguments = [_like(a) if isinstance(a, Tensor) else a for a in workload.arguments]
    return partial(workload.call(), *arguments)


def main_launch(workload: Workload) -> Launch:
    """The last of those that go through all the data."""
    return launches_of(call_of(workload))[-1]
