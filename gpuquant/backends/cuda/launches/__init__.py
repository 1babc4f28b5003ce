"""Chooses launches: which kernel, on how many blocks, with what fields. Pure functions.

Each module here serves the kernel files that its docstring names, and kernel.py serves them all.
"""

import math

from gpuquant.arrays.devices import Gpu
from gpuquant.backends.cuda.launches.bands import for_bands
from gpuquant.backends.cuda.launches.blocks import for_blocks_2d, for_runs
from gpuquant.backends.cuda.launches.found_range import for_found_range
from gpuquant.backends.cuda.launches.histogram import for_histogram
from gpuquant.backends.cuda.launches.image import for_dense_pixels
from gpuquant.backends.cuda.launches.kernel import Launches, Request, divisor
from gpuquant.backends.cuda.launches.many import for_pieces
from gpuquant.backends.cuda.launches.map import for_map, for_pitched
from gpuquant.backends.cuda.launches.pictures import for_resize_batch
from gpuquant.backends.cuda.launches.reduce import for_reduction
from gpuquant.backends.cuda.launches.transposed import for_transposed
from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.backends.protocol import Task
from gpuquant.backends.source import instance
from gpuquant.backends.views import Transposed
from gpuquant.core.geometry import (
    Blocks,
    Blocks2D,
    DensePixels,
    Geometry,
    Histogram,
    Pieces,
    Pitched,
)
from gpuquant.core.pictures import ResizeBatch

__all__ = ["Launches", "choose_launches"]


def choose_launches(task: Task, gpu: Gpu, tuning: Tuning) -> Launches | None:
    """The task's launches, or None if no kernel supports its view or its finder."""
    scheme, geometry, view, input_offset, output_offset, finder = task
    request = Request(scheme, input_offset, output_offset, gpu, tuning, finder)
    if view is None:
        return _for_geometry(request, geometry)
    if isinstance(view, Transposed):
        return None if finder else for_transposed(request, geometry, view)
    if isinstance(geometry, DensePixels):
        return None
    size = math.prod(geometry[: 2 if isinstance(geometry, Pitched) else 3])  # type: ignore[arg-type]
    is_small = size < 2**31 and all(-(2**31) < gap < 2**31 for gap in view.gaps)
    wrapper = instance("SpacedInputs", "{}", is_small)
    chosen = _for_geometry(request._replace(rows=view, job_wrappers=(wrapper,)), geometry)
    return chosen and chosen._replace(job_extension=(*divisor(view.length), *view.gaps, 0))


def _for_geometry(request: Request, geometry: Geometry) -> Launches | None:
    if request.finder and not isinstance(geometry, Histogram):
        return for_found_range(request, geometry)
    match geometry:
        case Pitched():
            return for_pitched(request, geometry)
        case Blocks():
            return (for_runs if geometry.inner == 1 else for_bands)(request, geometry)
        case Blocks2D():
            return for_blocks_2d(request, geometry)
        case Histogram():
            return for_histogram(request, geometry)
        case DensePixels():
            return for_dense_pixels(request, geometry)
        case Pieces():
            return for_pieces(request, geometry)
        case ResizeBatch():
            return for_resize_batch(request, geometry)
        case _:
            return (for_reduction if request.scheme.accumulator_bytes else for_map)(
                request, geometry
            )
