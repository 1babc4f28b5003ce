"""Launch plans: which kernel, on how many blocks, with what geometry. Pure functions."""

import math
import struct
from dataclasses import astuple, dataclass, replace
from functools import cached_property

from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.backends.native import Variant, ceil_div, instance
from gpuquant.scheme import Layout, Scheme

_MOST_BLOCKS = 2**31 - 1
_SECTOR_PACKS = 8
"""So many packs fill whole 32-byte sectors, even at 4 bytes each."""


@dataclass(frozen=True)
class Tile:
    """Tile in kernels/cuda/kernel.cuh."""

    threads: int
    lanes: int
    packs: int
    inputs_aligned: bool = True
    output_aligned: bool = True
    streaming: bool = False

    @property
    def span(self) -> int:
        return self.threads * self.lanes

    @property
    def elements(self) -> int:
        return self.span * self.packs


@dataclass(frozen=True)
class Launch:
    variant: Variant
    blocks: int
    threads: int
    geometry: tuple[int, ...]
    """The traversal's fields after its job and its pointer to scratch memory."""

    @cached_property
    def geometry_bytes(self) -> bytes:
        return struct.pack(f"={len(self.geometry)}Q", *self.geometry)


@dataclass(frozen=True)
class Plan:
    launches: tuple[Launch, ...]
    scratch_bytes: int | None = None
    """None if the kernels have no scratch pointer."""


def divisor(value: int) -> tuple[int, int, int]:
    """Divisor in kernels/cuda/kernel.cuh: Granlund and Montgomery's constants for 63 bits."""
    shift = _ceil_log2(value)
    return value, (1 << 63 + shift) // value + 1, shift


def choose_tile(scheme: Scheme, input_offset: int, output_offset: int, tuning: Tuning) -> Tile:
    """The offsets are addresses modulo 16."""
    input_size = scheme.input.itemsize
    output_size = input_size if scheme.output is None else scheme.output.itemsize
    lanes = min(tuning.pack_bytes // max(input_size, output_size), tuning.shortest_row)
    packs = tuning.load_bytes // (lanes * input_size * scheme.inputs)
    return Tile(
        tuning.threads,
        lanes,
        max(1, min(packs, tuning.most_elements // lanes, tuning.most_packs)),
        input_offset % (lanes * input_size) == 0,
        scheme.output is None or output_offset % (lanes * output_size) == 0,
        # A reduction leaves its input in the cache for the map that usually follows.
        tuning.streaming and scheme.output is not None,
    )


def plan(
    scheme: Scheme, layout: Layout, input_offset: int, output_offset: int, sms: int, tuning: Tuning
) -> Plan:
    outer, channels, inner = layout
    tile = choose_tile(scheme, input_offset, output_offset, tuning)
    if not scheme.tally_size:
        return Plan((_map(scheme, layout, tile, sms, tuning),))
    is_short = inner < tuning.shortest_reduced_row and outer >= tuning.fewest_reduced_rows
    by_columns = channels > 1 and outer * inner > 1 and (inner == 1 or is_short) and inner > 0
    first, parts = (_reduce_columns if by_columns else _reduce_rows)(
        scheme, layout, tile, sms, tuning
    )
    if not parts:
        return Plan((first,), 0)
    second = _finish(scheme, channels, parts, sms, tuning)
    return Plan((first, second), parts * channels * scheme.tally_size)


def plan_pitched(
    scheme: Scheme,
    layout: Layout,
    pitch: int,
    input_offset: int,
    output_offset: int,
    sms: int,
    tuning: Tuning,
) -> Plan:
    rows, _, length = layout
    assert scheme.output is not None
    # Narrower packs where the rows demand it, so that each pack stays aligned and in one row.
    common = math.gcd(
        input_offset // scheme.input.itemsize, output_offset // scheme.output.itemsize
    )
    lanes = math.gcd(common, length, pitch, choose_tile(scheme, 0, 0, tuning).lanes)
    tile = choose_tile(scheme, 0, 0, replace(tuning, pack_bytes=lanes * scheme.input.itemsize))
    blocks = ceil_div(rows * length, tile.elements)
    geometry = (*divisor(max(length, 1)), pitch - length, rows * length, 1)
    return Plan((launch("map", "MapPitched", scheme, tile, blocks, geometry),))


def launch(
    file: str,
    traversal: str,
    scheme: Scheme,
    tile: Tile,
    blocks: int,
    geometry: tuple[int, ...],
    *arguments: str | int,
) -> Launch:
    if blocks > _MOST_BLOCKS:
        raise ValueError(f"the input needs {blocks} blocks, and a grid holds {_MOST_BLOCKS}")
    shape = instance("Tile", *astuple(tile))
    variant = Variant(f"cuda/{file}.cu", traversal, scheme, (shape, *arguments))
    return Launch(variant, max(blocks, 1), tile.threads, geometry)


def _map(scheme: Scheme, layout: Layout, tile: Tile, sms: int, tuning: Tuning) -> Launch:
    _, channels, inner = layout
    size = math.prod(layout)
    tiles = ceil_div(size, tile.elements)
    if channels == 1 or size == 0:
        return launch("map", "MapTensor", scheme, tile, tiles, (size, channels), tuning.backwards)
    geometry: tuple[int, ...]
    if inner >= tuning.shortest_row:
        geometry = (size, *divisor(inner), *divisor(channels))
        is_ragged = inner % tile.lanes != 0
        return launch(
            "map",
            "MapRows",
            scheme,
            tile,
            tiles,
            geometry,
            tuning.backwards,
            tuning.shortest_row,
            is_ragged,
        )
    # Long columns spread the cost of their schemes, but not at the price of idle SMs.
    full_device = sms * tuning.column_blocks_per_sm * tile.span
    wanted = max(size // tuning.packs_per_column, min(size // tile.packs, full_device))
    stride, geometry = _columns(layout, tile, wanted)
    return launch("map", "MapColumns", scheme, tile, ceil_div(stride, tile.span), geometry)


def _columns(layout: Layout, tile: Tile, wanted_stride: int) -> tuple[int, tuple[int, ...]]:
    """The stride, and the fields of Columns in kernels/cuda/columns.cuh."""
    _, channels, inner = layout
    size = math.prod(layout)
    unit = math.lcm(channels * inner, tile.lanes * _SECTOR_PACKS)
    if unit > wanted_stride:
        unit = math.lcm(channels * inner, tile.lanes)
    stride = max(wanted_stride // unit, 1) * unit
    tail_column = (size - size % tile.lanes) % stride
    return stride, (size, stride, tail_column, *divisor(inner), *divisor(channels))


def _reduce_columns(
    scheme: Scheme, layout: Layout, tile: Tile, sms: int, tuning: Tuning
) -> tuple[Launch, int]:
    """The first pass, and how many partial tallies it leaves for each channel."""
    _, channels, inner = layout
    full_device = sms * tuning.column_blocks_per_sm * tile.span
    stride, geometry = _columns(layout, tile, min(math.prod(layout) // tile.packs, full_device))
    blocks = ceil_div(stride, tile.span)
    laps = blocks if channels * inner <= tile.span else stride // (channels * inner)
    return launch("reduce", "ReduceColumns", scheme, tile, blocks, geometry), laps * inner


def _reduce_rows(
    scheme: Scheme, layout: Layout, tile: Tile, sms: int, tuning: Tuning
) -> tuple[Launch, int]:
    """As above, with 0 parts if the first pass finishes by itself."""
    outer, channels, inner = layout
    batch = tile.lanes * tile.packs
    team_log2 = _ceil_log2(min(ceil_div(inner, batch), tile.threads))
    pieces_per_row = max(ceil_div(inner, batch << team_log2), 1)
    pieces = outer * pieces_per_row
    teams = sms * tuning.row_blocks_per_sm * tile.threads >> team_log2
    parts = 1 if pieces <= tuning.single_block_batches else min(max(teams // channels, 1), pieces)
    blocks = ceil_div(parts * channels << team_log2, tile.threads)
    geometry = (inner, pieces, parts, team_log2, *divisor(pieces_per_row), *divisor(channels))
    return launch(
        "reduce", "ReduceRows", scheme, tile, blocks, geometry
    ), 0 if parts == 1 else parts


def _finish(scheme: Scheme, channels: int, parts: int, sms: int, tuning: Tuning) -> Launch:
    # As many channels to a block as still gives every SM a block, or every thread a part.
    width = max(channels // sms, tuning.threads // parts, 1)
    width_log2 = min(width, tuning.threads).bit_length() - 1
    blocks = ceil_div(channels, 1 << width_log2)
    tile = Tile(tuning.threads, 1, 1)
    return launch("reduce", "Finish", scheme, tile, blocks, (parts, channels, width_log2))


def _ceil_log2(value: int) -> int:
    return max(value - 1, 0).bit_length()
