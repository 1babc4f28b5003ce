"""Tables in Markdown."""

from collections.abc import Iterable, Sequence
from typing import Any

from gpuquant.benchmark.report import Row, fastest_peer, like, speedup


def markdown_line(cells: Iterable[Any]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def share_of_copy(row: Row, peer: str | None) -> float:
    """By whole calls, on that peer's kind of array."""
    return float(row["copy"]["call"] / like(row, peer)["call"])


def markdown(header: Sequence[str], lines: Iterable[Sequence[Any]]) -> str:
    return "\n".join(map(markdown_line, [header, ["---"] * len(header), *lines]))


def rows_table(rows: Sequence[Row], peer: str | None = None) -> str:
    """Whole calls, beside a copy, and the named peer or else the fastest."""

    def line(row: Row) -> list[str]:
        rival = (peer if peer in row["peers"] else None) if peer else fastest_peer(row)
        microseconds = like(row, rival)["call"]
        theirs = (
            [f"{row['peers'][rival]['call']:,.0f}", f"{speedup(row, rival):.1f}x"] if rival else []
        )
        return [
            row["name"],
            f"{row['bytes'] / microseconds / 1e3:,.0f}",
            f"{share_of_copy(row, rival):.0%}",
            f"{microseconds:,.0f}",
            *[rival or ""] * (peer is None),
            *(theirs or ["unmeasured", ""]),
        ]

    rivals = [f"{peer} µs"] if peer else ["fastest peer", "its µs"]
    return markdown(
        ("workload", "GB/s", "of copy", "µs", *rivals, "speed over it"), map(line, rows)
    )


def steps_table(rows: Sequence[Row]) -> str:
    """The steps of the GPU check, with every reason for which a test was skipped."""

    def line(row: Row) -> list[Any]:
        counts = ", ".join(f"{count} {name}" for name, count in row.get("counts", {}).items())
        reasons = "; ".join(f"{why} ({count})" for why, count in row.get("skipped", {}).items())
        return [row["name"], row["status"], row["seconds"], counts, reasons]

    return markdown(("step", "status", "seconds", "counts", "skipped because"), map(line, rows))
