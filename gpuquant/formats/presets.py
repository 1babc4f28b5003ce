"""What each format's name stands for, and how its blocks cut a tensor."""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpuquant.affine.parameters import check_tile
from gpuquant.core import dtypes
from gpuquant.core.dtypes import FLOATS, DType, float32
from gpuquant.core.geometry import Blocks, Layout, Slicing, Tiles
from gpuquant.core.options import check_choice, check_count
from gpuquant.reference.block_formats import swizzled_shape
from gpuquant.schemes.block_formats import FOUR_BITS

_E8M0, _E4M3 = np.dtype("float8_e8m0fnu"), np.dtype("float8_e4m3fn")
_EXPONENTS = ("floor", "rceil", "even")
_ANY_ROW = 2**52


class Format(NamedTuple):
    code: str
    default_block: int | str
    scale_types: tuple[DType, ...] = FLOATS
    rules: tuple[str, ...] = ("absmax",)
    """In both, the first is the default."""
    has_any_block: bool = True
    has_tiles: bool = False
    """Whether a scale may cover a tile of rows and columns, or the whole tensor."""
    has_global_scale: bool = False

    @property
    def has_zero_points(self) -> bool:
        return self.code.startswith("uint")

    @property
    def is_packed(self) -> bool:
        return self.code in FOUR_BITS

    def scale_type(self, given: Any) -> DType:
        return (
            self.scale_types[0]
            if given is None
            else dtypes.resolve("scale_dtype", given, self.scale_types)
        )

    def rule(self, given: Any) -> str:
        if given is not None:
            check_choice("scale_rule", given, self.rules + ("search",) * self.is_packed)
        return str(given or self.rules[0])


FORMATS = {
    "mxfp8": Format("float8_e4m3fn", 32, (_E8M0,), _EXPONENTS, has_any_block=False),
    "mxfp8_e5m2": Format("float8_e5m2", 32, (_E8M0,), _EXPONENTS, has_any_block=False),
    "mxfp4": Format("e2m1", 32, (_E8M0,), _EXPONENTS, has_any_block=False),
    "nvfp4": Format("e2m1", 16, (_E4M3,), has_any_block=False, has_global_scale=True),
    "fp8": Format("float8_e4m3fn", "row", has_tiles=True),
    "int8": Format("int8", "row"),
    "int4": Format("int4", 128),
    "uint4": Format("uint4", 128),
    "nf4": Format("nf4", 64, (float32,)),
}


def format_of(name: Any) -> Format:
    check_choice("format", name, FORMATS)
    return FORMATS[name]


class Cut(NamedTuple):
    """A tensor in a format's blocks."""

    slicing: Slicing
    is_packed: bool
    is_swizzled: bool

    @property
    def codes_shape(self) -> tuple[int, ...]:
        *leading, length = self.slicing.shape
        return (*leading, length // 2 if self.is_packed else length)

    @property
    def scales_shape(self) -> tuple[int, ...]:
        slices = self.slicing.slices
        if not self.is_swizzled:
            return slices
        return swizzled_shape(math.prod(slices[:-1]), slices[-1])

    def geometry(self, in_pairs: bool) -> Layout | Blocks | Tiles:
        shape, axis, size, _, rows = self.slicing
        if axis is None or rows or size is None or 0 in shape:
            return self.slicing.geometry
        length, size = shape[-1] // (1 + in_pairs), min(size, shape[-1]) // (1 + in_pairs)
        return Blocks(math.prod(shape[:-1]), length, 1, size, self.is_swizzled)


def cut(name: str, shape: tuple[int, ...], block: Any, is_swizzled: bool) -> Cut:
    format = format_of(name)
    if not shape:
        raise ValueError("x is a scalar; expected an axis for the blocks to run along")
    if not format.has_any_block and block != format.default_block:
        raise ValueError(f"block is {block!r}; {name} has blocks of {format.default_block}")
    if is_swizzled and format.has_any_block:
        raise ValueError(f"swizzle is set, but tensor cores read no tiled scales for {name}")
    if (block == "tensor" or isinstance(block, tuple)) and not format.has_tiles:
        raise ValueError(f"block is {block!r}; expected a size or 'row' for {name}")
    if block == "tensor":
        slicing = Slicing(shape)
    elif isinstance(block, tuple):
        rows, size = check_tile("block", block, len(shape))
        slicing = Slicing(shape, len(shape) - 1, size, block_rows=rows)
    else:
        size = _ANY_ROW if block == "row" else check_count("block", block, 1, _ANY_ROW)
        slicing = Slicing(shape, len(shape) - 1, size)
    # A tracer's stand-in for an unknown length has no parity.
    if format.is_packed and (size % 2 or (isinstance(shape[-1], Integral) and shape[-1] % 2)):
        raise ValueError(
            f"the last axis has length {shape[-1]} and block is {block!r}; "
            f"expected even ones, since {name} packs two codes in a byte"
        )
    return Cut(slicing, format.is_packed, is_swizzled)
