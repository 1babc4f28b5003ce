"""The bench command: times our operations, and a user's function beside ours."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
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
from gpuquant.benchmark.timing import Run, clock_for
from gpuquant.benchmark.workloads import (
    Workload,
    format_dequantize,
    format_quantize,
    workloads_for,
)
from gpuquant.cli.functions import Trial, check_options
from gpuquant.cli.isolation import check_in_isolation
from gpuquant.cli.terminal import announce_backend, printable_lines
from gpuquant.formats.presets import cut, format_of
from gpuquant.frameworks import locate
from gpuquant.testing.blocks import SWIZZLED
from gpuquant.testing.dequantizer import AS_BYTES
from gpuquant.testing.faults import Report

_INTERFACES: dict[str | None, str] = {"tensorflow": "TensorFlow", "jax": "JAX"}
_WITHIN_A_STEP = ("wrong at ties only", "truncates", "saturates wrongly")
"""A function with only these faults still does the job that is timed."""


def bench(options: Namespace) -> int:
    check_options(options)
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
        trial = _on_the_inputs_of([*workloads.values()], Trial.of(options, clock.on_gpu))
        print(
            printable_lines(str(report := check_in_isolation(trial, options.timeout))), end="\n\n"
        )
        if any(f.kind not in _WITHIN_A_STEP and f.check != "graph" for f in report.faults):
            print("not timed; --ignore KIND waives a fault")
            return 1
        workloads = _choose(options, report)
        is_captured = "graph" in report.compared
        is_captured &= all(fault.check != "graph" for fault in report.faults + report.waived)
        takes_bytes = AS_BYTES in report.convention.get("scales", "")
        peers = partial(_as_peer, trial.function, *trial.load(), clock.on_gpu, takes_bytes)
        timer = Bench(clock, peers, replays=is_captured)
    jobs = {name: partial(timer.measure, workload) for name, workload in workloads.items()}
    rows, is_good = runner.run(jobs, clock, options.json, options.plot, options.compare)
    return int(not is_good or any("failed_peers" in row for row in rows))


def _choose(options: Namespace, report: Report | None = None) -> dict[str, Workload]:
    """The workloads to time. Given a report on a user's function, they use its types and layout."""
    sizes = [*map(parse_size, options.shape or ["4096x4096"])]
    dtype = report.float_dtype if report else options.dtype
    if options.format:
        trial = Trial.of(options, False)
        is_swizzled = bool(report and SWIZZLED in report.convention["scales"])
        every = [_in_format(trial, size, dtype or "bfloat16", is_swizzled) for size in sizes]
    else:
        every = [w for size in sizes for w in workloads_for(size, dtype or "float32")]
    if options.function and not options.format:
        every = [w for w in every if w.operation == "affine quantize" and w.axis is None]
        every = [replace(workload, code_type=options.type or "int8") for workload in every]
    if options.only or options.list:
        return runner.matching({w.name: w for w in every}, options.only or ["*"])
    return {w.name: w for w in every if w.form == w.recipe.every_form[0]}


def _in_format(trial: Trial, size: Any, dtype: str, is_swizzled: bool) -> Workload:
    format = str(trial.format)
    block = format_of(format).default_block if trial.block is None else trial.block
    name = f"format {format}"
    if trial.block is not None:
        name += f" by {size_name(block) if isinstance(block, tuple) else block}"
    if trial.dequantize:
        name += " dequantize"
        recipe = format_dequantize(format, block, is_swizzled, trial.scale_dtype)
    else:
        recipe = format_quantize(format, block, is_swizzled)
    workload = Workload(name, "blocks", size, dtype, own_recipe=recipe)
    if len(workload.shape) != 2 or not min(workload.shape):
        raise ValueError(f"the shape is {size_name(size)}; expected a matrix, as 8192x4096")
    cut(format, workload.shape, block)  # This refuses a block that gq.formats cannot time.
    return workload


def _on_the_inputs_of(workloads: list[Workload], trial: Trial) -> Trial:
    trial = replace(trial, timed=[*dict.fromkeys(w.shape for w in workloads)])
    if trial.format:
        return trial
    _, scale = workloads[0].arguments
    return replace(trial, parameters=[(scale, workloads[0].zero_point)])


def _as_peer(
    name: str,
    function: Callable[..., Any],
    to_array: Callable[[Any], Any] | None,
    on_gpu: bool,
    takes_bytes: bool,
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
        arguments = [to_array(a) if isinstance(a, np.ndarray) else a for a in inputs.on(NUMPY)]
        interface = _INTERFACES.get(package, type(sample).__name__)
    else:  # The library makes the arrays, since torch cannot convert NumPy's bfloat16.
        arguments, interface = inputs.on(library), library.name
    last = [] if workload.own_recipe else [workload.zero_point]

    def awaited(*given: Any) -> Any:  # JAX returns before its work is done.
        return sys.modules["jax"].block_until_ready(function(*given))

    def bind(given: Sequence[Any]) -> Run:
        if takes_bytes:
            byte = sys.modules["torch"].uint8 if package == "torch" else np.uint8
            given = [given[0], given[1].view(byte), *given[2:]]
        return partial(awaited if package == "jax" else function, *given, *last)

    yield Peer(name, bind(arguments), interface, arguments, bind=bind)
