"""Tables in Markdown."""

from collections.abc import Iterable, Sequence
from typing import Any

from gpuquant.benchmark.report import Row, bandwidth, fastest_peer, like, share_of_copy, speedup


def markdown_line(cells: Iterable[Any]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def markdown(header: Sequence[str], lines: Iterable[Sequence[Any]]) -> str:
    return "\n".join(map(markdown_line, [header, ["---"] * len(header), *lines]))


def rows_table(rows: Sequence[Row], peer: str | None = None) -> str:
    """Beside a copy, and the named peer or else the fastest."""

    def line(row: Row) -> list[str]:
        rival = (peer if peer in row["peers"] else None) if peer else fastest_peer(row)
        theirs = (
            [f"{row['peers'][rival]['call']:,.0f}", f"{speedup(row, rival):.1f}x"] if rival else []
        )
        return [
            row["name"],
            f"{bandwidth(row):,.0f}",
            f"{share_of_copy(row):.0%}",
            f"{like(row, rival)['call']:,.0f}",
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
