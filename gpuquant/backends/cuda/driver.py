"""Compiles kernels through CuPy's RawModule, and launches them through its driver API."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from gpuquant.arrays.devices import Devices
from gpuquant.arrays.gpu_library import GpuLibrary
from gpuquant.backends.cuda.launches.kernel import BOTH_PHASES, FIRST_PHASE, SECOND_PHASE
from gpuquant.backends.job import pack_words
from gpuquant.core.errors import BackendError

# CuPy adds -ftz=true, which the schemes rely on.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")
_BYTES_DATA = bytes.__basicsize__ - 1
"""Where the contents of a bytes object lie, from its id."""
_pack_word = struct.Struct("Q").pack

Run: TypeAlias = Callable[[bytes], None]


class Kernel(NamedTuple):
    handle: int
    resident_blocks: int
    """How many thread blocks of this kernel the whole GPU can run at once."""
    owner: Any
    """CuPy unloads the module when this dies."""


def compile_kernel(
    gpus: Devices, source: str, name: str, device: int, threads: int, shared: int
) -> Kernel:
    """`shared` is the most dynamic shared memory that a launch will ask for."""
    try:
        with gpus.on(device):
            kernel = gpus.cupy.RawModule(code=source, options=COMPILE_OPTIONS).get_function(name)
            if shared:
                kernel.max_dynamic_shared_size_bytes = shared
            handle, sms = kernel.kernel.ptr, gpus.gpus[device].multiprocessors
            per_sm = gpus.driver.occupancyMaxActiveBlocksPerMultiprocessor(handle, threads, shared)
            return Kernel(handle, per_sm * sms, (kernel, kernel.kernel))
    except MemoryError:
        raise
    except Exception as error:  # CuPy's compile and load errors share no base class.
        # A message that names a line of our source, or comes from the assembler, is our fault.
        is_ours = any(sign in str(error) for sign in (".cu(", ".cuh(", "ptxas error"))
        remedy = (
            "this is a fault in gpuquant, please report it"
            if is_ours
            else "install the cuda12 or cuda13 extra that matches the driver and the card"
        )
        card = gpus.gpus[device].name
        raise BackendError(f"cannot build kernel {name} for {card}; {remedy}: {error}") from error


def launcher(
    library: GpuLibrary, kernel: Kernel, blocks: int, threads: int, shared: int, *words: int
) -> Run:
    """launch(job) queues the kernel on the library's stream. Its context must be current.

    The kernel's one argument is the job, followed by the words.
    """
    return _launcher(library, kernel, blocks, threads, shared, pack_words(*words))


def _launcher(
    library: GpuLibrary, kernel: Kernel, blocks: int, threads: int, shared: int, fields: bytes
) -> Run:
    launch_kernel, handle, stream = library.gpus.driver.launchKernel, kernel.handle, library.stream

    def launch(job: bytes) -> None:
        # The driver wants a pointer to a pointer to the argument. Both are this call's own, since
        # other threads run while the driver reads them.
        argument = job + fields
        pointer = _pack_word(id(argument) + _BYTES_DATA)
        launch_kernel(
            handle, blocks, 1, 1, threads, 1, 1, shared, stream(), id(pointer) + _BYTES_DATA, 0
        )

    return launch


def phased_launcher(
    library: GpuLibrary, kernel: Kernel, blocks: int, threads: int, shared: int, *words: int
) -> Run:
    """Like `launcher`, for a kernel with two phases and a barrier across the grid between them.

    That needs a cooperative launch, whose blocks all run at once. If they cannot, or the driver
    refuses, as it may where the card is shared out, each phase gets an ordinary launch.
    """
    driver, fields, stream = library.gpus.driver, pack_words(*words), library.stream
    both, handle = fields + _pack_word(BOTH_PHASES), kernel.handle
    cooperates = blocks <= kernel.resident_blocks

    def launch(job: bytes) -> None:
        nonlocal cooperates
        if cooperates:
            argument = job + both
            pointer = _pack_word(id(argument) + _BYTES_DATA)
            try:
                driver.launchCooperativeKernel(
                    handle, blocks, 1, 1, threads, 1, 1, shared, stream(), id(pointer) + _BYTES_DATA
                )
                return
            except driver.CUDADriverError:  # Any other cause will fail the launches below too.
                cooperates = False
        for phase in (FIRST_PHASE, SECOND_PHASE):
            _launcher(library, kernel, blocks, threads, shared, fields + _pack_word(phase))(job)

    return launch
