"""Runs a list of measurements: prints and saves each as it comes, then compares and plots."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from gpuquant import machine
from gpuquant.benchmark import report
from gpuquant.benchmark.report import Row
from gpuquant.benchmark.timing import HostClock

_Job = TypeVar("_Job")


def matching(jobs: Mapping[str, _Job], patterns: Iterable[str]) -> dict[str, _Job]:
    """A pattern may leave out the end of a name, from any slash on."""
    chosen: set[str] = set()
    for pattern in patterns:
        names = [n for n in jobs if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}/*")]
        if not names:
            raise ValueError(
                f"no workload matches {pattern!r}; --list names those of this shape and type"
            )
        chosen.update(names)
    return {name: job for name, job in jobs.items() if name in chosen}


def run(
    jobs: Mapping[str, Callable[[], Row]],
    clock: HostClock,
    json: Path | None = None,
    plot: Path | None = None,
    compare: Path | None = None,
) -> tuple[list[Row], bool]:
    """The rows, and whether nothing failed or became slower."""
    old = report.rows_of(compare) if compare else None
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot is {plot}; expected a .png, .svg or .pdf file")
    if plot and not find_spec("matplotlib"):
        raise ImportError("--plot needs matplotlib; install gpuquant's plot extra")
    for path in filter(None, (json, plot)):
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a directory; expected the name of a file")
        path.parent.mkdir(parents=True, exist_ok=True)
    about = machine.describe(clock.on_gpu)
    where = machine.card_line(about["card"]) if clock.on_gpu else f"processor: {about['cpu']}"
    table = report.Table(max(map(len, jobs)), clock.on_gpu)
    print(where, table.header(), sep="\n")

    rows: list[Row] = []
    failures: dict[str, str] = {}
    for name, job in tqdm(jobs.items(), unit="workload", leave=False, disable=None):
        try:
            rows.append(job())
        except Exception as error:  # A wrong result is not timed, and stops no other workload.
            failures[name] = f"{type(error).__name__}: {error}"[:300]
            tqdm.write(f"FAILED {name}: {failures[name]}")
        else:
            tqdm.write(table.line(rows[-1]))
        if json:
            report.save(json, {"machine": about, "failures": failures, "rows": rows})
        clock.free_memory()

    if plot and rows:
        from gpuquant.benchmark.plot import plot_rows

        plot_rows(rows, where.partition(": ")[2], plot)
    slower = [] if old is None else report.regressions(old, rows)
    for line in slower:
        print(f"REGRESSION {line}")
    if old is not None and not slower:
        print(f"no regression against {compare}")
    return rows, not failures and not slower
