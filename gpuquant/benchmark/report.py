"""A benchmark's rows: their file, their ratios, their table, and a comparison of two runs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]
Times = dict[str, Any]


def save(path: Path, content: dict[str, Any]) -> None:
    """Writes JSON with one row to a line. It goes through a draft, so it is never half written."""
    rows = ",\n".join(json.dumps(row) for row in content.get("rows", []))
    head = json.dumps({key: value for key, value in content.items() if key != "rows"}, indent=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    draft.write_text(f'{head[:-2]},\n "rows": [\n{rows}\n]}}\n')
    draft.replace(path)


def draft_of(path: Path) -> Path:
    """The file that `save` writes first, which a killed process may leave behind."""
    return path.with_suffix(".draft")


def load(path: Path) -> dict[str, Any] | None:
    return json.loads(path.read_text()) if path.exists() else None


def rows_of(path: Path) -> list[Row]:
    """The times to compare with, from an earlier run. Raises ValueError if the file has none."""
    try:
        rows = json.loads(path.read_bytes())["rows"]
        return [{"name": row["name"], "ours": _watched(row)} for row in rows]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{path} is no result of a benchmark; expected one from --json") from None


def _watched(row: Row) -> dict[str, Times]:
    users = {name: times for name, times in row.get("peers", {}).items() if "users" in times}
    return {**row["ours"], **users}


def like(row: Row, peer: str | None = None) -> Times:
    """Our times on the peer's kind of array, or with no peer, on NumPy's or CuPy's."""
    return row["ours"][row["peers"][peer]["on"] if peer else next(iter(row["ours"]))]  # type: ignore[no-any-return]


def bandwidth(row: Row, times: Times | None = None) -> float:
    """In GB/s, by the kernel's time on a GPU, and else by the call's."""
    times = times or like(row)
    return float(row["bytes"] / times.get("kernel", times["call"]) / 1e3)


def fastest_peer(row: Row) -> str | None:
    return min(row["peers"], key=lambda name: row["peers"][name]["call"], default=None)


def speedup(row: Row, peer: str | None = None, time: str = "call") -> float:
    """Our speedup over the named peer, or else the fastest, on the peer's kind of array."""
    peer = peer or fastest_peer(row)
    return float(row["peers"][peer][time] / like(row, peer)[time])


class Table(NamedTuple):
    """Formats rows for a terminal, a line at a time."""

    name_width: int
    has_kernels: bool

    def header(self) -> str:
        on_gpu = ["kernel µs", "host µs"] * self.has_kernels
        return self._join("workload", ["call µs", "±", *on_gpu, "GB/s", "of copy"])

    def line(self, row: Row) -> str:
        peer = fastest_peer(row)
        lines = [self._join(row["name"], self._cells(row, like(row, peer)))]
        if peer:
            ratio = f"gpuquant is {speedup(row):.2f}x as fast"
            if "kernel" in row["peers"][peer]:
                ratio += f", and its kernels {speedup(row, peer, 'kernel'):.2f}x"
            lines.append(self._join(f"  {peer}", self._cells(row, row["peers"][peer]), ratio))
        for name, cause in row.get("failed_peers", {}).items():
            lines.append(f"  {name} FAILED: {' '.join(cause.split())!a}")
        return "\n".join(lines)

    def _cells(self, row: Row, times: Times) -> list[str]:
        on_gpu = [f"{times[key]:,.1f}" if key in times else "" for key in ("kernel", "host")]
        rate = bandwidth(row, times)
        return [
            f"{times['call']:,.1f}",
            f"{times['call_spread']:.0%}",
            *on_gpu * self.has_kernels,
            f"{rate:,.1f}",
            f"{rate / bandwidth(row, row['copy']):.0%}",
        ]

    def _join(self, name: str, cells: Sequence[str], remark: str = "") -> str:
        columns = "".join(f"{cell:>{5 if n == 1 else 11}}" for n, cell in enumerate(cells))
        return f"{name:<{self.name_width}}{columns}  {remark}".rstrip()


def regressions(old: Sequence[Row], new: Sequence[Row]) -> list[str]:
    """Times that grew by more than both runs' spreads together, and by 5% at least."""
    before, found = {row["name"]: row["ours"] for row in old}, []
    if not before.keys() & {row["name"] for row in new}:
        return ["the two runs have no workload in common"]
    for row in new:
        for interface, now in _watched(row).items():
            then = before.get(row["name"], {}).get(interface, {})
            for key in {"call", "kernel"} & then.keys() & now.keys():
                noise = max(then[f"{key}_spread"] + now[f"{key}_spread"], 0.05)
                if now[key] > then[key] * (1 + noise):
                    found.append(f"{row['name']}, {interface}: {key} {then[key]} -> {now[key]} µs")
    return found
