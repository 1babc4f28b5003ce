"""Rewrites a step that has one 4-bit code in each byte into steps that have two."""

import math

from gpuquant.core.dtypes import quint8
from gpuquant.core.geometry import Blocks, Blocks2D, Layout, Pitched
from gpuquant.core.plan import Buffer, Step
from gpuquant.schemes import nibbles


def in_packed_codes(step: Step) -> list[Step]:
    """The steps that do the same work on packed codes, whether as the input or as the output."""
    scheme, geometry = step.scheme, step.geometry
    assert isinstance(geometry, Layout | Blocks | Blocks2D)
    if paired := _in_pairs(geometry):
        return [step._replace(scheme=nibbles.paired(scheme, paired[1]), geometry=paired[0])]
    # Some pair would straddle two slices, so the codes pass through one byte each.
    size = math.prod(geometry[:3])
    pairs, unpacked = Layout(1, 1, (size + 1) // 2), Buffer((size + size % 2,), quint8)
    if scheme.input == quint8:
        unpack = Step(nibbles.UNPACK, pairs, step.inputs, (), (unpacked,))
        return [unpack, step._replace(inputs=(unpacked,))]
    last = Pitched(1, 1, size + 1, size)
    pad = [Step(nibbles.padding(scheme.input), last, step.inputs, (), (unpacked,))] * (size % 2)
    pack = Step(nibbles.PACK, pairs, (unpacked,), (), step.results[:1])
    return [step._replace(results=(unpacked, *step.results[1:])), *pad, pack]


def _in_pairs(
    geometry: Layout | Blocks | Blocks2D,
) -> tuple[Layout | Blocks | Blocks2D, bool] | None:
    """The geometry counted in pairs, and whether a pair spans two slices."""
    if isinstance(geometry, Blocks2D):
        columns, width = geometry.columns, geometry.tile_columns
        is_even = columns % 2 == width % 2 == 0
        return (
            (geometry._replace(columns=columns // 2, tile_columns=width // 2), False)
            if is_even
            else None
        )
    if isinstance(geometry, Blocks):
        outer, length, inner, block_size, order = geometry
        if inner % 2 == 0:
            return Blocks(outer, length, inner // 2, block_size), True
        if inner == 1 and length % 2 == block_size % 2 == 0:
            return Blocks(outer, length // 2, 1, block_size // 2, order), False
        return None
    outer, channels, inner = geometry
    if inner % 2 == 0:
        return Layout(outer, channels, inner // 2), False
    return (Layout(outer, channels // 2, 1), True) if inner == 1 and channels % 2 == 0 else None
