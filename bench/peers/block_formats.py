"""The block formats as torch expressions, written so that torch.compile can fuse them."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from gpuquant.reference.block_formats import NF4_LEVELS

_E2M1_TIES = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)
_E2M1_LEVELS = [sign * level for sign in (1, -1) for level in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6)]
_NF4_TIES = tuple(float(low + high) / 2 for low, high in pairwise(NF4_LEVELS))


def block_format(name: str, dtype: torch.dtype, device: str) -> Callable[..., Any]:
    def decoder(levels: Any, starts_high: bool, scale_of: Callable[[Any], Any]) -> Any:
        return partial(_decoded, torch.tensor(levels, device=device), starts_high, scale_of, dtype)

    functions: dict[str, Callable[..., Any]] = {
        "fp8 blocks": _fp8_blocks,
        "mxfp4 dequantize": decoder(_E2M1_LEVELS, False, _power_of_two),
        "nf4 dequantize": decoder(NF4_LEVELS, True, lambda scale: scale),
        "mxfp8": lambda x: _mx(x, _fp8, 8),
        "mxfp4": lambda x: _mx(x, _e2m1, 2),
        "nvfp4": _nvfp4,
        "int4": _int4,
        "nf4": _nf4,
        "fp8 tiles": _fp8_tiles,
    }
    return functions[name]


def _decoded(
    levels: Any, starts_high: bool, scale_of: Any, dtype: Any, codes: Any, scales: Any
) -> Any:
    pairs = torch.stack([codes & 15, codes >> 4][:: -1 if starts_high else 1], -1)
    values = levels[pairs.reshape(scales.numel(), -1).int()] * scale_of(scales).reshape(-1, 1)
    return values.to(dtype)


def _power_of_two(exponents: Any) -> Any:
    return (exponents.int() << 23).view(torch.float32)


def _fp8_blocks(x: Any) -> Any:
    values, peak = _blocks(x, 128)
    return _fp8(values / (peak / 448)), peak / 448


def _blocks(x: Any, size: int) -> tuple[Any, Any]:
    values = x.float().reshape(-1, size)
    return values, values.abs().amax(1, keepdim=True)


def _pack(first: Any, second: Any) -> Any:
    return (first | second << 4).to(torch.uint8)


def _fp8(steps: Any) -> Any:
    return steps.clamp(-448, 448).to(torch.float8_e4m3fn)


def _e2m1(steps: Any) -> Any:
    size = steps.abs()
    # Ties go to the even code.
    passed = [(size >= tie if n % 2 else size > tie).int() for n, tie in enumerate(_E2M1_TIES)]
    codes = sum(passed) + 8 * (steps < 0).int()
    return _pack(codes[:, ::2], codes[:, 1::2])


def _mx(x: Any, encode: Callable[[Any], Any], headroom: int) -> Any:
    values, peak = _blocks(x, 32)
    exponent = ((peak.view(torch.int32) >> 23) - headroom).clamp(min=1)
    return encode(values * (254 - exponent << 23).view(torch.float32)), exponent.to(torch.uint8)


def _nvfp4(x: Any) -> Any:
    values, peak = _blocks(x, 16)
    overall = peak.amax() / (448 * 6)
    scale = (peak / 6 / overall).clamp(2**-6, 448).to(torch.float8_e4m3fn)
    return _e2m1(values * (1 / overall / scale.float())), scale, overall


def _int4(x: Any) -> Any:
    values, peak = _blocks(x, 128)
    codes = (values / (peak / 7.5)).round().clamp(-8, 7).int() & 15
    return _pack(codes[:, ::2], codes[:, 1::2]), peak / 7.5


def _nf4(x: Any) -> Any:
    values, peak = _blocks(x, 64)
    steps = values * (1 / peak)
    codes: Any = sum((steps > tie).int() for tie in _NF4_TIES)
    return _pack(codes[:, 1::2], codes[:, ::2]), peak


def _fp8_tiles(x: Any) -> Any:
    tiles = x.float().reshape(-1, 128, x.shape[-1] // 128, 128)
    scale = tiles.abs().amax((1, 3), keepdim=True) / 448
    return _fp8(tiles / scale), scale
