"""Chooses the backend for a call."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

from gpuquant import driver
from gpuquant.arrays import NUMPY, Library
from gpuquant.backends.cpu import CpuBackend
from gpuquant.backends.cpu.compiler import Compiler
from gpuquant.backends.protocol import Backend
from gpuquant.backends.reference import ReferenceBackend
from gpuquant.errors import BackendError

NAMES = ("reference", "cpu", "cuda")
REFERENCE = ReferenceBackend()

_forced: ContextVar[tuple[Backend, bool] | None] = ContextVar("backend", default=None)
"""The backend of the enclosing use_backend, and whether it runs on a GPU."""


class BackendStatus(NamedTuple):
    name: str
    available: bool
    detail: str
    """What it runs on, or why it cannot run."""


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Runs this thread's calls on "reference", "cpu" or "cuda", copying arrays as needed.

    Raises BackendError at once if that backend cannot run.
    """
    with forcing(_load(name), on_gpu=name == "cuda"):
        yield


@contextmanager
def forcing(backend: Backend, *, on_gpu: bool) -> Iterator[None]:
    token = _forced.set((backend, on_gpu))
    try:
        yield
    finally:
        _forced.reset(token)


def backend_status(name: str) -> BackendStatus:
    """Whether a backend can run here."""
    try:
        _load(name)
    except BackendError as error:
        return BackendStatus(name, False, str(error))
    if name == "cuda":
        detail = "; ".join(
            f"GPU {index}: {gpu.name}, compute capability {gpu.compute_capability}, "
            f"{gpu.memory / 2**30:.0f} GiB"
            for index, gpu in enumerate(driver.load().gpus)
        )
    elif name == "cpu":
        detail = _cpu_backend().describe()
    else:
        detail = "NumPy"
    return BackendStatus(name, True, detail)


def select(home: Library) -> tuple[Backend, Library]:
    """The backend for an array of `home`, and the library in which it will work."""
    forced = _forced.get()
    if forced is None:
        return (_host_backend() if home.device is None else _cuda_backend(driver.load())), home
    backend, on_gpu = forced
    if on_gpu == (home.device is not None):
        return backend, home
    return backend, driver.load().library(driver.load().current_device()) if on_gpu else NUMPY


def prefers_gpu() -> bool:
    """For work that may go either way: what use_backend says, or else whether a GPU can run."""
    forced = _forced.get()
    return backend_status("cuda").available if forced is None else forced[1]


def _load(name: str) -> Backend:
    if name not in NAMES:
        raise ValueError(f"backend is {name!r}; expected one of {', '.join(NAMES)}")
    if name == "reference":
        return REFERENCE
    return _cpu_backend() if name == "cpu" else _cuda_backend(driver.load())


@cache
def _cuda_backend(gpu: driver.Driver) -> Backend:
    from gpuquant.backends.cuda import CudaBackend  # A quarter of the time that importing takes.

    return CudaBackend(gpu)


@cache
def _cpu_backend() -> CpuBackend:
    return CpuBackend(Compiler())


@cache
def _host_backend() -> Backend:
    try:
        return _cpu_backend()
    except BackendError as error:
        warnings.warn(
            f"gpuquant is using its NumPy reference, which gives the same bits slowly: {error}",
            stacklevel=5,
        )
        return REFERENCE
