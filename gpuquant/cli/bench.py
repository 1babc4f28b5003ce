"""The bench command: times our operations, and a user's function beside ours."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import gpuquant as gq
from gpuquant.arrays import NUMPY, package_of
from gpuquant.benchmark import runner
from gpuquant.benchmark.data import Inputs, native_library
from gpuquant.benchmark.measure import Bench, Peer
from gpuquant.benchmark.shapes import elements, parse_size, size_name
from gpuquant.benchmark.timing import clock_for
from gpuquant.benchmark.workloads import OPERATIONS, Workload, workloads_for
from gpuquant.cli.functions import load_function
from gpuquant.cli.terminal import announce_backend
from gpuquant.frameworks import locate

_INTERFACES = {None: "NumPy", "cupy": "CuPy", "tensorflow": "TensorFlow", "jax": "JAX"}


def bench(options: Namespace) -> int:
    if options.to_array and not options.function:
        raise ValueError("--to-array needs --function")
    workloads = _choose(options)
    if options.list:
        print(*workloads, sep="\n")
        return 0
    status = gq.backend_status(announce_backend(options.backend, ("cuda", "cpu")))
    if not status.available:
        raise gq.BackendError(status.detail)
    clock = clock_for(status.name == "cuda")
    for workload in workloads.values():
        if elements(workload.size) > clock.most_elements():
            raise MemoryError(
                f"the shape {size_name(workload.size)} is too large for this memory, "
                f"which allows {clock.most_elements():,} elements"
            )
    timer = Bench(clock)
    if options.function:
        function = load_function("--function", options.function)
        to_array = options.to_array and load_function("--to-array", options.to_array)
        peers = partial(_as_peer, options.function, function, to_array, clock.on_gpu)
        timer = replace(timer, find_peers=peers)
    jobs = {name: partial(timer.measure, workload) for name, workload in workloads.items()}
    files = options.json, options.plot, options.compare
    rows, is_good = runner.run(jobs, clock, *files)
    if has_failed := any("failed_peers" in row for row in rows):
        print("gpuquant verify --function says more about a function that fails")
    return int(has_failed or not is_good)


def _choose(options: Namespace) -> dict[str, Workload]:
    sizes = [*map(parse_size, options.shape or ["4096x4096"])]
    every = [w for size in sizes for w in workloads_for(size, options.dtype)]
    if options.function:
        every = [w for w in every if w.operation == "affine quantize" and w.axis is None]
    if options.type:
        if not options.function:
            raise ValueError("--type needs --function")
        every = [replace(workload, code_type=options.type) for workload in every]
    if options.only or options.list:
        return runner.matching({w.name: w for w in every}, options.only or ["*"])
    return {w.name: w for w in every if w.form == OPERATIONS[w.operation].every_form[0]}


def _as_peer(
    name: str,
    function: Callable[..., Any],
    to_array: Callable[[Any], Any] | None,
    on_gpu: bool,
    inputs: Inputs,
) -> Iterator[Peer]:
    x, scale = inputs.on(NUMPY if to_array else native_library(on_gpu))
    x = to_array(x) if to_array else x
    if not on_gpu and locate("x", x)[0].library.device is not None:
        raise ValueError("--to-array gives an array on a GPU; expected --backend cuda with it")
    package = package_of(type(x))
    interface = _INTERFACES.get(package, str(package))
    yield Peer(name, partial(function, x, scale, inputs.workload.zero_point), interface, (x, scale))
