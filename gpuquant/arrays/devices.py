"""The GPUs, as CuPy sees them. This is the one place where CuPy is imported."""

import atexit
import ctypes
import math
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from gpuquant.core.errors import BackendError

NO_ROCM = "gpuquant's kernels run on NVIDIA's cards, not on ROCm; move the arrays to the host"


class Gpu(NamedTuple):
    name: str
    compute_capability: str
    multiprocessors: int
    memory: int
    shared_bytes: int
    """The most shared memory that one thread block can have."""

    @property
    def dynamic_shared_bytes(self) -> int:
        """The shared memory that a launch may ask for, leaving room for static variables."""
        return self.shared_bytes - 2048

    def check_support(self) -> None:
        if tuple(map(int, self.compute_capability.split("."))) < (7, 5):
            raise BackendError(
                f"{self.name} has compute capability {self.compute_capability}; gpuquant needs 7.5 "
                "or later. Move the arrays to the host"
            )


class Devices:
    def __init__(self, cupy: Any) -> None:
        self.cupy, self.driver, self.runtime = cupy, cupy.cuda.driver, cupy.cuda.runtime
        if self.runtime.is_hip:
            raise BackendError(NO_ROCM)
        self.current: Callable[[], int] = cupy.cuda.runtime.getDevice
        self.context_of = cache(self._find_context)
        try:
            self.gpus = [self._describe(n) for n in range(cupy.cuda.runtime.getDeviceCount())]
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise BackendError(
                f"CuPy finds no usable GPU ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES, "
                "and that the cuda12 or cuda13 extra matches the driver"
            ) from error

    def _describe(self, device: int) -> Gpu:
        properties = self.cupy.cuda.runtime.getDeviceProperties(device)
        return Gpu(
            properties["name"].decode(),
            f"{properties['major']}.{properties['minor']}",
            properties["multiProcessorCount"],
            properties["totalGlobalMem"],
            properties["sharedMemPerBlockOptin"],
        )

    @cached_property
    def libcuda(self) -> Any:
        """The driver's library, for the few calls that CuPy does not offer."""
        return ctypes.CDLL("libcuda.so.1")

    def on(self, device: int) -> AbstractContextManager[Any]:
        """CuPy allocates and launches on the current device, not on an array's own."""
        if self.current() != device:
            return self._switched_to(device)
        if not self.driver.ctxGetCurrent():  # A launch needs a context, and a new thread has none.
            self.driver.ctxSetCurrent(self.context_of(device))
        return nullcontext()

    @contextmanager
    def _switched_to(self, device: int) -> Iterator[None]:
        # Not cupy.cuda.Device: it switches back with setDevice, which creates a context, some
        # hundreds of megabytes, on a GPU that the program may never use.
        contexts = self.cupy.cuda.driver
        before, device_before = contexts.ctxGetCurrent(), self.current()
        contexts.ctxSetCurrent(self.context_of(device))
        try:
            yield
        finally:
            contexts.ctxSetCurrent(before)
            # CuPy's own copies call setDevice, and a thread with no context remembers that.
            if self.current() != device_before:
                self.cupy.cuda.runtime.setDevice(device_before)

    def on_stream(self, handle: int) -> AbstractContextManager[Any]:
        """Makes another library's stream, on the current device, CuPy's current one."""
        stream = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
        return self.cupy.cuda.Stream.from_external(stream)  # type: ignore[no-any-return]

    def array_at(self, device: int, address: int, shape: tuple[int, ...], dtype: Any) -> Any:
        """A CuPy array in memory that another library owns."""
        memory = self.cupy.cuda.UnownedMemory(
            address, math.prod(shape) * dtype.itemsize, None, device
        )
        pointer = self.cupy.cuda.MemoryPointer(memory, 0)
        # CuPy makes no array of an FP8 or 4-bit type, but views one as such.
        return self.cupy.ndarray(shape, f"u{dtype.itemsize}", pointer).view(dtype)

    def _find_context(self, device: int) -> int:
        """The device's primary context. setDevice has no undo, so another thread switches."""

        def find() -> int:
            before = self.driver.ctxGetCurrent()
            self.runtime.setDevice(device)
            context = self.driver.ctxGetCurrent()
            self.driver.ctxSetCurrent(before)
            return int(context)

        if self.current() == device:
            return find()
        from concurrent.futures import Future  # Slow to import, and seldom needed.

        def settle(found: Future[int]) -> None:
            try:
                found.set_result(find())
            except Exception as error:
                found.set_exception(error)

        # A plain thread is used because executors take no work once the main thread has ended.
        threading.Thread(target=settle, args=(found := Future[int](),)).start()
        return found.result()


@contextmanager
def _writable_kernel_cache() -> Iterator[None]:
    """CuPy picks its cache directory when it is imported, and fails if it cannot write there."""
    setting = os.environ.get("CUPY_CACHE_DIR")
    directory = os.path.expanduser(setting or "~/.cupy/kernel_cache")  # noqa: PTH111 (never raises)
    with suppress(OSError):
        Path(directory).mkdir(parents=True, exist_ok=True)
    if setting is not None or os.access(directory, os.W_OK):
        yield
        return
    os.environ["CUPY_CACHE_DIR"] = temporary = tempfile.mkdtemp(prefix="gpuquant-")
    owner = os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child runs this too.
            shutil.rmtree(temporary, ignore_errors=True)

    try:
        yield
    finally:
        del os.environ["CUPY_CACHE_DIR"]


@cache
def load() -> Devices:
    try:
        with _writable_kernel_cache() if find_spec("cupy") else nullcontext():
            import cupy
    except (ImportError, OSError) as error:
        cause = " ".join(str(error).split())
        raise BackendError(
            f"CuPy cannot be imported ({cause}); install gpuquant's cuda12 or cuda13 extra"
        ) from error
    return Devices(cupy)
