"""A run's rows, boiled down so that no operation and no weak peer can sway the result."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean

from gpuquant.benchmark.report import Row, speedup
from gpuquant.benchmark.shapes import IMAGE_FORMS, axis_of, elements, parse_size

BEHIND = 0.95


def size_of(row: Row) -> str:
    return str(row["name"].rpartition("/")[2])


def by_size(rows: Sequence[Row]) -> dict[str, list[Row]]:
    sizes = sorted({*map(size_of, rows)}, key=lambda name: elements(parse_size(name)))
    return {size: [row for row in rows if size_of(row) == size] for size in sizes}


def is_per_tensor(row: Row) -> bool:
    form = row["name"].split("/")[1].partition(",")[0]
    return form not in IMAGE_FORMS and axis_of(form, 3) is None


def operation_of(row: Row) -> str:
    """The public function. Its modes, types and forms are one operation."""
    words = str(row["name"]).partition("/")[0].split()
    name = " ".join(words[: 2 if words[0] == "affine" else 1])
    return name + " gradient" * ("gradient" in row["name"])


def contested(rows: Iterable[Row], peer: str | None = None) -> list[Row]:
    """Those with a peer that does the work in a kernel of its own, or that has been compiled."""
    return [
        row
        for row in rows
        if any(times["fused"] and peer in (None, name) for name, times in row["peers"].items())
    ]


def mean_over_operations(rows: Iterable[Row], value: Callable[[Row], float]) -> float:
    """The geometric mean of each operation's geometric mean."""
    values = defaultdict(list)
    for row in rows:
        values[operation_of(row)].append(value(row))
    return geometric_mean(map(geometric_mean, values.values()))


def mean_speedup(rows: Iterable[Row], peer: str | None = None) -> float | None:
    counted = contested(rows, peer)
    return mean_over_operations(counted, lambda row: speedup(row, peer)) if counted else None


def losses(rows: Iterable[Row]) -> list[tuple[Row, str]]:
    """Every row and peer, fused or not, against which gpuquant is more than 5% slower."""
    return [(row, peer) for row in rows for peer in row["peers"] if speedup(row, peer) < BEHIND]
