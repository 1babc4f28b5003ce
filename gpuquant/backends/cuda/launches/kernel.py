"""What all launches share."""

import math
from typing import NamedTuple

from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.backends.source import Variant, instance
from gpuquant.core.geometry import Layout, ceil_div
from gpuquant.core.scheme import Scheme

WARP = 32
MOST_THREADS = 1024
SECTOR = 32
_MOST_BLOCKS = 2**31 - 1
_SECTOR_PACKS = 8
"""So many packs fill whole 32-byte sectors, even at 4 bytes each."""


class Tile(NamedTuple):
    """Tile in kernels/cuda/kernel.cuh."""

    threads: int
    lanes: int = 1
    packs: int = 1
    memory: str = "Memory::kGlobal"

    @property
    def span(self) -> int:
        return self.threads * self.lanes

    @property
    def elements(self) -> int:
        return self.span * self.packs


class Launch(NamedTuple):
    variant: Variant
    blocks: int
    threads: int
    fields: tuple[int, ...]
    """The traversal's fields after its job and, if the step has scratch memory, its address."""


class Launches(NamedTuple):
    launches: tuple[Launch, ...]
    scratch_bytes: int = 0


class Request(NamedTuple):
    scheme: Scheme
    input_offset: int
    output_offset: int
    """The two addresses, modulo 16."""
    sms: int
    tuning: Tuning

    @property
    def sizes(self) -> tuple[int, int]:
        """Of an input and an output element."""
        input, output = self.scheme.input, self.scheme.output
        return input.itemsize, (input if output is None else output).itemsize

    @property
    def lanes(self) -> int:
        """As many as fill a pack, or fewer if an array is not aligned for those."""
        lanes = min(self.tuning.pack_bytes // max(self.sizes), self.tuning.shortest_row)
        offsets = self.input_offset, self.output_offset * (self.scheme.output is not None)
        while lanes > 1 and any(o % (lanes * s) for o, s in zip(offsets, self.sizes, strict=True)):
            lanes //= 2
        return lanes

    def tile(self, lanes: int | None = None) -> Tile:
        tuning, input_size, lanes = self.tuning, self.sizes[0], lanes or self.lanes
        packs = tuning.load_bytes // (lanes * input_size * self.scheme.inputs)
        packs = min(packs, max(tuning.most_elements // lanes, 4 // input_size))
        # A reduction leaves its input in the cache for the map that usually follows.
        streams = tuning.streaming and self.scheme.output is not None
        return Tile(
            tuning.threads, lanes, max(packs, 1), f"Memory::k{'Streaming' if streams else 'Global'}"
        )

    def most_packs(self, lanes: int) -> int:
        """For a thread that holds its part of a slice. A narrow pack still takes a register."""
        return max(
            self.tuning.held_bytes // (max(lanes * max(self.sizes), 4) * self.scheme.inputs), 1
        )

    def team_for(self, run: int, largest: int) -> tuple[Tile, int]:
        """The smallest team that holds a run's whole packs, or else the largest that is allowed."""
        tile = self.tile()
        whole = max(run // tile.lanes, 1)
        team = 1 << ceil_log2(ceil_div(whole, self.most_packs(tile.lanes)))
        if team > largest:
            return tile, tile.threads
        # Enough threads to fill a sector, if that leaves each of them something.
        team = max(team, min(SECTOR // (tile.lanes * min(self.sizes)), 1 << ceil_log2(whole) >> 1))
        return tile._replace(threads=max(tile.threads, team), packs=ceil_div(whole, team)), team

    def launch(
        self, kernel: str, tile: Tile, blocks: int, fields: tuple[int, ...], *arguments: int | str
    ) -> Launch:
        """`kernel` is "file/Traversal", and `arguments` are its template's after the tile."""
        if blocks > _MOST_BLOCKS:
            raise ValueError(f"the input needs {blocks} blocks, and a grid holds {_MOST_BLOCKS}")
        file, traversal = kernel.split("/")
        template_arguments: tuple[str | int, ...] = (instance("Tile", *tile), *arguments)
        variant = Variant(f"cuda/{file}.cu", traversal, self.scheme, template_arguments)
        return Launch(variant, max(blocks, 1), tile.threads, fields)


def divisor(value: int) -> tuple[int, int, int]:
    """Divisor in kernels/cuda/kernel.cuh: Granlund and Montgomery's constants for 63 bits."""
    shift = ceil_log2(value)
    return value, (1 << 63 + shift) // value + 1, shift


def block_grid(length: int, block_size: int) -> tuple[int, ...]:
    """BlockGrid in kernels/cuda/slices.cuh."""
    return length, block_size, *divisor(ceil_div(length, block_size))


def rows(length: int, tile_size: int) -> tuple[int, ...]:
    """Rows in kernels/cuda/kernel.cuh."""
    capped = min(length, tile_size)
    return *divisor(length), capped, ceil_div(2**32, capped)


def strides(size: int, period: int, tile: Tile, wanted: int) -> tuple[int, int, int]:
    """Strides in kernels/cuda/strides.cuh, with a multiple of `period` near the wanted stride."""
    unit = math.lcm(period, tile.lanes * _SECTOR_PACKS)
    if unit > wanted:
        unit = math.lcm(period, tile.lanes)
    stride = max(wanted // unit, 1) * unit
    return size, stride, (size - size % tile.lanes) % stride


def columns(layout: Layout, tile: Tile, wanted_stride: int) -> tuple[int, tuple[int, ...]]:
    """The stride, and Columns in kernels/cuda/columns.cuh."""
    _, channels, inner = layout
    walk = strides(math.prod(layout), channels * inner, tile, wanted_stride)
    return walk[1], (*walk, *divisor(inner), *divisor(channels))


def ceil_log2(value: int) -> int:
    return max(value - 1, 0).bit_length()
