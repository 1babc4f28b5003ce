"""python -m bench.publish: writes the figures in bench/results/ into the docs and the README.

It replaces what stands between <!-- begin NAME --> and <!-- end --> in those pages.
"""

import json
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bench import report
from bench.report import Row, markdown
from bench.workloads import parse_size

ROOT = Path(__file__).resolve().parents[1]
_SECTION = re.compile(r"(<!-- begin (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_NO_GPU_RUN = "Unmeasured: no GPU run is recorded."


def _load(name: str) -> dict[str, Any] | None:
    path = ROOT / "bench" / "results" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def _by_size(rows: Sequence[Row]) -> dict[str, list[Row]]:
    sizes = sorted({report.size_of(row) for row in rows}, key=parse_size)
    return {size: [row for row in rows if report.size_of(row) == size] for size in sizes}


def summary(rows: Sequence[Row]) -> str:
    """For each peer, the geometric mean of our speed over its own, and how often we lose."""
    groups = {**_by_size(rows), "all": list(rows)}

    def cell(group: list[Row], peer: str | None) -> str:
        met = [row for row in group if (peer in row["peers"] if peer else row["peers"])]
        behind = sum(report.speedup(row, peer) < 0.95 for row in met)
        return (
            f"{report.mean_speedup(met, peer):.1f}x ({behind} of {len(met)} behind)" if met else ""
        )

    peers = [*sorted({peer for row in rows for peer in row["peers"]}), None]
    lines = [
        [peer or "the fastest of them", *(cell(g, peer) for g in groups.values())] for peer in peers
    ]
    return markdown(["speed over", *groups], lines)


def _machine(run: dict[str, Any]) -> str:
    about = run["machine"]
    where = (
        about["backend"]["detail"]
        if about["card"]
        else f"{about['cpu']}, {about['threads']} threads"
    )
    versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    return f"{where}; {about['date']}; kernels `{about['kernel_hash']}`; {versions}."


def _large(rows: Sequence[Row]) -> list[Row]:
    return [row for row in [*_by_size(rows).values()][-1] if row["peers"]]


def _headline(run: dict[str, Any]) -> str:
    rows = run["rows"]
    shares = [report.share_of_copy(row) for row in _large(rows)]
    bandwidth = (
        f"At {report.size_of(_large(rows)[0])} elements the median workload runs at "
        f"{statistics.median(shares):.0%} of a copy's bandwidth, and "
        f"{sum(share >= 0.8 for share in shares)} of {len(shares)} reach 80%."
    )
    return f"{summary(rows)}\n\n{bandwidth}"


def _full(run: dict[str, Any]) -> str:
    tables = [
        f"### {size} elements\n\n{report.table(rows)}"
        for size, rows in _by_size(run["rows"]).items()
    ]
    failures = [f"Failed: {name}: {cause}" for name, cause in run["failures"].items()]
    return "\n\n".join([_machine(run), _headline(run), *failures, *tables])


def _columns(key: str, **columns: str) -> Callable[[dict[str, Any]], str]:
    def table(run: dict[str, Any]) -> str:
        lines = [
            ["" if row[field] is None else row[field] for field in columns] for row in run[key]
        ]
        return markdown(list(columns.values()), lines)

    return table


def _static(run: dict[str, Any]) -> str:
    def against(value: float, budget: float) -> str:
        return f"**{value}** / {budget}" if value > budget else f"{value} / {budget}"

    lines = [
        (
            row["name"],
            row["kernel"].partition("_")[0],
            against(row["instructions"], row["half_budget"]),
            against(row["conversions"], row["half_conversion_budget"]),
            row["registers"],
            row["local_bytes"],
            f"{row['load_bytes']}, {row['store_bytes'] or '-'}",
        )
        for row in run["rows"]
    ]
    header = (
        "workload",
        "traversal",
        "instructions",
        "conversions",
        "registers",
        "local bytes",
        "load, store bytes",
    )
    return f"{_machine(run)}\n\n{markdown(header, lines)}"


_SECTIONS: dict[str, tuple[str, Callable[[dict[str, Any]], str]]] = {
    "cpu headline": ("cpu", _headline),
    "cpu": ("cpu", _full),
    "cpu compile": ("cpu-compile", lambda run: report.table(run["rows"])),
    "gpu headline": ("gpu-bench", _headline),
    "gpu": ("gpu-bench", _full),
    "gpu compile": ("gpu-compile", _full),
    "startup": ("startup", _columns("rows", name="step", milliseconds="ms")),
    "host time": (
        "static",
        _columns("calls", name="call on 1K elements", launches="launches", microseconds="µs"),
    ),
    "machine code": ("static", _static),
    "calibration": (
        "calibration",
        _columns("rows", name="calibrator", mean_db="mean dB", worst_db="worst dB"),
    ),
    "exhaustive": (
        "exhaustive",
        _columns(
            "rows",
            type="type",
            mode="mode",
            round_mode="rounding",
            compared="inputs",
            mismatches="mismatches",
        ),
    ),
}


def pages() -> dict[Path, str]:
    """What each page should hold."""

    def fill(section: re.Match[str]) -> str:
        source, render = _SECTIONS[section[2]]
        run = _load(source)
        if run is None and not source.startswith("gpu"):
            raise FileNotFoundError(f"bench/results/{source}.json is missing")
        return f"{section[1]}{render(run) if run else _NO_GPU_RUN}\n{section[3]}"

    paths = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    return {path: _SECTION.sub(fill, path.read_text()) for path in paths}


def main() -> None:
    for path, text in pages().items():
        path.write_text(text)
    for name, picture in (("cpu", "cpu"), ("gpu-bench", "gpu")):
        if run := _load(name):
            title = _machine(run).partition(";")[0]
            report.plot(run["rows"], title, ROOT / "docs" / f"throughput-{picture}.png")


if __name__ == "__main__":
    main()
