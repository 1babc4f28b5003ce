"""How the host cuts a call into tasks.

The cuts do not depend on the number of threads, so float sums do not either.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpuquant.backends.protocol import Task
from gpuquant.backends.source import Variant, arrangement_of, colours_of, sampler_of, spell, spelled
from gpuquant.backends.views import SpacedRows, Transposed, sharing_of
from gpuquant.core.dtypes import quint8
from gpuquant.core.geometry import (
    Blocks,
    Blocks2D,
    DensePixels,
    Geometry,
    Histogram,
    Layout,
    Pieces,
    Pitched,
    ceil_div,
)
from gpuquant.core.pictures import ResizeBatch
from gpuquant.core.scheme import Scheme

_TASK_ELEMENTS = 1 << 17
"""About 20 microseconds of work: less does not repay handing it to another thread."""
_MOST_TASKS = 256
_STREAMED_BYTES = 48 << 20
"""A call that reads and writes this much bypasses the caches, which could not keep its output."""
_COLUMNS = 4096
"""Columns::kChannels in kernels/cpu/sweep.cpp."""
_BAND_COLUMNS = 1024
"""MapBlocks::kStrip in kernels/cpu/blocks.cpp."""
_LONGEST_SHORT_RUN = 31
"""A longer run is worth a chunk of its own in kernels/cpu/runs.h."""
_EVEN_RUNS = (8, 16, 32, 64, 128, 256)
_ROWS_PER_TABLE = 512
"""Building a column's scheme costs as much as converting some tens of its elements."""


class Work(NamedTuple):
    variant: Variant
    tasks: int
    fields: tuple[int, ...]
    """The traversal's fields after its job, its scratch pointer and its workers."""
    scratch_bytes: int = 0
    job_extension: tuple[int, ...] = ()
    allocates: bool = False
    """Whether the traversal calls malloc. Its scratch is then a flag that it sets if that fails."""


def can_read(task: Task) -> bool:
    """Whether the loops can read the task's view where it lies."""
    if isinstance(task.view, Transposed):
        sharing = sharing_of(task.scheme, task.geometry, task.view)
        if sharing and sharing.kind == "Run":
            return sharing.slice_size // math.prod(task.scheme.input.shape) in _EVEN_RUNS
        # A row of a panel must lie within one slice.
        return bool(
            sharing and (sharing.kind == "Tile" or sharing.slice_size % task.view.columns == 0)
        )
    if isinstance(task.geometry, Blocks):
        return _cut(task.scheme, task.geometry) != "kShortRuns"
    return isinstance(task.geometry, Layout | Blocks2D) and not _maps_bytes(task.scheme)


def divide_work(task: Task) -> Work:
    scheme, geometry, view = task[:3]
    if isinstance(view, Transposed):
        return _in_panels(scheme, geometry, view)
    work = _divide(scheme, geometry)
    wrappers, extension = work.variant.job_wrappers, work.job_extension
    written = 0 if scheme.output is None else scheme.output.itemsize
    if isinstance(view, SpacedRows):
        wrappers, extension = ("SpacedInputs<{}>", *wrappers), (view.length, *view.gaps, *extension)
    if _elements(geometry) * (scheme.inputs * scheme.input.itemsize + written) >= _STREAMED_BYTES:
        wrappers = ("Streaming<{}>", *wrappers)
    variant = work.variant._replace(job_wrappers=wrappers)
    return work._replace(variant=variant, job_extension=extension)


def _in_panels(scheme: Scheme, geometry: Geometry, view: Transposed) -> Work:
    sharing = sharing_of(scheme, geometry, view)
    assert sharing is not None
    # A panel has two cache lines of each column, and as many columns as fit the L2 cache.
    rows, columns = (
        (128, 128) if sharing.kind == "Tile" else (128 // scheme.input.base.itemsize, 1024)
    )
    panels = view.matrices * ceil_div(view.rows, rows) * ceil_div(view.columns, columns)
    tasks, share = _share(panels, view.matrices * view.rows * view.columns)
    run = sharing.slice_size // math.prod(scheme.input.shape) if sharing.kind == "Run" else 1
    arguments = rows, columns, f"Sharing::k{sharing.kind}", run, spelled(sharing.order)
    variant = _variant("cpu/panels.cpp", "MapPanels", scheme, arguments)
    return Work(variant, tasks, (*view, *sharing[1:4], share, *sharing.order.strides))


def _elements(geometry: Geometry) -> int:
    match geometry:
        case Layout() | Blocks() | Blocks2D() | DensePixels():
            return math.prod(geometry[:3])
        case Pitched(rows, length, _, _):
            return rows * length
        case Pieces() | Histogram():
            return geometry.size
        case _:  # A resize is bound by its arithmetic.
            return 0


def _divide(scheme: Scheme, geometry: Geometry) -> Work:
    match geometry:
        case Pitched(rows, length, pitch, start):
            sweep = _sweep(scheme, Layout(rows, 1, length), "SweepPitched")
            return sweep._replace(job_extension=(max(length, 1), pitch - length, start))
        case Blocks(outer, length, inner, _, order):
            units = outer * geometry.count_along * ceil_div(inner, _BAND_COLUMNS)
            cut = _cut(scheme, geometry)
            arguments = (
                f"Cut::{cut}",
                geometry.block_size if cut == "kEvenRuns" else 0,
                spelled(order),
            )
            variant = _variant("cpu/blocks.cpp", "MapBlocks", scheme, arguments)
            tasks, share = _share(units, outer * length * inner)
            return Work(variant, tasks, (*geometry[:4], units, share, *order.strides))
        case Blocks2D(outer, rows, columns, _, _, spare_scales):
            tasks, share = _share(outer * math.prod(geometry.counts), outer * rows * columns)
            variant = _variant("cpu/blocks.cpp", "MapBlocks2D", scheme, ())
            return Work(
                variant,
                tasks,
                (*geometry[:5], *geometry.counts, geometry.counts[1] + spare_scales, share),
            )
        case Histogram(size):
            # These tasks are larger than usual, since each has its own counters to clear and add
            # up.
            tasks, share = _share(size, min(size // 4, max(size // 32, 2 * _TASK_ELEMENTS)))
            return Work(
                _variant("cpu/histogram.cpp", "Histogram", scheme, ()), tasks, (size, share)
            )
        case DensePixels(images, plane, channels, planar):
            variant = _variant("cpu/image.cpp", "Image", scheme, (channels, planar))
            tasks, share = _share(images * plane, images * plane * channels)
            return Work(variant, tasks, (images * plane, share, plane))
        case Pieces(tensors, pieces, size, _):
            variant = _variant("cpu/many.cpp", "Many", scheme, ())
            return Work(variant, min(_tasks_for(size), tensors), (tensors, pieces))
        case ResizeBatch():
            return _resize(scheme, geometry)
        case _:
            return _sweep(scheme, geometry, "Sweep")


def _variant(file: str, traversal: str, scheme: Scheme, arguments: Sequence[str | int]) -> Variant:
    return Variant(file, traversal, scheme, tuple(map(spell, arguments)))


def _maps_bytes(scheme: Scheme) -> bool:
    return scheme.input is quint8 is scheme.output


def _cut(scheme: Scheme, blocks: Blocks) -> str:
    if blocks.inner > 1:
        return "kBands"
    if blocks.length % blocks.block_size:
        return "kRuns"
    # Runs of 8 leave half of each vector idle, and a search repays the copies that fill it.
    if blocks.block_size in _EVEN_RUNS and not (scheme.searches and blocks.block_size == 8):
        return "kEvenRuns"
    return (
        "kShortRuns" if blocks.block_size <= _LONGEST_SHORT_RUN and scheme.inputs == 1 else "kRuns"
    )


def _resize(scheme: Scheme, batch: ResizeBatch) -> Work:
    forms = batch.channels, colours_of(batch), arrangement_of(batch)
    variant = _variant("cpu/resize.cpp", "Resize", scheme, (sampler_of(batch), *forms))
    side = batch.lengths // (2 if batch.stacked else 2 * batch.images)
    elements = batch.images * batch.channels * (side * side + batch.height * batch.width)
    return Work(variant, _tasks_for(elements), batch.words, 1, allocates=True)


def _tasks_for(elements: int) -> int:
    return min(max(elements // _TASK_ELEMENTS, 1), _MOST_TASKS)


def _share(units: int, elements: int) -> tuple[int, int]:
    """How many tasks, and how many units for each."""
    share = max(ceil_div(units, _tasks_for(elements)), 1)
    if share > 512:
        share = ceil_div(share, 64) * 64  # Each task's output then starts a cache line.
    return ceil_div(units, share), share


def _sweep(scheme: Scheme, layout: Layout, traversal: str) -> Work:
    outer, channels, inner = layout
    tasks = _tasks_for(outer * channels * inner)
    by_columns = channels > 1 and (inner == 1 or (0 < inner < 512 and outer >= 16))
    if by_columns:
        across = min(ceil_div(channels, _COLUMNS // inner), tasks)
        tables = max(outer // _ROWS_PER_TABLE, 2 // across, 1)
        cuts = (min(ceil_div(tasks, across), tables), across, 1)
    else:
        # Tasks take whole rows if there are enough, so that each reads one stretch of memory.
        down = min(max(outer // 8, 1), tasks)
        across = min(ceil_div(tasks, down), channels)
        cuts = (down, across, ceil_div(tasks, down * across))

    rows, width, length = (max(ceil_div(n, cut), 1) for n, cut in zip(layout, cuts, strict=True))
    if cuts[2] > 1:
        length = ceil_div(length, 64) * 64  # No two tasks then write to one cache line.
    if width > 512:
        width = ceil_div(width, 64) * 64
    boxes = [
        max(ceil_div(n, size), 1) for n, size in zip(layout, (rows, width, length), strict=True)
    ]
    parts = boxes[0] * boxes[2]
    is_bytes = channels == 1 and _maps_bytes(scheme)
    even_run = inner if channels > 1 and inner in _EVEN_RUNS and boxes[2] == 1 else 0
    walk = "Bytes" if is_bytes else "Columns" if by_columns else f"Rows<{even_run}>"
    variant = _variant("cpu/sweep.cpp", traversal, scheme, (walk,))
    scratch_bytes = parts * channels * scheme.accumulator_bytes if parts > 1 else 0
    return Work(variant, math.prod(boxes), (*layout, rows, width, length, *boxes), scratch_bytes)
