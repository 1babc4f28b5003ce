"""Every CuPy call that gpuquant makes. Nothing else needs a GPU in order to run."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays.library import Array, Library
from gpuquant.dtypes import DType
from gpuquant.errors import BackendError

# CuPy adds -ftz=true, which the schemes rely on.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")

Kernel: TypeAlias = Callable[..., None]
_ALREADY_CURRENT = nullcontext()


@dataclass(frozen=True)
class Gpu:
    name: str
    compute_capability: str
    multiprocessors: int
    memory: int


class Driver:
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self.current_device: Callable[[], int] = cupy.cuda.runtime.getDevice
        self.library: Callable[[int], Library] = cache(
            lambda device: CupyLibrary(cupy, self, device)
        )
        self._context_of = cache(self._find_context)
        try:
            self.gpus = [self._describe(n) for n in range(cupy.cuda.runtime.getDeviceCount())]
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise BackendError(
                f"CuPy finds no usable GPU ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES, "
                "and that the cuda12 or cuda13 extra matches the driver"
            ) from error

    def _describe(self, device: int) -> Gpu:
        properties = self._cupy.cuda.runtime.getDeviceProperties(device)
        return Gpu(
            properties["name"].decode(),
            f"{properties['major']}.{properties['minor']}",
            properties["multiProcessorCount"],
            properties["totalGlobalMem"],
        )

    def on(self, device: int) -> AbstractContextManager[Any]:
        """CuPy allocates and launches on the current device, not on an array's own."""
        if self.current_device() == device:
            return _ALREADY_CURRENT
        return self._switched_to(device)

    @contextmanager
    def _switched_to(self, device: int) -> Iterator[None]:
        # Not cupy.cuda.Device: it switches back with setDevice, which creates a context, some
        # hundreds of megabytes, on a GPU that the program may never use.
        contexts = self._cupy.cuda.driver
        before = contexts.ctxGetCurrent()
        contexts.ctxSetCurrent(self._context_of(device))
        try:
            yield
        finally:
            contexts.ctxSetCurrent(before)

    def _find_context(self, device: int) -> int:
        """The device's primary context. setDevice has no undo, so a thread of its own calls it."""

        def find() -> int:
            self._cupy.cuda.runtime.setDevice(device)
            return int(self._cupy.cuda.driver.ctxGetCurrent())

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(find).result()

    def compile(self, source: str, name: str, device: int) -> Kernel:
        try:
            with self.on(device):
                module = self._cupy.RawModule(code=source, options=COMPILE_OPTIONS)
                return module.get_function(name)  # type: ignore[no-any-return]
        except MemoryError:
            raise
        except Exception as error:  # CuPy's compile and load errors share no base class.
            raise BackendError(
                f"cannot build kernel {name} for {self.gpus[device].name}; install the cuda12 or "
                f"cuda13 extra that matches the driver and the card: {error}"
            ) from error

    def launch(
        self, kernel: Kernel, blocks: int, threads: int, arguments: bytes, library: Library
    ) -> None:
        """Queues a kernel, whose one parameter is a struct, on the library's device and stream."""
        device, stream = library.device, library.stream()
        assert device is not None
        # All that CuPy asks of a stream is its `ptr`.
        queue = None if stream is None else SimpleNamespace(ptr=stream)
        if self.current_device() == device:
            kernel((blocks,), (threads,), (np.void(arguments),), stream=queue)
        else:
            with self.on(device):
                self.launch(kernel, blocks, threads, arguments, library)

    def from_dlpack(self, array: Array, device: int) -> Array:
        """A CuPy view. The current stream waits for the array's producer; the host does not."""
        with self.on(device):
            return self._cupy.from_dlpack(array)

    def copier(self, device: int) -> "Copier":
        return Copier(self._cupy, self, device)


class Copier:
    """Uploads from pinned memory on a stream of its own, so that copies overlap with kernels."""

    def __init__(self, cupy: Any, driver: Driver, device: int) -> None:
        self._cuda, self._driver, self.device = cupy.cuda, driver, device
        with driver.on(device):
            self._stream = cupy.cuda.Stream(non_blocking=True)

    def pinned(self, size: int, dtype: DType) -> NDArray[Any]:
        # Not from CuPy's pool, which would keep the pages locked after the stream has ended.
        with self._driver.on(self.device):
            memory = self._cuda.PinnedMemory(max(size * dtype.itemsize, 1))
        return np.frombuffer(self._cuda.PinnedMemoryPointer(memory, 0), dtype, size)

    def upload(self, target: Array, pinned: NDArray[Any], library: Library) -> None:
        """Starts the copy, and makes the library's stream wait for it. The host does not."""
        runtime = self._cuda.runtime
        with self._driver.on(self.device):
            addresses = (library.address(target), pinned.ctypes.data)
            runtime.memcpyAsync(
                *addresses, pinned.nbytes, runtime.memcpyHostToDevice, self._stream.ptr
            )
            copied = self._record(self._stream.ptr)
            runtime.streamWaitEvent(self._stream_of(library), copied.ptr)

    def mark(self, library: Library) -> Any:
        """An event whose synchronize() waits for the work queued on the library's stream."""
        with self._driver.on(self.device):
            return self._record(self._stream_of(library))

    def _record(self, stream: int) -> Any:
        event = self._cuda.Event(disable_timing=True)
        self._cuda.runtime.eventRecord(event.ptr, stream)
        return event

    def _stream_of(self, library: Library) -> int:
        stream = library.stream()
        return self._cuda.get_current_stream().ptr if stream is None else stream


class CupyLibrary(Library):
    name = "CuPy"
    device: int

    def __init__(self, cupy: Any, driver: Driver, device: int) -> None:
        self._cupy, self._driver, self.device = cupy, driver, device

    def address(self, array: Array) -> int:
        return array.data.ptr  # type: ignore[no-any-return]

    def addresses(self, arrays: Sequence[Array]) -> list[int]:
        return [array.data.ptr for array in arrays]

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        if self._driver.current_device() == self.device:
            return self._cupy.ndarray(shape, dtype)
        with self._driver.on(self.device):
            return self.empty(shape, dtype)

    empty_output = empty

    def dense(self, array: Array, dtype: DType) -> Array:
        if array.dtype == dtype and array.flags.c_contiguous:
            return array
        with self._driver.on(self.device):
            return array.astype(dtype, order="C")

    def holds(self, array: Array, shape: tuple[int, ...], dtype: DType) -> bool:
        is_here = array.data.device_id == self.device and array.flags.c_contiguous
        return bool(is_here and array.shape == shape and array.dtype == dtype)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        with self._driver.on(self.device):
            return array.get()  # type: ignore[no-any-return]

    def from_numpy(self, array: NDArray[Any]) -> Array:
        with self._driver.on(self.device):
            # Flat, because CuPy uploads a 0-d array by filling it, which loses the sign of -0.
            return self._cupy.asarray(array.reshape(-1)).reshape(array.shape)

    def wait(self) -> None:
        with self._driver.on(self.device):
            self._cupy.cuda.runtime.deviceSynchronize()

    def assign(self, target: Array, source: Array) -> None:
        with self._driver.on(self.device):
            super().assign(target, source)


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
def load() -> Driver:
    try:
        with _writable_kernel_cache() if find_spec("cupy") else nullcontext():
            import cupy
    except (ImportError, OSError) as error:
        cause = " ".join(str(error).split())
        raise BackendError(
            f"CuPy cannot be imported ({cause}); install gpuquant's cuda12 or cuda13 extra"
        ) from error
    return Driver(cupy)
