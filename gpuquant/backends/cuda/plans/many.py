"""Plans kernels/cuda/many.cu."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuquant.backends.cuda.plans.kernel import Launch, Request, Tile
from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.scheme import Scheme


@dataclass(frozen=True)
class ManyPlan:
    launches: tuple[Launch, Launch, Launch]
    table: NDArray[np.int64]
    """Every Piece, and then the index of each tensor's first."""
    first_pieces_offset: int
    scratch_bytes: int


def plan_many(
    reduce: Scheme, convert: Scheme, tensors: NDArray[np.int64], tuning: Tuning
) -> ManyPlan:
    """`tensors` has one Piece for each."""
    misalignment = int(np.bitwise_or.reduce(tensors[:, 0])) & 15
    converting = Request(convert, misalignment, 0, 1, tuning)
    reducing, tile = replace(converting, scheme=reduce), converting.tile()

    # An empty tensor gets a piece too, which reports its range.
    counts = np.maximum(-(-tensors[:, 2] // tile.elements), 1)
    first_pieces = np.concatenate([[0], counts.cumsum()])
    pieces = tensors.repeat(counts, axis=0)
    starts = (np.arange(len(pieces)) - first_pieces[:-1].repeat(counts)) * tile.elements
    pieces[:, 0] += starts * convert.input.itemsize
    pieces[:, 1] += starts
    pieces[:, 2] = np.minimum(pieces[:, 2] - starts, tile.elements)

    launches = (
        reducing.launch("many/ReduceMany", replace(tile, streaming=False), len(pieces), ()),
        reducing.launch("many/FinishMany", Tile(tile.threads), len(tensors), ()),
        converting.launch("many/MapMany", tile, len(pieces), ()),
    )
    table = np.concatenate([pieces.ravel(), first_pieces])
    return ManyPlan(launches, table, pieces.nbytes, len(pieces) * reduce.tally_size)
