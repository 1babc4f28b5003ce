"""Reads a benchmark's JSON: ratios, tables, a plot, and a comparison of two runs."""

import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bench.workloads import parse_size

Row = dict[str, Any]


def save(path: Path, content: dict[str, Any]) -> None:
    """One row to a line, and never half a file."""
    rows = ",\n".join(json.dumps(row) for row in content.get("rows", []))
    head = json.dumps({key: value for key, value in content.items() if key != "rows"}, indent=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    draft.write_text(f'{head[:-2]},\n "rows": [\n{rows}\n]}}\n')
    draft.replace(path)


def draft_of(path: Path) -> Path:
    """What a process leaves behind if it is killed while it saves."""
    return path.with_suffix(".draft")


def load(path: Path) -> dict[str, Any] | None:
    return json.loads(path.read_text()) if path.exists() else None


def own(row: Row, interface: str | None = None) -> dict[str, float]:
    return row["ours"][interface or next(iter(row["ours"]))]  # type: ignore[no-any-return]


def busy(times: dict[str, float]) -> float:
    """The time that bandwidth is measured by: the kernel's on a GPU, else the call's."""
    return times.get("kernel", times["call"])


def bandwidth(row: Row) -> float:
    return float(row["bytes"] / busy(own(row)) / 1e3)


def share_of_copy(row: Row) -> float:
    return busy(row["copy"]) / busy(own(row))


def fastest_peer(row: Row) -> str | None:
    return min(row["peers"], key=lambda name: row["peers"][name]["call"], default=None)


def speedup(row: Row, peer: str | None = None, interface: str | None = None) -> float:
    """In call time, over the named peer or else the fastest."""
    return float(row["peers"][peer or fastest_peer(row)]["call"] / own(row, interface)["call"])


def mean_speedup(rows: Iterable[Row], peer: str | None = None) -> float:
    return statistics.geometric_mean(speedup(row, peer) for row in rows)


def size_of(row: Row) -> str:
    return str(row["name"].rpartition("/")[2])


def markdown_line(cells: Iterable[Any]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def markdown(header: Sequence[str], lines: Iterable[Sequence[Any]]) -> str:
    return "\n".join(map(markdown_line, [header, ["---"] * len(header), *lines]))


def table_header(has_kernels: bool) -> list[str]:
    on_gpu = ("kernel µs", "host µs") if has_kernels else ()
    rest = ("on torch tensors", "GB/s", "of copy", "over the fastest peer")
    return ["workload", "call µs", *on_gpu, *rest]


def table_line(row: Row, has_kernels: bool) -> list[str]:
    times, peer = own(row), fastest_peer(row)
    on_gpu = [f"{times[key]:,.1f}" if key in times else "" for key in ("kernel", "host")]
    return [
        row["name"],
        f"{times['call']:,.1f} ±{times['call_spread']:.0%}",
        *(on_gpu if has_kernels else ()),
        f"{row['ours']['torch']['call']:,.1f}" if "torch" in row["ours"] else "",
        f"{bandwidth(row):,.1f}",
        f"{share_of_copy(row):.0%}",
        f"{speedup(row):.2f}x {peer}" if peer else "",
    ]


def table(rows: Sequence[Row]) -> str:
    has_kernels = any("kernel" in own(row) for row in rows)
    return markdown(table_header(has_kernels), (table_line(row, has_kernels) for row in rows))


def headline_table(rows: Sequence[Row]) -> str:
    """Beside a copy and torch.compile. Calls are on torch tensors, as that peer's are."""

    def line(row: Row) -> list[str]:
        interface = "torch" if "torch" in row["ours"] else None
        peer = row["peers"].get("torch.compile")
        return [
            row["name"],
            f"{bandwidth(row):,.0f}",
            f"{share_of_copy(row):.0%}",
            f"{own(row, interface)['call']:,.1f}",
            f"{peer['call']:,.1f}" if peer else "unmeasured",
            f"{speedup(row, 'torch.compile', interface):.2f}x" if peer else "",
        ]

    header = ("workload", "GB/s", "of copy", "call µs", "torch.compile µs", "speed over it")
    return markdown(header, map(line, rows))


def steps_table(rows: Sequence[Row]) -> str:
    """The steps of the GPU check, with every reason for which a test was skipped."""

    def line(row: Row) -> list[Any]:
        counts = ", ".join(f"{count} {name}" for name, count in row.get("counts", {}).items())
        reasons = "; ".join(f"{why} ({count})" for why, count in row.get("skipped", {}).items())
        return [row["name"], row["status"], row["seconds"], counts, reasons]

    return markdown(("step", "status", "seconds", "counts", "skipped because"), map(line, rows))


def regressions(old: Sequence[Row], new: Sequence[Row]) -> list[str]:
    """Times that grew by more than both runs' spreads together, and by 5% at least."""
    before, found = {row["name"]: row["ours"] for row in old}, []
    if not before.keys() & {row["name"] for row in new}:
        return ["the two runs have no workload in common"]
    for row in new:
        for interface, now in row["ours"].items():
            then = before.get(row["name"], {}).get(interface, {})
            for key in {"call", "kernel"} & then.keys() & now.keys():
                noise = max(then[f"{key}_spread"] + now[f"{key}_spread"], 0.05)
                if now[key] > then[key] * (1 + noise):
                    found.append(
                        f"{row['name']} on {interface}: {key} {then[key]} -> {now[key]} µs"
                    )
    return found


def plot(rows: Sequence[Row], title: str, path: Path) -> None:
    """Throughput against size, for each operation's first form."""
    from matplotlib.figure import Figure

    series: dict[str, list[Row]] = {}
    for row in rows:
        series.setdefault(row["name"].rpartition("/")[0], []).append(row)
    firsts: dict[str, str] = {}
    for name in series:
        if not name.startswith("command line"):  # It would set the scale for all the others.
            firsts.setdefault(name.partition("/")[0], name)
    names = list(firsts.values())
    columns = min(len(names), 6)
    figure = Figure(
        figsize=(2.3 * max(columns, 3), 2 * -(-len(names) // columns) + 1), layout="constrained"
    )
    panels = figure.subplots(
        -(-len(names) // columns), columns, sharex=True, sharey=True, squeeze=False
    ).ravel()
    for panel, name in zip(panels, names, strict=False):
        points = sorted(series[name], key=lambda row: parse_size(size_of(row)))
        sizes = [parse_size(size_of(row)) for row in points]
        for label, style, times in (
            ("gpuquant", "C0o-", [own(row) for row in points]),
            ("fastest peer", "C1s-", [row["peers"].get(fastest_peer(row)) for row in points]),
            ("copy", "k:", [row["copy"] for row in points]),
        ):
            rates = [
                t and row["bytes"] / t["call"] / 1e3 for row, t in zip(points, times, strict=True)
            ]
            panel.loglog(sizes, rates, style, label=label, markersize=3)
        panel.set_title(name.partition("/")[0], fontsize=9)
    for panel in panels[len(names) :]:
        panel.set_axis_off()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower right", ncols=3)
    figure.suptitle(title)
    figure.supxlabel("elements")
    figure.supylabel("GB/s")
    figure.savefig(path, dpi=70)
