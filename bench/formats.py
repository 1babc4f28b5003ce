"""python -m bench.formats: the block formats from bfloat16, beside their own libraries."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from bitsandbytes.functional import quantize_4bit
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor
from torchao.quantization import quant_primitives

import gpuquant as gq
from bench import tables
from gpuquant.benchmark.timing import Run, clock_for, race
from gpuquant.formats.presets import FORMATS

_SHAPE = (2944, 4224)


def _fp8(sides: list[int], x: Any) -> Any:
    return quant_primitives._quantize_affine_float8(
        x, quant_primitives._choose_scale_float8(x, sides)
    )


def _integers(bits: int, sides: list[int], x: Any) -> Any:
    limits = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    found = quant_primitives.choose_qparams_affine(
        x, quant_primitives.MappingType.SYMMETRIC, sides, torch.int8, *limits
    )
    return quant_primitives.quantize_affine(x, sides, *found, torch.int8, *limits)


def _nvfp4(x: Any) -> Any:
    return nvfp4_tensor.nvfp4_quantize(x, 16, nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max()))


_PEERS: dict[tuple[str, Any], Callable[[Any], Any]] = {
    ("mxfp8", 32): lambda x: mx_tensor.to_mx(x, torch.float8_e4m3fn, 32),
    ("mxfp4", 32): lambda x: mx_tensor.to_mx(x, torch.float4_e2m1fn_x2, 32),
    ("nvfp4", 16): _nvfp4,
    ("fp8", 128): partial(_fp8, [1, 128]),
    ("fp8", (128, 128)): partial(_fp8, [128, 128]),
    ("int8", "row"): partial(_integers, 8, [1, _SHAPE[1]]),
    ("int4", 32): partial(_integers, 4, [1, 32]),
    ("int4", 128): partial(_integers, 4, [1, 128]),
    ("nf4", 64): partial(quantize_4bit, blocksize=64, quant_type="nf4"),
}


def measure() -> Iterator[dict[str, Any]]:
    torch.set_num_threads(gq.get_num_threads())
    clock, x = clock_for(False), torch.randn(_SHAPE).bfloat16()
    for (format, block), peer in _PEERS.items():
        ours = partial(gq.formats.quantize, x, format, block=block)
        runs: dict[str, Run] = {
            "ours": ours,
            "dequantize": partial(gq.formats.dequantize, ours(), x.dtype),
            "peer": partial(peer, x),
        }
        if FORMATS[format].is_packed:
            runs["search"] = partial(ours, scale_rule="search")
        for run in runs.values():
            run()
        times = race({name: (clock, run) for name, run in runs.items()}, 0.05, 3)
        rates = {name: round(x.numel() / time["call"] / 1e3, 2) for name, time in times.items()}
        yield {"name": f"{format}, {block}", "search": None} | rates


if __name__ == "__main__":
    tables.record("formats", __doc__, measure)
