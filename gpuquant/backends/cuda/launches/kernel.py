"""What all launches share."""

import math
from typing import NamedTuple

from gpuquant.arrays.devices import Gpu
from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.backends.protocol import Finder
from gpuquant.backends.source import Variant, instance, spell
from gpuquant.backends.views import SpacedRows
from gpuquant.core.geometry import Layout, ceil_div
from gpuquant.core.scheme import Scheme

WARP = 32
MOST_THREADS = 1024
SECTOR = 32
WIDEST_ACCESS = 16
FIRST_PHASE, SECOND_PHASE, BOTH_PHASES = 1, 2, 3
"""The bits of Phases in kernels/cuda/grid.cuh."""
_MOST_BLOCKS = 2**31 - 1
ANY_SIZE = 2**62
_SECTOR_PACKS = 8
"""Eight packs fill whole 32-byte sectors, even at 4 bytes each."""


class Tile(NamedTuple):
    """Tile in kernels/cuda/kernel.cuh."""

    threads: int
    lanes: int = 1
    packs: int = 1
    memory: str = "Memory::kGlobal"
    resident: int = 0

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
    shared_bytes: int = 0
    """The dynamic shared memory that each thread block gets."""
    has_phases: bool = False
    """Whether its blocks wait for each other. The driver then adds the Phases as a last field."""


class Launches(NamedTuple):
    launches: tuple[Launch, ...]
    scratch_bytes: int = 0
    job_extension: tuple[int, ...] = ()
    """The fields of the job's wrapper, if it has one."""


class Request(NamedTuple):
    scheme: Scheme
    input_offset: int
    output_offset: int
    """The addresses of the input and the output, modulo 16."""
    gpu: Gpu
    tuning: Tuning
    finder: Finder | None = None
    rows: SpacedRows | None = None
    job_wrappers: tuple[str, ...] = ()

    @property
    def sms(self) -> int:
        return self.gpu.multiprocessors

    @property
    def sizes(self) -> tuple[int, int]:
        """The bytes of an input element and of an output element."""
        input, output = self.scheme.input, self.scheme.output
        return input.itemsize, (input if output is None else output).itemsize

    @property
    def lanes(self) -> int:
        return min(self.lanes_for(self.tuning.pack_bytes), self.tuning.shortest_row)

    def lanes_for(self, pack_bytes: int) -> int:
        """The lanes that fill such a pack, or fewer if an array or its rows are not so aligned."""
        lanes = 1 << ceil_log2(max(int(pack_bytes) // max(self.sizes), 1) + 1) >> 1
        if self.rows:
            lanes = common_lanes(lanes, self.rows.length, *self.rows.gaps)
        offsets = self.input_offset, self.output_offset * (self.scheme.output is not None)
        while lanes > 1 and any(o % (lanes * s) for o, s in zip(offsets, self.sizes, strict=True)):
            lanes //= 2
        return lanes

    def tile(self, lanes: int | None = None) -> Tile:
        tuning, input_size, lanes = self.tuning, self.sizes[0], lanes or self.lanes
        packs = tuning.load_bytes // (lanes * input_size * self.scheme.inputs)
        packs = min(packs, max(tuning.most_elements // lanes, 4 // input_size))
        if self.sizes[1] > input_size:
            packs = min(packs, tuning.store_bytes // (lanes * self.sizes[1]))
        # A reduction leaves its input in the cache for the map that usually follows.
        streams = tuning.streaming and self.scheme.output is not None
        return Tile(
            tuning.threads, lanes, max(packs, 1), f"Memory::k{'Streaming' if streams else 'Global'}"
        )

    def most_packs(self, lanes: int, size: int) -> int:
        """The most packs of a slice that one thread may hold, in a tensor of `size` elements."""
        held, threads = self.tuning.held_bytes, self.sms * self.tuning.few_threads_per_sm
        while held > WIDEST_ACCESS and size * max(self.sizes) < held * threads:
            held //= 2
        # A narrow pack still takes a register.
        return max(held // (max(lanes * max(self.sizes), 4) * self.scheme.inputs), 1)

    def team_for(self, run: int, size: int, largest: int, loops_with: int = 0) -> tuple[Tile, int]:
        """The smallest team that holds a run's whole packs, if it has at most `largest` threads.

        Otherwise a whole thread block goes through the run: `loops_with` threads, or the usual.
        """
        tile = self.tile()
        whole = max(run // tile.lanes, 1)
        team = 1 << ceil_log2(ceil_div(whole, self.most_packs(tile.lanes, ANY_SIZE)))
        if team > largest:
            threads = loops_with or tile.threads
            return tile._replace(threads=threads), threads
        team = min(1 << ceil_log2(ceil_div(whole, self.most_packs(tile.lanes, size))), largest)
        # A team has enough threads to fill a sector, if the run has a pack for each of them.
        team = max(team, min(SECTOR // (tile.lanes * min(self.sizes)), 1 << ceil_log2(whole) >> 1))
        team, packs = int(team), int(ceil_div(whole, team))
        return tile._replace(threads=max(tile.threads, team), packs=packs), team

    def launch(
        self, kernel: str, tile: Tile, blocks: int, fields: tuple[int, ...], *arguments: int | str
    ) -> Launch:
        """`kernel` is "file/Traversal", and `arguments` are its template's after the tile."""
        if blocks > _MOST_BLOCKS:
            raise ValueError(f"the input needs {blocks} blocks, and a grid holds {_MOST_BLOCKS}")
        file, traversal = kernel.split("/")
        spelled = (instance("Tile", *tile), *map(spell, arguments))
        finder = self.finder.scheme if self.finder else None
        variant = Variant(
            f"cuda/{file}.cu", traversal, self.scheme, spelled, self.job_wrappers, finder
        )
        return Launch(variant, max(blocks, 1), tile.threads, fields)


def common_lanes(lanes: int, *lengths: int) -> int:
    """The largest power of two that divides all the lengths, up to the power of two `lanes`."""
    while any(length % lanes for length in lengths):
        lanes //= 2
    return lanes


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
    sector = tile.lanes * _SECTOR_PACKS
    unit = period * sector // common_lanes(sector, period)
    if unit > wanted:
        unit = period * tile.lanes // common_lanes(tile.lanes, period)
    stride = max(wanted // unit, 1) * unit
    return size, stride, (size - size % tile.lanes) % stride


def columns(layout: Layout, tile: Tile, wanted_stride: int) -> tuple[int, tuple[int, ...]]:
    """The stride, and Columns in kernels/cuda/columns.cuh."""
    _, channels, inner = layout
    walk = strides(math.prod(layout), channels * inner, tile, wanted_stride)
    return walk[1], (*walk, *divisor(inner), *divisor(channels))


def ceil_log2(value: int) -> int:
    return max(value - 1, 0).bit_length()
