"""The part of the cupy module that gpuquant uses."""

import itertools
import weakref
from abc import ABC, abstractmethod
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from bench.arguments import argument_at
from gpuquant.arrays import devices
from tests.support.cupy_stand_in.arrays import ndarray
from tests.support.cupy_stand_in.contexts import Contexts
from tests.support.cupy_stand_in.errors import DriverError
from tests.support.cupy_stand_in.graphs import Graphs
from tests.support.cupy_stand_in.memory import Allocation, aligned_junk, untouched_zeros
from tests.support.cupy_stand_in.transfers import Transfers

SHARED_BYTES = {75: 64 << 10, 80: 163 << 10, 86: 99 << 10, 90: 227 << 10, 120: 99 << 10}


@dataclass
class Launch:
    name: str
    source: str = field(repr=False)
    blocks: int
    threads: int
    argument: bytes = field(repr=False)
    device: int
    stream: int
    only_the_ends: bool
    shared_bytes: int = 0
    """Of dynamic shared memory."""
    is_cooperative: bool = False
    counts: Any = None
    executions: Any = None
    """Only the PTX executor counts these two."""


class RawKernel:
    """Also its own `kernel`, which in CuPy is the function that was loaded for one device."""

    max_dynamic_shared_size_bytes = 48 << 10
    _handles = itertools.count(1)

    def __init__(self, name, source, device, run):
        self.name, self.source, self.device, self.run = name, source, device, run
        self.ptr = next(self._handles)

    @property
    def kernel(self):
        return self


class CupyStandIn(ABC):
    """Two devices. `launches`, `host_waits` and `contexts` record what a call did.

    While `only_the_ends` is set, a launch runs only its first and its last block. A cooperative
    launch is refused if it has more than `resident_threads` in all, and counted in `refusals`.
    `threads_per_sm` is what the occupancy calculator tells.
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
            "sharedMemPerBlockOptin": SHARED_BYTES[arch],
        }
        runtime = SimpleNamespace(
            getDeviceProperties=lambda device: properties,
            deviceGetPCIBusId="0000:{:02x}:00.0".format,
            deviceSynchronize=self._synchronize,
            pointerGetAttributes=self._pointer_attributes,
            CUDARuntimeError=OSError,
            is_hip=False,
        )
        self.cuda = SimpleNamespace(runtime=runtime)
        self._allocations = weakref.WeakValueDictionary()
        self._contexts = Contexts()
        self._contexts.install(self.cuda)
        self.contexts = self._contexts.created
        self.transfers = Transfers(self._contexts, self._allocations)
        self.transfers.install(self.cuda)
        self._graphs = Graphs(self._run)
        self._graphs.install(self.cuda)
        self._kernels = weakref.WeakValueDictionary()
        self.threads_per_sm, self.refusals = 2048, 0
        self._whole_device = self.resident_threads = multiprocessors * 2048
        vars(self.cuda.driver).update(
            launchKernel=self._launch,
            launchCooperativeKernel=partial(self._launch, is_cooperative=True),
            occupancyMaxActiveBlocksPerMultiprocessor=lambda _, threads, shared: (
                self.threads_per_sm // threads
            ),
            CUDADriverError=DriverError,
        )
        self._allocator = self._allocate_block
        self.cuda.get_allocator = lambda: self._allocator
        self.cuda.using_allocator = lambda allocator: mock.patch.object(
            self, "_allocator", allocator or self._allocate_block
        )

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
        self.transfers.sources.clear()
        self.host_waits, self.only_the_ends = 0, False
        self._contexts.reset()
        self.resident_threads, self.threads_per_sm, self.refusals = self._whole_device, 2048, 0
        gpu.context_of.cache_clear()
        with mock.patch.object(devices, "load", lambda: gpu):
            yield self

    @cached_property
    def _devices(self):
        """Always the same, because gpuquant keeps its compiled kernels by this object."""
        gpus = devices.Devices(self)
        gpus.libcuda = self._graphs.libcuda
        return gpus

    @property
    def current_device(self):
        return self._contexts.get_device()

    def _synchronize(self):
        self._contexts.activate()
        self.host_waits += 1

    def ndarray(self, shape, dtype):
        block = self._allocator(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        block.array = self._allocate(aligned_junk(int(np.prod(shape)), dtype)).reshape(shape)
        return block.array

    def _allocate_block(self, size):
        """Whoever keeps what an allocator returned keeps the memory."""
        return SimpleNamespace()

    def from_dlpack(self, producer):
        capsule = producer.__dlpack__(stream=None)
        exported, array = self.exported
        assert capsule is exported and producer.__dlpack_device__() == (2, self.current_device)
        return array

    def _pointer_attributes(self, address):
        starts = [
            at for at, one in self._allocations.items() if 0 <= address - at < one.values.nbytes
        ]
        if not starts:  # The types are cudaMemoryType's.
            return SimpleNamespace(device=0, type=int(self.transfers.is_pinned(address)))
        (start,) = starts
        return SimpleNamespace(device=self._allocations[start].device, type=2)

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
        device = self._contexts.activate()
        kernel = RawKernel(name, source, device, self._build(source, options, name))
        self._kernels[kernel.ptr] = kernel
        return kernel

    def _launch(self, handle, *arguments, is_cooperative=False):
        blocks, _, _, threads, _, _, shared_bytes, stream, pointers, *_ = arguments
        kernel = self._kernels[handle]  # A KeyError if its module has been unloaded.
        if not self.cuda.driver.ctxGetCurrent() or kernel.device != self.current_device:
            raise DriverError("CUDA_ERROR_INVALID_CONTEXT")
        if shared_bytes > kernel.max_dynamic_shared_size_bytes:
            raise DriverError("CUDA_ERROR_INVALID_VALUE")
        if is_cooperative and blocks * threads > self.resident_threads:
            self.refusals += 1
            raise DriverError("CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE")
        launch = Launch(
            name=kernel.name,
            source=kernel.source,
            blocks=blocks,
            threads=threads,
            argument=argument_at(pointers),
            device=kernel.device,
            stream=stream,
            only_the_ends=self.only_the_ends,
            shared_bytes=shared_bytes,
            is_cooperative=is_cooperative,
        )
        if not self._graphs.capture(stream, kernel, launch):
            self._run(kernel, launch)

    def _run(self, kernel, launch):
        self.transfers.reach(launch.stream)
        self.launches.append(launch)
        kernel.run(launch)
