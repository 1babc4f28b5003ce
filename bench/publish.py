"""python -m bench.publish: writes the figures in bench/results/ into the docs and the README.

It replaces what stands between <!-- begin NAME --> and <!-- end --> in those pages.
"""

import argparse
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

from bench import summary
from bench.markdown import markdown, rows_table, share_of_copy, steps_table
from gpuquant import machine
from gpuquant.benchmark import report
from gpuquant.benchmark.report import Row, speedup
from gpuquant.images.processors import PROCESSORS

ROOT = Path(__file__).resolve().parents[1]
_SECTION = re.compile(r"(<!-- begin (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_BUSY_AIM = 0.6
_NO_GPU_RUN = "Unmeasured: no GPU run is recorded."


def _load(name: str) -> dict[str, Any] | None:
    return report.load(ROOT / "bench" / "results" / f"{name}.json")


def _machine(run: dict[str, Any]) -> str:
    about = run["machine"]
    where = (
        about["backend"]["detail"]
        if about["card"]
        else f"{about['cpu']}, {about['threads']} threads"
    )
    versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    if "commit" not in about:
        return f"{where}; {about['date']}; kernels `{about['kernel_hash']}`; {versions}."
    return f"{where}; {about['date']}; commit {about['commit']}; {versions}.{_warning(about)}"


def _changed_since(about: dict[str, Any]) -> list[str]:
    names = {"kernel_hash": "the kernels", "launch_hash": "the launch path"}
    return [names[key] for key, now in machine.source_hashes().items() if about.get(key) != now]


def _warning(about: dict[str, Any]) -> str:
    changed = " and ".join(_changed_since(about))
    return changed and f" **Since that commit, {changed} changed, and today's code is unmeasured.**"


def _gpu_status(run: dict[str, Any]) -> str:
    about, steps = run["machine"], run["rows"]
    failed = [step["name"] for step in steps if step["status"] not in ("passed", "cut short")]
    outcome = f"These steps failed: {', '.join(failed)}." if failed else "Every step passed."
    return (
        f"The GPU check last ran on commit {about['commit']}, on one "
        f"{about['card'].get('name', 'GPU')}. {outcome}{_warning(about)}"
    )


def _large(rows: Sequence[Row]) -> list[Row]:
    return [*summary.by_size([row for row in rows if row["peers"]]).values()][-1]


def _usual(rows: Sequence[Row]) -> list[Row]:
    """The first form of each workload, at the largest size."""
    firsts: dict[str, Row] = {}
    for row in _large(rows):
        firsts.setdefault(row["name"].partition("/")[0], row)
    return [*firsts.values()]


def _headline(run: dict[str, Any]) -> str:
    rows = run["rows"]
    if not summary.contested(rows):
        return "No workload was measured beside a peer."
    sizes = summary.by_size(rows)

    def line(name: str, chosen: Callable[[Row], bool], peer: str | None = None) -> list[str]:
        means = (summary.mean_speedup(filter(chosen, group), peer) for group in sizes.values())
        return [name, *(f"{mean:.1f}x" if mean else "" for mean in means)]

    peers = sorted({peer for row in rows for peer in row["peers"]}, key=str.lower)
    lines = [
        line("**the fastest peer**", bool),
        line("... per tensor", summary.is_per_tensor),
        line("... per axis, block or channel", lambda row: not summary.is_per_tensor(row)),
        *(line(peer, bool, peer) for peer in peers if summary.contested(rows, peer)),
    ]
    shares = [share_of_copy(row, report.fastest_peer(row)) for row in _large(rows)]
    behind = {row["name"] for row, _ in summary.losses(rows)}
    return (
        f"{markdown(['speed over', *sizes], lines)}\n\n"
        f"At {summary.size_of(_large(rows)[0])} elements the median workload runs at "
        f"{median(shares):.0%} of the speed of a copy, and "
        f"{sum(share >= 0.8 for share in shares)} of {len(shares)} reach 80%. "
        f"Some peer is ahead in {len(behind)} of all {len(rows)} workloads."
    )


def _with_failures(table: str, run: dict[str, Any]) -> str:
    failures = [f"Failed: {name}: {cause}" for name, cause in run["failures"].items()]
    return "\n\n".join([table, *failures, _machine(run)])


def _rows(run: dict[str, Any]) -> str:
    has_peers = any(row["peers"] for row in run["rows"])
    return _with_failures(rows_table(_usual(run["rows"]) if has_peers else run["rows"]), run)


def _losses(run: dict[str, Any]) -> str:
    lines = []
    for size, rows in summary.by_size(run["rows"]).items():
        by_peer = defaultdict(list)
        for row, peer in sorted(summary.losses(rows), key=lambda loss: speedup(*loss)):
            name = row["name"].rpartition("/")[0].removesuffix("/float32").removesuffix("/tensor")
            by_peer[peer].append(f"{name} {speedup(row, peer):.2f}x")
        lines += [(size, peer, "; ".join(names)) for peer, names in sorted(by_peer.items())]
    return markdown(("size", "behind", "in"), lines) if lines else "There is none."


def _gpu_headline(run: dict[str, Any]) -> str:
    return _with_failures(rows_table(run["rows"], "torch.compile"), run)


def _gpu_check(run: dict[str, Any]) -> str:
    return steps_table(run["rows"])


def _columns(key: str, **columns: str) -> Callable[[dict[str, Any]], str]:
    def table(run: dict[str, Any]) -> str:
        lines = [
            ["" if row[field] is None else row[field] for field in columns] for row in run[key]
        ]
        return markdown(list(columns.values()), lines)

    return table


def _kernel_counts(run: dict[str, Any]) -> str:
    """Only the workloads that miss the aim."""
    misses = [row for row in run["rows"] if max(row["busy"].values()) > _BUSY_AIM]
    lines = [
        (
            row["name"],
            row["instructions"],
            *(f"**{n:.0%}**" if n > _BUSY_AIM else f"{n:.0%}" for n in row["busy"].values()),
            f"{row['load_sectors']}, {row['store_sectors']}",
            row["kb_in_flight"],
            row["registers"],
        )
        for row in misses
    ]
    units = run["rows"][0]["busy"]
    header = ("workload", "instructions", *units, "sectors", "KB in flight", "registers")
    return (
        f"{markdown(header, lines)}\n\nThe other {len(run['rows']) - len(misses)} workloads meet "
        f"the aim. Kernels `{run['machine']['kernel_hash']}`."
    )


def _kernels(run: dict[str, Any]) -> str:
    def line(row: Row) -> list[str]:
        ours, peer = row["ours"]["CuPy"]["kernel"], report.fastest_peer(row)
        theirs = [peer, row["peers"][peer]["kernel"]] if peer else ["", ""]
        return [row["name"], ours, f"{row['copy']['kernel'] / ours:.0%}", *theirs]

    table = markdown(("workload", "µs", "of copy", "peer", "its µs"), map(line, run["rows"]))
    return _with_failures(table, run)


def _calls(run: dict[str, Any]) -> str:
    table = _columns(
        "rows",
        name="work",
        ours="µs",
        yardstick="yardstick",
        theirs="its µs",
        ratio="our time over it",
        target="aim",
    )
    return _with_failures(table(run), run)


_SECTIONS: dict[str, dict[str, Callable[[dict[str, Any]], str]]] = {
    "cpu headline": {"cpu": _headline},
    "cpu rows": {"cpu": _rows},
    "cpu losses": {"cpu": _losses},
    "gpu status": {"gpu-check": _gpu_status},
    "gpu headline": {"gpu-headline": _gpu_headline},
    "gpu": {"gpu-check": _gpu_check, "gpu-bench": _rows},
    "gpu kernels": {"gpu-kernels": _kernels},
    "gpu calls": {"gpu-calls": _calls},
    "small calls": {
        "small-calls": _columns("rows", name="call", NumPy="NumPy, µs", torch="torch, µs")
    },
    "training": {
        "training": _columns(
            "rows",
            name="step",
            size="elements",
            ours="gpuquant, µs",
            theirs="its own, µs",
            speed="speed",
        )
    },
    "processors": {
        "processors": _columns(
            "rows", name="like, from", ours="gpuquant", library="the library", ratio="speed over it"
        )
    },
    "checkpoint error": {
        "checkpoint-error": _columns(
            "rows",
            name="format, block",
            megabytes="MB",
            ours="KL",
            theirs="KL with compressed-tensors' rounding",
        )
    },
    "folders": {
        "folders": _columns(
            "rows",
            name="format, input",
            seconds="seconds",
            copy="a copy's",
            copies="copies",
            megabytes="peak MB",
        )
    },
    "startup": {"startup": _columns("rows", name="step", milliseconds="ms")},
    "kernel counts": {"kernel-counts": _kernel_counts},
    "calibration": {
        "calibration": _columns("rows", name="calibrator", mean_db="mean dB", worst_db="worst dB"),
    },
    "exhaustive": {
        "exhaustive": _columns(
            "rows",
            type="type",
            mode="mode",
            round_mode="rounding",
            compared="inputs",
            mismatches="mismatches",
        ),
    },
}
"""For each marker, the results that it shows and how."""


def _classes() -> str:
    """Not a measurement, but generated like one."""
    marks: dict[tuple[str, ...], str] = {("torchvision",): "†", ("pillow",): "‡"}
    names = ", ".join(name + marks.get(row.backends, "") for name, row in PROCESSORS.items())
    return (
        f"These {len(PROCESSORS)}, each followed by `ImageProcessor`, and "
        f"`TimmWrapperImageProcessor`: {names}.\n\n"
        "† has only the torchvision backend, and ‡ only the PIL one."
    )


def pages() -> dict[Path, str]:
    """What each page should hold."""

    def fill(section: re.Match[str]) -> str:
        parts = [_classes()] * (section[2] == "classes")
        for source, render in ({} if parts else _SECTIONS[section[2]]).items():
            if run := _load(source):
                parts.append(render(run))
            elif not source.startswith("gpu"):
                raise FileNotFoundError(f"bench/results/{source}.json is missing")
        text = "\n\n".join(parts) or _NO_GPU_RUN
        return f"{section[1]}{text}\n{section[3]}"

    paths = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    return {path: _SECTION.sub(fill, path.read_text()) for path in paths}


def adopt(folder: Path, commit: str | None) -> None:
    """Copies the results of a GPU check into bench/results/. Raises ValueError if it has none."""
    runs = {path.stem: _read_gpu_run(path) for path in sorted(folder.glob("gpu-*.json"))}
    if "gpu-check" not in runs:
        raise ValueError(f"{folder} has no gpu-check.json; expected the GPU check's --out folder")
    new, old = runs["gpu-check"], _load("gpu-check")
    commit = commit or _commit_of(new["machine"])
    for run in runs.values():
        run["machine"]["commit"] = commit
    # A run of a few steps adds to an earlier one, if that was of the same code and card.
    same = (*machine.source_hashes(), "backend")
    if old and all(old["machine"].get(key) == new["machine"].get(key) for key in same):
        new["rows"] = [*{row["name"]: row for row in (*old["rows"], *new["rows"])}.values()]
    for name, run in runs.items():
        report.save(ROOT / "bench" / "results" / f"{name}.json", run)


def _commit_of(about: dict[str, Any]) -> str:
    """The checkout's, if that is what the run measured. The GPU's machine may have had no git."""
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    commit = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    if not commit or commit.endswith("-dirty") or _changed_since(about):
        raise ValueError("this checkout is not a commit that the run measured; pass --commit")
    return commit


def _read_gpu_run(path: Path) -> dict[str, Any]:
    with suppress(ValueError, KeyError, TypeError):
        if (run := report.load(path)) and run["machine"]["backend"]["name"] == "cuda":
            return run
    raise ValueError(f"{path} is not the result of a run on a GPU")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, help="the GPU check's --out, to copy results from first"
    )
    parser.add_argument("--commit", help="the one that it measured; default: the checkout's")
    options = parser.parse_args(argv)
    if options.folder:
        try:
            adopt(options.folder, options.commit)
        except ValueError as error:
            sys.exit(str(error))
    for path, text in pages().items():
        path.write_text(text)
    for name, picture in (("cpu", "throughput-cpu.png"), ("gpu-headline", "throughput-gpu.png")):
        if run := _load(name):
            _plot(run, ROOT / "docs" / picture)


def _plot(run: dict[str, Any], path: Path) -> None:
    from gpuquant.benchmark.plot import plot_rows

    about = run["machine"]
    title = _machine(run).partition(";")[0]
    if "commit" in about:
        title = f"{about['card'].get('name', 'GPU')}, commit {about['commit']}"
    plot_rows(_usual(run["rows"]), title, path)


if __name__ == "__main__":
    main()
