"""A tensor in a block format."""

import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

from gpuquant.core.spec import Array


@dataclass(frozen=True, eq=False)
class Quantized:
    """All that `dequantize` needs. A value is (code - zero_point) * (scale * global_scale).

    Parameters
    ----------
    codes : array
        In the shape of the values, with the last axis halved for 4 bits.
    scales : array
        One for each block.
    global_scale : array or None
        A float32 scalar, for "nvfp4".
    zero_points : array or None
        One uint8 for each block, for "uint4".
    format : str
    shape : tuple of int
        That of the values.
    block : int, str or (int, int)
    is_swizzled : bool
        Whether the scales lie as tensor cores read them.
    """

    codes: Array
    scales: Array
    global_scale: Array
    zero_points: Array
    format: str
    shape: tuple[int, ...]
    block: Any
    is_swizzled: bool = False


def quantized(**fields: Any) -> Quantized:
    """Quantized(**fields). That sets each by a call, and so costs as much as a quantization."""
    if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
        return Quantized(**fields)
    result = object.__new__(Quantized)
    vars(result).update(fields)
    return result


def in_own_type(codes: Array, is_float4: bool) -> Array:
    """torch alone has a type for two FP4 codes in a byte."""
    torch = sys.modules.get("torch")
    if torch and isinstance(codes, torch.Tensor):
        if not is_float4:
            return codes
        from gpuquant.arrays.torch_codes import as_float4

        return as_float4(codes)
    if "jax" in sys.modules:
        _register_with_jax()
    return codes


def as_bytes(codes: Array) -> Array:
    torch = sys.modules.get("torch")
    if not (torch and isinstance(codes, torch.Tensor)):
        return codes
    from gpuquant.arrays.torch_codes import float4_as_bytes

    return float4_as_bytes(codes)


@cache
def _register_with_jax() -> None:
    """So that a Quantized can enter and leave jit."""
    fields = [*Quantized.__dataclass_fields__]
    sys.modules["jax"].tree_util.register_dataclass(Quantized, fields[:4], fields[4:])
