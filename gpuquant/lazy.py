"""Hands calls on Dask arrays to the Dask layer, which is imported only then."""

from importlib import import_module
from typing import Any

from gpuquant.forks import fork_waits


def is_lazy(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


def on_dask(out: Any = None) -> Any:
    if out is not None:
        raise TypeError("out is given, but a Dask array cannot be written to")
    with fork_waits():
        return import_module("gpuquant.dask_layer")
