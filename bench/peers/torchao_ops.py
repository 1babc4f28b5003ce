"""torchao's eager functions for MX and NVFP4, and on a GPU its Triton kernels for FP8."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from bench.peers import Setting
from bench.peers.torch_ops import torch_library
from gpuquant.benchmark.data import Inputs
from gpuquant.benchmark.measure import Peer


def _mx(dtype: str, x: Any) -> Any:
    from torchao.prototype.mx_formats.mx_tensor import to_mx

    return to_mx(x, getattr(torch, dtype), 32)[::-1]


def _nvfp4(x: Any) -> Any:
    from torchao.prototype.mx_formats import nvfp4_tensor as nvfp4

    return nvfp4.nvfp4_quantize(x, 16, nvfp4.per_tensor_amax_to_scale(x.abs().max()))[::-1]


_EAGER: dict[str, Callable[[Any], Any]] = {
    "format mxfp8": partial(_mx, "float8_e4m3fn"),
    "format mxfp4": partial(_mx, "float4_e2m1fn_x2"),
    "format nvfp4": _nvfp4,
}


def peers(inputs: Inputs, setting: Setting) -> Iterator[Peer]:
    w = inputs.workload
    if w.operation in _EAGER and not setting.on_gpu:
        tensors = inputs.on(torch_library(False))
        yield Peer("torchao", partial(_EAGER[w.operation], *tensors), "torch", tensors)
    if not setting.on_gpu or w.operation != "format fp8 blocks" or w.layout == "column slice":
        return
    from torchao.prototype.blockwise_fp8_training import kernels

    (x,) = inputs.on(torch_library(True))
    if w.layout == "transposed":  # It takes the matrix as it lies.
        run = partial(kernels.triton_fp8_blockwise_act_quant_transposed_lhs, x.T)
    else:
        run = partial(kernels.triton_fp8_blockwise_act_quant_lhs, x)
    yield Peer("torchao", run, "torch", (x,), can_be_captured=True)
