"""The NF4 kernels of bitsandbytes. On a CPU it has only expressions, so there it is no peer."""

from collections.abc import Iterator
from functools import partial

import torch

from bench.peers import Setting
from bench.peers.torch_ops import torch_library
from gpuquant.benchmark.data import Inputs
from gpuquant.benchmark.measure import Peer
from gpuquant.benchmark.timing import Run


def peers(inputs: Inputs, setting: Setting) -> Iterator[Peer]:
    if setting.on_gpu and inputs.workload.operation.startswith("format nf4"):
        tensors = inputs.on(torch_library(True))
        yield Peer("bitsandbytes", call_on(inputs, *tensors), "torch", tensors)


def call_on(inputs: Inputs, x: torch.Tensor, scales: torch.Tensor | None = None) -> Run:
    from bitsandbytes import functional

    if scales is None:
        return lambda: functional.quantize_4bit(x, blocksize=64, quant_type="nf4")[0]
    w = inputs.workload
    dtype = getattr(torch, w.dtype)
    state = functional.QuantState(
        scales.ravel(), torch.Size(w.shape), blocksize=64, quant_type="nf4", dtype=dtype
    )
    return partial(functional.dequantize_4bit, x.reshape(-1, 1), state)
