"""The GPU's tuning table.

A gain is over the next best value, on the card that is named. A value without one is reasoned.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    threads: int = 256
    pack_bytes: int = 16
    load_bytes: int = 64
    store_bytes: int = 32
    most_elements: int = 32
    held_bytes: int = 128
    few_threads_per_sm: int = 256
    streaming: bool = False
    backwards: bool = True
    shortest_row: int = 16
    packs_per_column: int = 16
    column_blocks_per_sm: int = 4
    long_run_blocks_per_sm: int = 16

    longest_even_run: int = 256
    even_threads: int = 128
    even_pack_bytes: int = 32
    even_held_bytes: int = 32
    even_load_bytes: int = 64
    even_store_bytes: int = 64

    band_lanes: int = 4
    band_threads: int = 256
    band_width: int = 32
    band_resident: int = 0
    antialiased_resident: int = 4
    band_rows: int = 8

    shortest_reduced_row: int = 512
    fewest_reduced_rows: int = 32
    reducing_threads: int = 512
    reducing_threads_per_sm: int = 1024
    reduced_band_width: int = 8
    single_block_batches: int = 4

    most_found_bytes: int = 1 << 62
    most_found_bytes_in_blocks: int = 48 << 20
    found_packs: int = 4
    found_tiles: tuple[tuple[int, int], ...] = ((256, 1), (512, 2), (1024, 2), (1024, 4), (1024, 8))
    most_found_bytes_in_one_block: int = 16 << 10
    defines: str = ""

    transposed_rows: int = 128
    transposed_threads: int = 256
    transposed_pack_bytes: int = 32

    image_threads: int = 256
    image_blocks_per_sm: int = 3
    image_lanes: int = 16
    image_load_bytes: int = 96
    antialiased_blocks_per_sm: int = 32
    bilinear_blocks_per_sm: int = 3
    bilinear_resident: int = 4
    bilinear_rows: int = 2
