"""python -m bench: times every operation beside a copy and its peers."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from tqdm import tqdm

import gpuquant as gq
from bench import machine, report
from bench.measure import Bench, Row
from bench.peers import Setting
from bench.timing import GpuClock, HostClock
from bench.workloads import headline, parse_size, size_name, suite

_BYTES_PER_ELEMENT = 64
"""Enough for the inputs of two libraries, and the temporaries of an eager peer."""


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--backend", choices=("cuda", "cpu"), help="default: cuda if it can run")
    parser.add_argument(
        "--sizes", nargs="+", type=parse_size, metavar="SIZE", help="in elements, as 1K 32M 1G"
    )
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="PATTERN", help="as 'quantize*/tensor/*'"
    )
    parser.add_argument(
        "--headline", action="store_true", help="only the workloads that matter most"
    )
    parser.add_argument(
        "--quick", action="store_true", help="1M elements, one round, no torch.compile"
    )
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        help="include torch.compile; default: on a GPU",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="rewritten after every workload")
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    parser.add_argument("--compare", type=Path, metavar="OLD.json", help="fail on a regression")
    return parser.parse_args(argv)


def make_bench(on_gpu: bool, compiles: bool, rounds: int) -> tuple[Bench, int]:
    """And the memory that it may use."""
    setting = Setting(on_gpu, gq.get_num_threads(), compiles)
    if not on_gpu:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        # The reference, which checks the results, holds many temporaries.
        return Bench(HostClock(setting.threads), setting, rounds=rounds), memory // 2
    import cupy

    return Bench(GpuClock(cupy), setting, rounds=rounds), cupy.cuda.Device().mem_info[0]


def jobs(bench: Bench, sizes: list[int]) -> dict[str, Callable[[], Row]]:
    """The main workloads come first, for a run that is cut short."""
    found: dict[str, Callable[[], Row]] = {
        workload.name: partial(bench.measure, workload, is_main)
        for workload, is_main in sorted(suite(sizes), key=lambda entry: not entry[1])
    }
    for size in sizes:
        suffix = f"float32/{size_name(size)}"
        if bench.setting.on_gpu and size >= 1 << 20:
            found[f"stream/NCHW/{suffix}"] = partial(bench.measure_stream, size)
        found[f"command line/tensor/{suffix}"] = partial(bench.measure_command, size)
    return found


def headline_jobs(bench: Bench, sizes: list[int]) -> dict[str, Callable[[], Row]]:
    """At the largest of the sizes."""
    return {w.name: partial(bench.measure, w, True) for w in headline(max(sizes))}


def usual_sizes(options: argparse.Namespace, on_gpu: bool) -> tuple[str, ...]:
    if options.quick:
        return ("1M",)
    if not on_gpu:
        return ("1K", "1M", "32M")
    # At 256M, writing back what the L2 held before the call is a small part of the time.
    return ("16M", "64M", "256M") if options.headline else ("1K", "1M", "64M", "1G")


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    status = gq.backend_status(options.backend or "cuda")
    if options.backend and not status.available:
        sys.exit(status.detail)
    on_gpu = status.name == "cuda" and status.available
    old = json.loads(options.compare.read_text())["rows"] if options.compare else None
    compiles = on_gpu and not options.quick if options.compile is None else options.compile
    bench, memory = make_bench(on_gpu, compiles, 1 if options.quick else 3 if on_gpu else 7)
    sizes = options.sizes or [*map(parse_size, usual_sizes(options, on_gpu))]
    if too_large := [size for size in sizes if _BYTES_PER_ELEMENT * size > memory]:
        print(
            f"left out for lack of memory: {', '.join(map(size_name, too_large))}", file=sys.stderr
        )
    if not (sizes := [size for size in sizes if size not in too_large]):
        return 1
    if options.headline and max(sizes) < 1 << 20:
        sys.exit(f"the largest size is {size_name(max(sizes))}; --headline expects 1M or more")
    chosen = {
        name: job
        for name, job in (headline_jobs if options.headline else jobs)(bench, sizes).items()
        if any(fnmatchcase(name, pattern) for pattern in options.only)
    }
    if not chosen:
        sys.exit(f"no workload matches {options.only}")

    rows: list[Row] = []
    failures: dict[str, str] = {}
    about = machine.describe(on_gpu)
    print(about["backend"]["detail"], report.markdown(report.table_header(on_gpu), []), sep="\n")
    for name, job in (progress := tqdm(chosen.items(), leave=False, disable=None)):
        progress.set_description(name)
        try:
            row = job()
        except Exception as error:  # A wrong result is not timed, and stops no other workload.
            failures[name] = f"{type(error).__name__}: {error}"[:300]
            tqdm.write(f"FAILED {name}: {failures[name]}")
        else:
            rows.append(row)
            tqdm.write(report.markdown_line(report.table_line(row, on_gpu)))
            for peer, cause in row.get("failed_peers", {}).items():
                tqdm.write(f"  without {peer}: {' '.join(cause.split())}")
        if options.json:
            report.save(options.json, {"machine": about, "failures": failures, "rows": rows})
        bench.free_memory()

    if contested := [row for row in rows if row["peers"]]:
        print(f"geometric mean over the fastest peer: {report.mean_speedup(contested):.2f}x")
    if options.plot and contested:
        report.plot(rows, about["backend"]["detail"] if on_gpu else about["cpu"], options.plot)
    slower = [] if old is None else report.regressions(old, rows)
    for line in slower:
        print(f"REGRESSION {line}")
    return 1 if failures or slower else 0


if __name__ == "__main__":
    sys.exit(main())
