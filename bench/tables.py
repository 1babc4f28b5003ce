"""The command line of a benchmark that makes one table on the host."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from bench.markdown import markdown
from gpuquant import machine
from gpuquant.benchmark import report


def record(
    name: str, description: str | None, measure: Callable[[], Iterable[dict[str, Any]]]
) -> None:
    """Prints the rows, and saves them, by default in bench/results/NAME.json."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--json", type=Path, default=Path(__file__).parent / "results" / f"{name}.json"
    )
    path, rows = parser.parse_args().json, list(measure())
    print(markdown([*rows[0]], ([*row.values()] for row in rows)))
    report.save(path, {"machine": machine.describe(False), "rows": rows})
