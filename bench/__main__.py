"""python -m bench: times every operation beside a copy and its peers."""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import gpuquant as gq
from bench import summary
from bench.command_line import measure_command
from bench.peers import Setting, peers_for
from bench.suite import headline, kernel_workloads, suite
from gpuquant.benchmark import runner
from gpuquant.benchmark.measure import Bench
from gpuquant.benchmark.report import Row
from gpuquant.benchmark.shapes import Size, elements, parse_size, size_name
from gpuquant.benchmark.timing import clock_for
from gpuquant.benchmark.workloads import OPERATIONS


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--backend", choices=("cuda", "cpu"), help="default: cuda if it can run")
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=parse_size,
        metavar="SIZE",
        help="in elements or as shapes: 1K 32M 8192x4096",
    )
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="PATTERN", help="as 'quantize*/tensor/*'"
    )
    parser.add_argument(
        "--headline", action="store_true", help="only the workloads that matter most"
    )
    parser.add_argument(
        "--kernels", action="store_true", help="models' shapes, views and small sizes; few peers"
    )
    parser.add_argument(
        "--quick", action="store_true", help="1M elements, one round, no torch.compile"
    )
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        help="include torch.compile; default: unless --quick",
    )
    parser.add_argument("--list", action="store_true", help="name the workloads, and run none")
    parser.add_argument("--json", type=Path, metavar="FILE", help="rewritten after every workload")
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    parser.add_argument("--compare", type=Path, metavar="OLD.json", help="fail on a regression")
    return parser.parse_args(argv)


def make_bench(on_gpu: bool, compiles: bool, rounds: int) -> Bench:
    setting = Setting(on_gpu, gq.get_num_threads(), compiles)
    return Bench(clock_for(on_gpu), partial(peers_for, setting), rounds)


def jobs(bench: Bench, sizes: list[Size]) -> dict[str, Callable[[], Row]]:
    """The variations come last, for a run that is cut short."""
    workloads = sorted(suite(sizes), key=lambda w: w.form not in OPERATIONS[w.operation].forms)
    found: dict[str, Callable[[], Row]] = {w.name: partial(bench.measure, w) for w in workloads}
    for size in sizes:
        if isinstance(size, tuple) or size < 1 << 20:
            continue
        name = f"command line/tensor/float32/{size_name(size)}"
        found[name] = partial(measure_command, bench, size)
    return found


def headline_jobs(bench: Bench, sizes: list[Size]) -> dict[str, Callable[[], Row]]:
    size = max(sizes, key=elements)
    if isinstance(size, tuple) or size < 1 << 20:
        raise ValueError(f"the largest size is {size_name(size)}; --headline expects 1M or more")
    return {w.name: partial(bench.measure, w) for w in headline(size)}


def kernel_jobs(bench: Bench, sizes: list[Size]) -> dict[str, Callable[[], Row]]:
    """They have their own sizes. Only specialised kernels are peers, which keeps a run short."""
    setting = Setting(bench.clock.on_gpu, gq.get_num_threads(), compiles=False)
    peers = partial(peers_for, setting, packages=("torchao", "bitsandbytes"))
    quick = replace(bench, find_peers=peers, rounds=1, seconds=0.002)
    return {w.name: partial(quick.measure, w) for w in kernel_workloads()}


def usual_sizes(options: argparse.Namespace, on_gpu: bool) -> tuple[str, ...]:
    if options.quick:
        return ("1M",)
    if not on_gpu:
        return ("1K", "1M", "32M")
    # At 256M, writing back what the L2 held before the call is a small part of the time.
    return ("16M", "64M", "256M") if options.headline else ("1K", "1M", "64M", "1G")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(parse(argv))
    except (ValueError, OSError, ImportError) as error:
        sys.exit(str(error))


def _run(options: argparse.Namespace) -> int:
    status = gq.backend_status(options.backend or "cuda")
    if options.backend and not status.available:
        raise ValueError(status.detail)
    on_gpu = status.name == "cuda" and status.available
    compiles = not options.quick if options.compile is None else options.compile
    bench = make_bench(on_gpu, compiles, 1 if options.quick else 3 if on_gpu else 5)
    sizes = options.sizes or [*map(parse_size, usual_sizes(options, on_gpu))]
    if too_large := [size for size in sizes if elements(size) > bench.clock.most_elements()]:
        names = ", ".join(map(size_name, too_large))
        print(f"left out for lack of memory: {names}", file=sys.stderr)
    if not (sizes := [size for size in sizes if size not in too_large]):
        return 1
    every = (kernel_jobs if options.kernels else headline_jobs if options.headline else jobs)(
        bench, sizes
    )
    chosen = runner.matching(every, options.only)
    if options.list:
        print(*chosen, sep="\n")
        return 0
    rows, is_good = runner.run(chosen, bench.clock, options.json, options.plot, options.compare)
    if mean := summary.mean_speedup(rows):
        print(f"over the fastest peer, each operation weighed once: {mean:.2f}x")
    return int(not is_good)


if __name__ == "__main__":
    sys.exit(main())
