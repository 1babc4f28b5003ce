"""Other libraries' ways to do each workload. A peer that is not installed is left out."""

from collections.abc import Iterable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from gpuquant.benchmark.data import Inputs
from gpuquant.benchmark.measure import Peer

_MODULES = {
    "numpy": "array_ops",
    "tensorflow": "tensorflow_ops",
    "torch": "torch_ops",
    "onnxruntime": "onnx_ops",
    "torchao": "torchao_ops",
    "bitsandbytes": "bitsandbytes_ops",
}


class Setting(NamedTuple):
    on_gpu: bool
    threads: int
    compiles: bool
    """Whether to include torch.compile, which takes seconds for each workload."""


def peers_for(setting: Setting, inputs: Inputs, packages: Iterable[str] = ()) -> Iterator[Peer]:
    """Each peer gets its own kind of array ahead of the timing. No `packages` means all."""
    if inputs.workload.own_recipe:
        return
    for module in (_MODULES[package] for package in packages or _MODULES if find_spec(package)):
        try:
            yield from import_module(f"bench.peers.{module}").peers(inputs, setting)
        except Exception as error:  # It is reported like a failure of the peer's call.
            yield Peer(module.removesuffix("_ops"), partial(_fail, error), "", ())


def _fail(error: Exception) -> None:
    raise error
