"""Other libraries' ways to do each workload. A peer that is not installed is left out."""

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from bench.workloads import Workload

_MODULES = {"tensorflow": "tensorflow_ops", "torch": "torch_ops", "onnxruntime": "onnx_ops"}


class Peer(NamedTuple):
    name: str
    run: Callable[[], Any]
    on_gpu: bool = False


class Setting(NamedTuple):
    on_gpu: bool
    threads: int
    compiles: bool
    """Whether to include torch.compile, which takes seconds for each workload."""


def peers_for(workload: Workload, arguments: Sequence[Any], setting: Setting) -> Iterator[Peer]:
    """`arguments` are NumPy arrays and floats. Each peer gets its own kind ahead of the timing."""
    modules = ["array_ops", *(module for package, module in _MODULES.items() if find_spec(package))]
    for module in modules:
        yield from import_module(f"bench.peers.{module}").peers(workload, arguments, setting)
