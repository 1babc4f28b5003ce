"""What each format's name stands for, and how its blocks cut a tensor."""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpuquant.affine.parameters import check_tile
from gpuquant.core import dtypes
from gpuquant.core.dtypes import FLOATS, DType, float32
from gpuquant.core.geometry import BY_ROWS, Blocks, Blocks2D, Layout, ScaleOrder, Slicing
from gpuquant.core.options import check_choice, check_count, check_flag
from gpuquant.core.spec import Order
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
    """The first scale type and the first rule are the defaults."""
    has_any_block: bool = True
    has_tiles: bool = False
    """Whether a scale may cover a tile of rows and columns, or the whole tensor."""
    has_global_scale: bool = False
    finest_rule: str | None = None
    """The rule with the least error, if that is not the default. Files of weights use it."""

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
            check_choice("scale_rule", given, self.rules)
        return str(given or self.rules[0])

    def rule_for_files(self, given: Any = None) -> str:
        return self.rule(given or self.finest_rule)


# Of the MX rules for 8 bits, only "rceil" never clips a block's largest value.
_MXFP8 = Format("float8_e4m3fn", 32, (_E8M0,), _EXPONENTS, has_any_block=False, finest_rule="rceil")
_INT4 = Format("int4", 128, FLOATS, ("absmax", "search"), finest_rule="search")
FORMATS = {
    "mxfp8": _MXFP8,
    "mxfp8_e5m2": _MXFP8._replace(code="float8_e5m2"),
    "mxfp4": _MXFP8._replace(code="e2m1", rules=(*_EXPONENTS, "search"), finest_rule="search"),
    "nvfp4": _INT4._replace(
        code="e2m1",
        default_block=16,
        scale_types=(_E4M3,),
        has_any_block=False,
        has_global_scale=True,
    ),
    "fp8": Format("float8_e4m3fn", "row", FLOATS, ("absmax", "rceil"), has_tiles=True),
    "int8": Format("int8", "row"),
    "int4": _INT4,
    "uint4": _INT4._replace(code="uint4"),
    "nf4": _INT4._replace(code="nf4", default_block=64, scale_types=(float32,)),
}
SWIZZLED, BY_COLUMNS = "swizzled", "column_major"
"""The layouts of scales other than row by row."""


def format_of(name: Any) -> Format:
    check_choice("format", name, FORMATS)
    return FORMATS[name]


class Cut(NamedTuple):
    """How a format's blocks cut a tensor, and the shapes of its codes and scales."""

    slicing: Slicing
    is_packed: bool
    scale_layout: str | None

    @property
    def codes_shape(self) -> tuple[int, ...]:
        *leading, length = self.slicing.shape
        return (*leading, length // 2 if self.is_packed else length)

    @property
    def scales_shape(self) -> tuple[int, ...]:
        slices = self.slicing.slices
        if self.scale_layout == SWIZZLED:
            return swizzled_shape(math.prod(slices[:-1]), slices[-1])
        if self.scale_layout == BY_COLUMNS and self.slicing.block_rows:
            # cuBLAS reads four scales at a time, and torch takes them transposed.
            return *slices[:-2], slices[-1] + -slices[-1] % 4, slices[-2]
        return slices

    @property
    def scales_order(self) -> Order:
        if self.scale_layout != BY_COLUMNS:
            return None
        *leading, last = range(len(self.slicing.shape))
        return (*leading[:-1], last, leading[-1]) if self.slicing.block_rows else (last, *leading)

    def geometry(self, in_pairs: bool) -> Layout | Blocks | Blocks2D:
        shape, axis, size, _, rows = self.slicing
        if axis is None or rows or size is None or 0 in shape:
            geometry = self.slicing.geometry
            if self.scale_layout == BY_COLUMNS and isinstance(geometry, Blocks2D):
                return geometry._replace(spare_scales=-geometry.counts[1] % 4)
            return geometry
        length, size = shape[-1] // (1 + in_pairs), min(size, shape[-1]) // (1 + in_pairs)
        outer = math.prod(shape[:-1])
        orders = {SWIZZLED: ScaleOrder("Swizzled"), BY_COLUMNS: ScaleOrder("Strided", (1, outer))}
        return Blocks(outer, length, 1, size, orders.get(str(self.scale_layout), BY_ROWS))


def scale_layout(is_swizzled: Any, is_column_major: Any) -> str | None:
    if is_swizzled is False and is_column_major is False:
        return None
    flags = check_flag("swizzle", is_swizzled), check_flag("column_major_scales", is_column_major)
    if all(flags):
        raise ValueError("swizzle and column_major_scales are both set; expected at most one")
    return SWIZZLED if flags[0] else BY_COLUMNS if flags[1] else None


def cut(name: str, shape: tuple[int, ...], block: Any, layout: str | None = None) -> Cut:
    format = format_of(name)
    if not shape:
        raise ValueError("x is a scalar; expected an axis for the blocks to run along")
    if not format.has_any_block and block != format.default_block:
        raise ValueError(f"block is {block!r}; {name} has blocks of {format.default_block}")
    if layout == BY_COLUMNS and (not format.has_tiles or block == "tensor" or len(shape) < 2):
        raise ValueError("column_major_scales is set; expected a matrix in FP8 blocks or tiles")
    if layout == SWIZZLED and format.has_any_block:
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
    return Cut(slicing, format.is_packed, layout)
