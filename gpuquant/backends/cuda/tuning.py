"""The GPU's tuning table.

No value here has been timed on a GPU. Each comment gives the reasoning behind the starting point.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    threads: int = 256
    pack_bytes: int = 16
    """One access on the wider side. A warp then covers whole sectors on the narrower side too."""
    load_bytes: int = 64
    """In flight for each thread: 64 KiB on a half-occupied SM, where Hopper needs 32 to 48."""
    most_elements: int = 32
    """This bounds a thread's unrolling, and so its registers, where inputs are narrow."""
    held_bytes: int = 128
    """Of a slice, in each thread's registers. More spreads the cost of its scheme further."""
    streaming: bool = False
    """Evict-first accesses in a map. Off, so that the model's first layer finds the codes in L2."""
    backwards: bool = True
    """A map starts at the end, which is what a reduction or a producer touched last."""
    shortest_row: int = 16
    """Below this, building a scheme for each row costs more than converting the row."""
    packs_per_column: int = 32
    """Spreads the cost of a thread's schemes, one for each lane."""
    shortest_reduced_row: int = 512
    """Shorter rows leave a team too little between edges, so they are reduced as columns..."""
    fewest_reduced_rows: int = 32
    """...if there are this many, to keep the partial results small beside the input."""
    row_blocks_per_sm: int = 16
    """Several waves even out the SMs, and leave the second pass eight loads for each thread."""
    column_blocks_per_sm: int = 4
    """One resident wave: every further block writes a partial result for each of its columns."""
    single_block_batches: int = 4
    """A slice this short is reduced by one block, which saves the second launch."""
