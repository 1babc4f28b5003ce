"""What all launches share."""

import math
from typing import NamedTuple

from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.backends.source import Variant, instance
from gpuquant.core.geometry import Layout
from gpuquant.core.scheme import Scheme

WARP = 32
MOST_THREADS = 1024
_MOST_BLOCKS = 2**31 - 1
_SECTOR_PACKS = 8
"""So many packs fill whole 32-byte sectors, even at 4 bytes each."""


class Tile(NamedTuple):
    """Tile in kernels/cuda/kernel.cuh."""

    threads: int
    lanes: int = 1
    packs: int = 1
    inputs_aligned: bool = True
    output_aligned: bool = True
    streaming: bool = False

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
        return min(self.tuning.pack_bytes // max(self.sizes), self.tuning.shortest_row)

    def tile(self, lanes: int | None = None) -> Tile:
        tuning, (input_size, output_size) = self.tuning, self.sizes
        lanes, has_output = lanes or self.lanes, self.scheme.output is not None
        packs = tuning.load_bytes // (lanes * input_size * self.scheme.inputs)
        return Tile(
            tuning.threads,
            lanes,
            max(
                1,
                min(packs, max(tuning.most_elements // lanes, 4 // input_size), tuning.most_packs),
            ),
            self.input_offset % (lanes * input_size) == 0,
            not has_output or self.output_offset % (lanes * output_size) == 0,
            # A reduction leaves its input in the cache for the map that usually follows.
            tuning.streaming and has_output,
        )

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
