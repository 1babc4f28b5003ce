"""The launches of kernels/cuda/many.cu."""

from gpuquant.backends.cuda.launches.kernel import Launches, Request, Tile
from gpuquant.core.geometry import Pieces


def for_pieces(request: Request, geometry: Pieces) -> Launches:
    tensors, pieces, _, is_aligned = geometry
    tile = request._replace(input_offset=not is_aligned).tile()
    if request.scheme.output is not None:
        return Launches((request.launch("many/MapMany", tile, pieces, ()),))
    passes = (
        request.launch("many/ReduceMany", tile, pieces, ()),
        request.launch("many/FinishMany", Tile(tile.threads), tensors, (pieces,)),
    )
    return Launches(passes, pieces * request.scheme.accumulator_bytes)
