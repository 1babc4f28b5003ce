"""Chooses the backend for a call."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

from gpuquant.arrays import NUMPY, Library, cupy_arrays, devices
from gpuquant.backends.cpu import CpuBackend
from gpuquant.backends.cpu.compiler import Compiler
from gpuquant.backends.protocol import Backend
from gpuquant.backends.reference import ReferenceBackend
from gpuquant.core.errors import BackendError
from gpuquant.core.options import check_choice

_REFERENCE = ReferenceBackend()

forced: ContextVar[Backend | None] = ContextVar("backend", default=None)
"""Set by use_backend."""


class BackendStatus(NamedTuple):
    name: str
    available: bool
    detail: str
    """What it runs on, or why it cannot run."""


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run this thread's calls on one backend, copying arrays to its side and back as needed.

    Parameters
    ----------
    name : {"reference", "cpu", "cuda"}
        "cuda" takes host arrays to the current GPU.

    Raises
    ------
    BackendError
        At once, if that backend cannot run.

    Examples
    --------
    >>> with gq.use_backend("reference"):
    ...     gq.quantize([0.5], 0, 1, gq.quint8).output
    array([128], dtype=uint8)
    """
    with forcing(_load(name)):
        yield


@contextmanager
def forcing(backend: Backend) -> Iterator[None]:
    token = forced.set(backend)
    try:
        yield
    finally:
        forced.reset(token)


def backend_status(name: str) -> BackendStatus:
    """Find out whether a backend can run here.

    Parameters
    ----------
    name : {"reference", "cpu", "cuda"}

    Returns
    -------
    BackendStatus
        `name`, `available`, and a `detail` that says what it runs on or why it cannot.

    Examples
    --------
    >>> gq.backend_status("reference")
    BackendStatus(name='reference', available=True, detail='NumPy')
    """
    try:
        return BackendStatus(name, True, _load(name).describe())
    except BackendError as error:
        return BackendStatus(name, False, str(error))


def place(
    backend: Backend | None,
    caller: Library,
    build: Callable[[Backend, Library], Callable[..., Any]],
) -> Callable[..., Any]:
    """Chooses the backend and library for the caller's arrays, and builds the call for them."""
    on_gpu = caller.device is not None
    chosen = backend or (_cuda_backend(devices.load()) if on_gpu else _host_backend())
    if chosen.on_gpu == on_gpu:
        return build(chosen, caller)
    if on_gpu:
        return build(chosen, NUMPY)
    for_gpu = cache(lambda library: build(chosen, library))
    return lambda *arguments: for_gpu(cupy_arrays.library())(*arguments)


def prefers_gpu() -> bool:
    """For work that may go either way: what use_backend says, or else whether a GPU can run."""
    backend = forced.get()
    return backend_status("cuda").available if backend is None else backend.on_gpu


def _load(name: str) -> Backend:
    check_choice("backend", name, ("reference", "cpu", "cuda"))
    if name == "reference":
        return _REFERENCE
    return _cpu_backend() if name == "cpu" else _cuda_backend(devices.load())


@cache
def _cuda_backend(gpus: devices.Devices) -> Backend:
    # This is imported late, because it would be a quarter of gpuquant's import time.
    from gpuquant.backends.cuda import CudaBackend

    return CudaBackend(gpus)


@cache
def _cpu_backend() -> Backend:
    return CpuBackend(Compiler())


@cache
def _host_backend() -> Backend:
    try:
        return _cpu_backend()
    except BackendError as error:
        warnings.warn(
            f"gpuquant is using its NumPy reference, which gives the same bits slowly: {error}",
            stacklevel=7,
        )
        return _REFERENCE
