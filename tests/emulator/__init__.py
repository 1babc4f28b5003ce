"""Runs the unmodified CUDA kernels on the CPU, behind a stand-in for CuPy.

It checks bounds, alignment, unwritten reads, races, divergence, undefined arithmetic and argument
sizes. It knows nothing of speed or graphs, and its results are never GPU results.
"""

from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from unittest import mock

import numpy as np

from gpuquant import driver
from tests.emulator.contexts import Contexts
from tests.emulator.memory import ndarray
from tests.emulator.runtime import KernelFault, build_kernel
from tests.emulator.transfers import Transfers

__all__ = ["EmulatedCupy", "KernelFault", "emulated_gpu"]

PROPERTIES = {
    "name": b"Emulator (not a GPU)",
    "major": 9,
    "minor": 0,
    # So few that test-sized inputs loop within threads as large ones do on a GPU.
    "multiProcessorCount": 1,
    "totalGlobalMem": 2**30,
}


class EmulatedCupy:
    """Two devices. `launches` and `host_waits` record what a call did."""

    def __init__(self):
        self.launches = []
        self.host_waits = 0
        self.only_the_ends = False
        runtime = SimpleNamespace(
            getDeviceProperties=lambda device: PROPERTIES,
            deviceSynchronize=lambda: setattr(self, "host_waits", self.host_waits + 1),
            CUDARuntimeError=OSError,
        )
        self.cuda = SimpleNamespace(runtime=runtime)
        self._contexts = Contexts()
        self._contexts.install(self.cuda)
        self.contexts = self._contexts.created
        self.transfers = Transfers(self._contexts)
        self.transfers.install(self.cuda)

    @property
    def current_device(self):
        return self._contexts.get_device()

    def ndarray(self, shape, dtype):
        self._contexts.activate()
        return ndarray.allocate(self, shape, dtype)

    def asarray(self, values):
        array = self.ndarray(values.shape, values.dtype)
        array[...] = values
        return array

    def huge_zeros(self, shape, dtype):
        """A device array with bounds checks alone, and a host view. Only touched pages exist."""
        self._contexts.activate()
        return ndarray.reserve(self, shape, dtype)

    def RawModule(self, code, options):
        assert "--fmad=false" in options, "the emulator never fuses, so the GPU must not either"
        return SimpleNamespace(get_function=lambda name: self._kernel(code, name))

    def _kernel(self, code, name):
        self._contexts.activate()
        launch = build_kernel(code, name)

        def kernel(grid, block, arguments, stream=None):
            (blocks,), (threads,), (argument,) = grid, block, arguments
            if not isinstance(argument, np.void):
                raise KernelFault(f"{name}: the argument is a {type(argument)}, not a struct")
            self.launches.append(SimpleNamespace(name=name, stream=stream and stream.ptr))
            device = self._contexts.activate()
            launch(blocks, threads, argument.tobytes(), device, self.only_the_ends)

        return kernel


@cache
def _shared():
    cupy = EmulatedCupy()
    return cupy, driver.Driver(cupy)


@contextmanager
def emulated_gpu():
    """Makes the emulator gpuquant's GPU, and yields its stand-in for the cupy module."""
    cupy, emulated = _shared()
    cupy.launches.clear()
    cupy._contexts.reset()
    cupy.host_waits, cupy.only_the_ends = 0, False
    with mock.patch.object(driver, "load", lambda: emulated):
        yield cupy
