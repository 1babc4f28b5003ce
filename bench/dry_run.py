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

from gpuquant.arrays import cupy_arrays, devices
from gpuquant.backends.source import Variant
from gpuquant.core.scheme import Scheme

_H100 = {
    "name": b"H100 (dry run)",
    "major": 9,
    "minor": 0,
    "multiProcessorCount": 132,
    "totalGlobalMem": 80 << 30,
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
_schemes: dict[str, Scheme] = {}
_source_of = Variant.source


def _noting_source(variant: Variant) -> str:
    _schemes[source := _source_of(variant)] = variant.scheme
    return source


def empty(shape: tuple[int, ...], dtype: Any, misaligned: bool = False) -> Any:
    return cupy.ndarray(shape, dtype, _NOWHERE + misaligned * np.dtype(dtype).itemsize)


def _module(code: str, options: tuple[str, ...]) -> Any:
    def get_function(name: str) -> Callable[..., None]:
        def kernel(grid: Any, block: Any, arguments: Any, stream: Any) -> None:
            if _launches is not None:
                _launches.append(Launch(name, code, grid[0], block[0], arguments[0].tobytes()))

        return kernel

    return SimpleNamespace(get_function=get_function)


@cache
def _devices() -> devices.Devices:
    runtime = SimpleNamespace(
        getDevice=int, getDeviceCount=lambda: 1, getDeviceProperties=lambda _: _H100
    )
    stand_in = SimpleNamespace(
        cuda=SimpleNamespace(runtime=runtime),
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
        mock.patch.object(Variant, "source", _noting_source),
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


def scheme_of(launch: Launch) -> Scheme:
    return _schemes[launch.source]
