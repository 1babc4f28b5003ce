"""torch's own operators where it has them, and array expressions, eager and compiled."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

from bench.peers import Setting
from bench.peers.block_formats import block_format
from bench.peers.expressions import expression
from gpuquant.arrays import Library
from gpuquant.benchmark.data import Inputs
from gpuquant.benchmark.measure import Peer
from gpuquant.benchmark.workloads import Workload
from gpuquant.frameworks import locate


def torch_library(on_gpu: bool) -> Library:
    return locate("x", torch.empty(0, device="cuda" if on_gpu else "cpu"))[0].library  # type: ignore[no-any-return]


def peers(inputs: Inputs, setting: Setting) -> Iterator[Peer]:
    w = inputs.workload
    device = "cuda" if setting.on_gpu else "cpu"
    torch.set_num_threads(setting.threads)
    tensors = inputs.on(torch_library(setting.on_gpu))
    peer = partial(Peer, interface="torch", arguments=tensors)
    warnings.filterwarnings("ignore", ".*quantize_per_tensor")  # They are deprecated.
    if native := _native(w, tensors):
        yield peer("torch", native)
    if w.operation == "calibrate":
        return
    if w.operation.startswith("format"):
        function = block_format(
            w.operation.removeprefix("format "), getattr(torch, w.dtype), device
        )
        # torch.compile takes no E8M0 tensor on a CPU.
        tensors = [t.view(torch.uint8) if "e8m0" in str(t.dtype) else t for t in tensors]
    else:
        constant = partial(torch.tensor, device=device)
        function = expression(w, torch, lambda x, dtype: x.to(getattr(torch, dtype)), constant)
    yield peer("torch eager", partial(function, *tensors), is_fused=False)
    # A thousand shapes in one graph take minutes to compile.
    if setting.compiles and len(tensors) <= 8:
        torch.compiler.reset()
        compiled = torch.compile(function, dynamic=False, fullgraph=True)
        yield peer("torch.compile", partial(compiled, *tensors), can_be_captured=True)


def _native(w: Workload, tensors: list[Any]) -> Callable[[], Any] | None:
    x, axis = tensors[0], w.axis
    if w.block_size or (axis is not None and len(w.shape) > 2):
        return None
    # The others take only float32.
    if w.dtype != "float32" and not w.operation.startswith(("min_max", "fake_quant")):
        return None
    zeros = None if axis is None else torch.zeros(w.shape[axis], dtype=torch.int32, device=x.device)
    match w.operation:
        case "min_max":
            return partial(torch.aminmax, x, dim=None if axis is None else 1 - axis)
        case "calibrate":
            return partial(torch.histc, x, 2048)
        case "affine quantize" | "affine dequantize":
            scale = tensors[1]
            if w.operation == "affine dequantize":
                x = x * (scale if axis is None else scale.unsqueeze(1 - axis))
            if axis is None:
                quantize = partial(torch.quantize_per_tensor, x, scale, 0, torch.qint8)
            else:
                quantize = partial(torch.quantize_per_channel, x, scale, zeros, axis, torch.qint8)
            codes = cache(quantize)  # Made at the first call, where a failure is only this peer's.
            return quantize if w.operation == "affine quantize" else lambda: codes().dequantize()
        case "fake_quant args" | "fake_quant vars":
            step = (tensors[2] - tensors[1]) / 255
            zero = -tensors[1] / step
            if axis is None:
                return partial(torch.fake_quantize_per_tensor_affine, x, step, round(zero), 0, 255)
            return partial(
                torch.fake_quantize_per_channel_affine, x, step, zero.round().int(), axis, 0, 255
            )
    return None
