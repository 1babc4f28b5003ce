"""Compiles and launches kernels, through CuPy."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TypeAlias

import numpy as np

from gpuquant.arrays import Library
from gpuquant.arrays.devices import Devices
from gpuquant.core.errors import BackendError

# CuPy adds -ftz=true, which the schemes rely on.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")

Kernel: TypeAlias = Callable[..., None]


def compile_kernel(gpus: Devices, source: str, name: str, device: int) -> Kernel:
    try:
        with gpus.on(device):
            module = gpus.cupy.RawModule(code=source, options=COMPILE_OPTIONS)
            return module.get_function(name)  # type: ignore[no-any-return]
    except MemoryError:
        raise
    except Exception as error:  # CuPy's compile and load errors share no base class.
        raise BackendError(
            f"cannot build kernel {name} for {gpus.gpus[device].name}; install the cuda12 or "
            f"cuda13 extra that matches the driver and the card: {error}"
        ) from error


def launcher(
    kernel: Kernel, blocks: int, threads: int, fields: bytes, library: Library
) -> Callable[[bytes], None]:
    """launch(job) queues the kernel on the library's stream. Its device must be current."""
    grid, block, current_stream = (blocks,), (threads,), library.stream

    def launch(job: bytes) -> None:
        # All that CuPy asks of a stream is its `ptr`.
        queue = current_stream and SimpleNamespace(ptr=current_stream())
        kernel(grid, block, (np.void(job + fields),), stream=queue)

    return launch
