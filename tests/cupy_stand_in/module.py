"""The part of the cupy module that gpuquant uses."""

import weakref
from abc import ABC, abstractmethod
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from gpuquant.arrays import devices
from tests.cupy_stand_in.arrays import ndarray
from tests.cupy_stand_in.contexts import Contexts
from tests.cupy_stand_in.errors import KernelFault
from tests.cupy_stand_in.memory import Allocation, aligned_junk, untouched_zeros
from tests.cupy_stand_in.transfers import Transfers


@dataclass
class Launch:
    name: str
    source: str = field(repr=False)
    blocks: int
    threads: int
    argument: bytes = field(repr=False)
    device: int
    stream: int | None
    only_the_ends: bool
    counts: Any = None
    executions: Any = None
    """Only the PTX executor counts these two."""


class CupyStandIn(ABC):
    """Two devices. `launches`, `host_waits` and `contexts` record what a call did.

    While `only_the_ends` is set, a launch runs only its first and its last block.
    """

    def __init__(self, name, arch, multiprocessors, memory):
        self.launches = []
        self.host_waits = 0
        self.only_the_ends = False
        properties = {
            "name": name.encode(),
            "major": arch // 10,
            "minor": arch % 10,
            "multiProcessorCount": multiprocessors,
            "totalGlobalMem": memory,
        }
        runtime = SimpleNamespace(
            getDeviceProperties=lambda device: properties,
            deviceGetPCIBusId="0000:{:02x}:00.0".format,
            deviceSynchronize=self._synchronize,
            pointerGetAttributes=self._pointer_attributes,
            CUDARuntimeError=OSError,
        )
        self.cuda = SimpleNamespace(runtime=runtime)
        self._allocations = weakref.WeakValueDictionary()
        self._contexts = Contexts()
        self._contexts.install(self.cuda)
        self.contexts = self._contexts.created
        self.transfers = Transfers(self._contexts, self._allocations)
        self.transfers.install(self.cuda)

    @abstractmethod
    def _track(self, allocation):
        """Lets kernels access a new allocation, for as long as it lives."""

    @abstractmethod
    def _build(self, source, options, name):
        """Returns a function that runs a Launch of the kernel, or raises KernelFault."""

    @contextmanager
    def as_gpu(self):
        """Makes this gpuquant's GPU, with its records empty and no context yet, and yields it."""
        gpu = self._devices
        self.launches.clear()
        self.host_waits, self.only_the_ends = 0, False
        self._contexts.reset()
        gpu._context_of.cache_clear()
        with mock.patch.object(devices, "load", lambda: gpu):
            yield self

    @cached_property
    def _devices(self):
        """Always the same, because gpuquant keeps its compiled kernels by this object."""
        return devices.Devices(self)

    @property
    def current_device(self):
        return self._contexts.get_device()

    def _synchronize(self):
        self._contexts.activate()
        self.host_waits += 1

    def ndarray(self, shape, dtype):
        return self._allocate(aligned_junk(int(np.prod(shape)), dtype)).reshape(shape)

    def from_dlpack(self, producer):
        capsule = producer.__dlpack__(stream=None)
        exported, array = self.exported
        assert capsule is exported and producer.__dlpack_device__() == (2, self.current_device)
        return array

    def _pointer_attributes(self, address):
        start = max(start for start in self._allocations if start <= address)
        return SimpleNamespace(device=self._allocations[start].device)

    def asarray(self, values):
        if interface := getattr(values, "__cuda_array_interface__", None):
            allocation = self._allocations[interface["data"][0]]
            assert allocation.device == self.current_device, "CuPy would copy it"
            whole = ndarray(self, allocation, allocation.values, allocation.last_writes)
            return whole.reshape(interface["shape"])
        array = self.ndarray(values.shape, values.dtype)
        array[...] = values
        return array

    def huge_zeros(self, shape, dtype):
        """A device array with bounds checks alone, and a host view. Only touched pages exist."""
        values = untouched_zeros(shape, dtype)
        return self._allocate(values.reshape(-1), is_huge=True).reshape(shape), values

    def _allocate(self, values, is_huge=False):
        allocation = Allocation(values, self._contexts.activate(), is_huge)
        self._allocations[allocation.address] = allocation
        self._track(allocation)
        return ndarray(self, allocation, values, allocation.last_writes)

    def RawModule(self, code, options):
        return SimpleNamespace(get_function=lambda name: self._kernel(code, options, name))

    def _kernel(self, source, options, name):
        self._contexts.activate()
        run = self._build(source, options, name)

        def kernel(grid, block, arguments, stream=None):
            (blocks,), (threads,), (argument,) = grid, block, arguments
            if not isinstance(argument, np.void):
                raise KernelFault(f"{name}: the argument is a {type(argument)}, not a struct")
            launch = Launch(
                name=name,
                source=source,
                blocks=blocks,
                threads=threads,
                argument=argument.tobytes(),
                device=self._contexts.activate(),
                stream=stream and stream.ptr,
                only_the_ends=self.only_the_ends,
            )
            self.launches.append(launch)
            run(launch)

        return kernel
