"""The GPU's tuning table.

Gains were measured on an H200, unless an H100 is named. A value without a gain is reasoned, or made
no difference there.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # ---- Maps, and whatever has no entry of its own
    threads: int = 256
    pack_bytes: int = 16
    """One access to the wider of the input and the output. 32 loses 4% over all traversals."""
    load_bytes: int = 64
    """The loads in flight in each thread: 64 KiB on a half-full SM, where Hopper needs 32 to 48."""
    store_bytes: int = 32
    """The stores of each thread, where stores dominate. Dequantizing to float32 gains 4% over
    128."""
    most_elements: int = 32
    """This bounds a thread's unrolling, and so its registers, where inputs are narrow."""
    streaming: bool = False
    """Evict-first accesses lose 3%, and the model's first layer would not find its codes in L2."""
    backwards: bool = True
    """A map starts at the end, which is what a reduction or a producer touched last."""
    shortest_row: int = 16
    """Below this, building a scheme for each row costs more than converting the row."""

    # ---- Runs: slices whose elements lie side by side
    held_bytes: int = 128
    """The most of a slice that a thread keeps in registers. 64 loses 14% on blocks down columns,
    and 8% on tiles."""
    few_threads_per_sm: int = 256
    """If an input gives an SM fewer threads, each holds less. On 128 rows, gains 7% to 11% over
    64."""
    long_run_blocks_per_sm: int = 16
    """Several waves even out the SMs."""
    longest_even_run: int = 256
    """Up to this length, runs of a power of two go straight from memory to a part of a warp."""
    even_threads: int = 128
    even_pack_bytes: int = 32
    """Two neighbouring loads, so that narrow codes still make a wide store."""
    even_held_bytes: int = 32
    """Gains 10% over 64 in MXFP8, and 16% in int8 blocks."""
    even_load_bytes: int = 64
    even_store_bytes: int = 64
    """Gains 7% to 10% over 32 in dequantizing MX formats, NVFP4 and int4."""

    # ---- Columns and bands: slices whose elements lie a row apart
    packs_per_column: int = 16
    """Spreads the cost of a thread's schemes. Gains 20% over 32, which leaves too few blocks."""
    column_blocks_per_sm: int = 4
    """A small input gets shorter columns, so that each SM keeps this many thread blocks."""
    band_threads: int = 256
    band_lanes: int = 4
    """A thread keeps a scheme for each lane. Gains 18% over 8 on blocks down columns."""
    band_rows: int = 8
    """The rows that each thread takes. Gains 6% over 16 and 40% over 4 on blocks down columns."""

    # ---- Reductions
    reducing_threads: int = 512
    """Gains 22% over 256 in a gradient's sums."""
    reducing_threads_per_sm: int = 1024
    """Every further block is a partial result to merge. Gains 5% to 8% over 2048."""
    reduced_band_width: int = 8
    """The width of a strip, in packs. Gains 8% over 4."""
    shortest_reduced_row: int = 512
    """Shorter rows leave a team too little between edges, so they are reduced as columns..."""
    fewest_reduced_rows: int = 32
    """...if there are this many, to keep the partial results small beside the input."""
    single_block_batches: int = 4
    """A slice this short is reduced by one block, which needs no second phase."""

    # ---- A range that is found and used in one launch
    most_bytes_for_one_block: int = 16 << 10
    """One block needs no barrier across the grid, but has only one SM to convert with."""
    found_tiles: tuple[tuple[int, int], ...] = ((256, 1), (512, 2), (1024, 2), (1024, 4))
    """Threads and packs. The first that holds the input serves, so that all SMs have work: 4 MiB
    gains 9% to 13%. Larger inputs loop over the last, which gains 5% over two packs."""
    most_found_bytes_in_blocks: int = 64 << 20
    """NVFP4 gains 22% over separate launches at 16 MiB, and 5% at this size."""

    # ---- Transposed matrices
    transposed_rows: int = 128
    transposed_threads: int = 256
    """Together with `transposed_rows`, gains 2% to 4% over half as many of each."""
    transposed_pack_bytes: int = 32
    """Gains 8% over 16 in MXFP4."""

    # ---- Images
    image_threads: int = 256
    image_blocks_per_sm: int = 3
    """Each thread block makes its own tables. Gains 7% to 11% over 4 for NHWC."""
    image_lanes: int = 16
    """Gains 6% over 4."""
    image_load_bytes: int = 96
    """Twice as many no longer fit the registers, and lose 25%."""
    antialiased_resident: int = 4
    """Blocks that an SM must have registers for. Gains 10% to 14% over 3, and 5 spills."""
    antialiased_blocks_per_sm: int = 32
    bilinear_resident: int = 4
    bilinear_blocks_per_sm: int = 3
    """Each thread block makes its own tables. A batch of 64 gains 14% over 6."""
    bilinear_rows: int = 2
    """The rows that each thread has in flight. Gains 15% over 4."""
