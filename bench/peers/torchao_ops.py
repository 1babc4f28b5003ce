"""torchao's Triton kernels, which exist only for a GPU."""

from collections.abc import Iterator
from functools import partial

from bench.peers import Setting
from bench.peers.torch_ops import torch_library
from gpuquant.benchmark.data import Inputs
from gpuquant.benchmark.measure import Peer


def peers(inputs: Inputs, setting: Setting) -> Iterator[Peer]:
    w = inputs.workload
    if not setting.on_gpu or w.operation != "format fp8 blocks" or w.layout == "column slice":
        return
    from torchao.prototype.blockwise_fp8_training import kernels

    (x,) = inputs.on(torch_library(True))
    if w.layout == "transposed":  # It takes the matrix as it lies.
        run = partial(kernels.triton_fp8_blockwise_act_quant_transposed_lhs, x.T)
    else:
        run = partial(kernels.triton_fp8_blockwise_act_quant_lhs, x)
    yield Peer("torchao", run, "torch", (x,), can_be_captured=True)
