"""The bench command: times our operations, and a user's function beside ours."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import gpuquant as gq
from gpuquant.arrays import NUMPY, is_native, package_of, signature
from gpuquant.benchmark import runner
from gpuquant.benchmark.data import Inputs, native_library
from gpuquant.benchmark.measure import Bench, Peer
from gpuquant.benchmark.shapes import elements, parse_size, size_name
from gpuquant.benchmark.timing import clock_for
from gpuquant.benchmark.workloads import OPERATIONS, Workload, workloads_for
from gpuquant.cli.functions import load_function
from gpuquant.cli.terminal import announce_backend
from gpuquant.frameworks import locate

_INTERFACES: dict[str | None, str] = {"tensorflow": "TensorFlow", "jax": "JAX"}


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
    workload = inputs.workload
    sample = to_array(np.zeros(1, np.float32)) if to_array else None
    package = package_of(type(sample))
    library = locate("x", sample)[0].library if to_array else native_library(on_gpu)
    if library.device is not None and not on_gpu:
        raise ValueError("--to-array gives an array on a GPU; expected --backend cuda with it")
    if library.device is not None and package in ("jax", "tensorflow"):
        raise ValueError(f"{package} works on streams of its own, where no event can time it")
    if to_array and not is_native(signature(sample)):
        x, scale = inputs.on(NUMPY)
        x, interface = to_array(x), _INTERFACES.get(package, type(sample).__name__)
    else:  # Made by its library, since torch cannot convert NumPy's bfloat16.
        (x, scale), interface = inputs.on(library), library.name
    call = partial(function, x, scale, workload.zero_point)
    # JAX returns before its work is done.
    run = (lambda: sys.modules["jax"].block_until_ready(call())) if package == "jax" else call
    yield Peer(name, run, interface, (x, scale), is_users=True)
