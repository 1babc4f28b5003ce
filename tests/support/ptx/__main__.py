"""Runs the cases of `gpuquant verify --backend cuda` on NVRTC's PTX. It uses no GPU."""

import argparse
import sys
from fnmatch import fnmatchcase

from gpuquant.verify import CASES, run_case
from tests.support.ptx import HOPPER_MULTIPROCESSORS, ptx_gpu
from tests.support.ptx.compiler import nvrtc_version


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.support.ptx", description=__doc__)
    parser.add_argument("--arch", type=int, required=True, help="120 for compute_120")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--only", action="append", metavar="PATTERN", help="cases to run; may be repeated"
    )
    parser.add_argument(
        "--multiprocessors",
        type=int,
        default=HOPPER_MULTIPROCESSORS,
        metavar="N",
        help="with few, small inputs loop within threads (default: %(default)s)",
    )
    parser.add_argument(
        "--drop-option", metavar="OPTION", help="plant a fault: compile without this option"
    )
    options = parser.parse_args(arguments)

    patterns = options.only or ["*"]
    for pattern in patterns:
        if not any(fnmatchcase(case.name, pattern) for case in CASES):
            parser.error(f"no case matches {pattern!r}")
    return options, [c for c in CASES if any(fnmatchcase(c.name, p) for p in patterns)]


def main(arguments=None):
    options, cases = parse(arguments)
    target = f"compute_{options.arch}"
    failed = values = launches = instructions = 0
    sources = set()
    with ptx_gpu(
        options.arch, multiprocessors=options.multiprocessors, drop_option=options.drop_option
    ) as cupy:
        for case in cases:
            outcome = run_case(case, "cuda", options.seed)
            # Without a launch, the values did not come from PTX.
            if failure := outcome.failure or (None if cupy.launches else "no kernel ran"):
                failed += 1
                print(f"FAILED on {target}: {case.name}: {failure}", flush=True)
            values += outcome.compared
            launches += len(cupy.launches)
            instructions += sum(sum((one.executions or {}).values()) for one in cupy.launches)
            sources.update(launch.source for launch in cupy.launches)
            cupy.launches.clear()
    print(
        f"{target} PTX from NVRTC {nvrtc_version()}, run on the CPU: "
        f"{len(cases) - failed} passed, {failed} failed; {values:,} values agree; "
        f"{len(sources):,} kernels, {launches:,} launches, {instructions:,} warp instructions"
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
