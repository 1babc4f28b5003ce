"""Runs a call as far as its launches, on real CuPy arrays in memory that does not exist."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import cupy
import numpy as np

from gpuquant import driver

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

    def _job(self) -> tuple[float, int, float]:
        """Bytes of an input element, inputs, and bytes of an output element."""
        found = re.search(
            r", (Pair<)?[a-z]+(\d+)>?, ([12]), (?:Nothing|(Pair<)?[a-z]+(\d+)>?), \d.*\n$",
            self.source,
        )
        assert found is not None
        per_unit = 2 if found[1] or found[4] else 1
        input, output = (
            int(found[n] or 0) / 8 / (1 if found[pair] else per_unit)
            for n, pair in ((2, 1), (5, 4))
        )
        return input, int(found[3]), output

    @property
    def element_bytes(self) -> float:
        input, inputs, output = self._job()
        return input * inputs + output

    @property
    def has_output(self) -> bool:
        return self._job()[2] > 0


_launches: list[Launch] | None = None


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
def _driver() -> driver.Driver:
    runtime = SimpleNamespace(
        getDevice=int, getDeviceCount=lambda: 1, getDeviceProperties=lambda _: _H100
    )
    stand_in = SimpleNamespace(
        cuda=SimpleNamespace(runtime=runtime),
        ndarray=partial(cupy.ndarray, memptr=_NOWHERE),
        asarray=lambda array: empty(array.shape, array.dtype),
        RawModule=_module,
    )
    return driver.Driver(stand_in)


@contextmanager
def no_gpu() -> Iterator[None]:
    """Inside, CuPy arrays from `empty` can be passed to gpuquant, and nothing is launched."""
    dry = _driver()
    # Copies between arrays are CuPy's own kernels, which cannot run here.
    with (
        mock.patch.object(driver, "load", lambda: dry),
        mock.patch.object(driver.CupyLibrary, "assign"),
    ):
        yield


def launches_of(call: Callable[[], Any]) -> list[Launch]:
    global _launches
    _launches = recorded = []
    try:
        with no_gpu():
            call()
    finally:
        _launches = None
    return recorded
