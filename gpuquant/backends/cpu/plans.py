"""How the host cuts a tensor into tasks. Pure, and blind to the thread count, so sums repeat."""

import math
from dataclasses import dataclass

from gpuquant.backends.native import Variant, ceil_div
from gpuquant.scheme import Layout, Scheme

TASK_ELEMENTS = 1 << 17
"""About 20 microseconds of work: less does not repay handing it to another thread."""
_MOST_TASKS = 256
_STRIP = 2048
"""Columns::kChannels in kernels/cpu/sweep.cpp."""
_ROWS_PER_TABLE = 512
"""Building a column's scheme costs as much as converting some tens of its elements."""


@dataclass(frozen=True)
class Plan:
    variant: Variant
    box_size: Layout
    boxes: Layout
    scratch_bytes: int


def plan(scheme: Scheme, layout: Layout, traversal: str) -> Plan:
    outer, channels, inner = layout
    tasks = min(max(math.prod(layout) // TASK_ELEMENTS, 1), _MOST_TASKS)
    by_columns = channels > 1 and (inner == 1 or (0 < inner < 512 and outer >= 16))
    if by_columns:
        across = min(ceil_div(channels, _STRIP // inner), tasks)
        tables = max(outer // _ROWS_PER_TABLE, 2 // across, 1)
        cuts = (min(ceil_div(tasks, across), tables), across, 1)
    else:
        # Whole rows where there are enough, so that each task reads one stretch of memory.
        down = min(max(outer // 8, 1), tasks)
        across = min(ceil_div(tasks, down), channels)
        cuts = (down, across, ceil_div(tasks, down * across))

    rows, width, length = (max(ceil_div(n, cut), 1) for n, cut in zip(layout, cuts, strict=True))
    if cuts[2] > 1:
        length = ceil_div(length, 64) * 64  # No two tasks then write to one cache line.
    boxes = (
        max(ceil_div(outer, rows), 1),
        ceil_div(channels, width),
        max(ceil_div(inner, length), 1),
    )
    parts = boxes[0] * boxes[2]
    variant = Variant("cpu/sweep.cpp", traversal, scheme, ("Columns" if by_columns else "Rows",))
    scratch_bytes = parts * channels * scheme.tally_size if parts > 1 else 0
    return Plan(variant, (rows, width, length), boxes, scratch_bytes)
