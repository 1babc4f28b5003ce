"""Chooses launches: which kernel, on how many blocks, with what fields. Pure functions.

Each module here serves the kernel file of the same name.
"""

from gpuquant.backends.cuda.launches.bands import for_bands
from gpuquant.backends.cuda.launches.blocks import for_runs, for_tiles
from gpuquant.backends.cuda.launches.histogram import for_histogram
from gpuquant.backends.cuda.launches.image import for_images
from gpuquant.backends.cuda.launches.kernel import Launches, Request
from gpuquant.backends.cuda.launches.many import for_pieces
from gpuquant.backends.cuda.launches.map import for_map, for_pitched
from gpuquant.backends.cuda.launches.reduce import for_reduction
from gpuquant.backends.cuda.launches.resize import for_pictures
from gpuquant.core.geometry import (
    Blocks,
    Geometry,
    Histogram,
    Images,
    Pictures,
    Pieces,
    Pitched,
    Tiles,
)

__all__ = ["Launches", "Request", "choose_launches"]


def choose_launches(request: Request, geometry: Geometry) -> Launches:
    match geometry:
        case Pitched():
            return for_pitched(request, geometry)
        case Blocks():
            return (for_runs if geometry.inner == 1 else for_bands)(request, geometry)
        case Tiles():
            return for_tiles(request, geometry)
        case Histogram():
            return for_histogram(request, geometry)
        case Images():
            return for_images(request, geometry)
        case Pieces():
            return for_pieces(request, geometry)
        case Pictures():
            return for_pictures(request, geometry)
        case _:
            return (for_reduction if request.scheme.accumulator_bytes else for_map)(
                request, geometry
            )
