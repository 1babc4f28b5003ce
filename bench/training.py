"""python -m bench.training: fake quantization, forward and backward, inside each framework."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
import torch

import gpuquant as gq
from bench import tables
from gpuquant.benchmark.timing import Run, clock_for, race

_SHAPES = ((1000, 1100), (4000, 4200))
_Pair = tuple[Callable[..., Any], Callable[..., Any]]


def _torch_pairs(rows: int, columns: int) -> dict[str, _Pair]:
    """Ours and torch's, as functions of x and of a scale for each row."""
    fake_quantize, zeros = gq.affine.fake_quantize, torch.zeros(rows)
    zero_points, step, bound = zeros.int(), 0.02, torch.full([columns], 0.02)
    column_points = torch.zeros(columns, dtype=torch.int32)
    return {
        "per tensor": (
            lambda x, _: fake_quantize(x, step, 0, "int8"),
            lambda x, _: torch.fake_quantize_per_tensor_affine(x, step, 0, -128, 127),
        ),
        "per tensor, learned": (
            lambda x, s: fake_quantize(x, s[:1], 0, "int8"),
            lambda x, s: torch._fake_quantize_learnable_per_tensor_affine(
                x, s[:1], zeros[:1], -128, 127
            ),
        ),
        "first axis": (
            lambda x, s: fake_quantize(x, s.detach(), zero_points, "int8", axis=0),
            lambda x, s: torch.fake_quantize_per_channel_affine(
                x, s.detach(), zero_points, 0, -128, 127
            ),
        ),
        "last axis": (
            lambda x, _: fake_quantize(x, bound, column_points, "int8", axis=1),
            lambda x, _: torch.fake_quantize_per_channel_affine(
                x, bound, column_points, 1, -128, 127
            ),
        ),
        "first axis, learned": (
            lambda x, s: fake_quantize(x, s, zero_points, "int8", axis=0),
            lambda x, s: torch._fake_quantize_learnable_per_channel_affine(
                x, s, zeros, 0, -128, 127
            ),
        ),
    }


def _torch_steps(values: Any) -> Iterator[tuple[str, list[Run]]]:
    x, upstream = torch.tensor(values, requires_grad=True), torch.tensor(values)
    scale = torch.full([len(x)], 0.02, requires_grad=True)

    def step(function: Callable[..., Any]) -> Any:
        return torch.autograd.grad(function(x, scale), (x, scale), upstream, allow_unused=True)

    for name, pair in _torch_pairs(*x.shape).items():
        yield f"torch, {name}", [partial(step, function) for function in pair]
        torch.compiler.reset()
        compiled = [torch.compile(function, dynamic=False) for function in pair]
        yield f"torch.compile, {name}", [partial(step, function) for function in compiled]


def _tensorflow_steps(values: Any) -> Iterator[tuple[str, list[Run]]]:
    x, upstream, ones = tf.constant(values), tf.constant(values), tf.ones(values.shape[1])

    def step(function: Callable[..., Any], *operands: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(operands)
            result = function(*operands)
        return result, tape.gradient(result, operands, upstream)

    for kind, operands in {
        "args": (x,),
        "vars": (x, tf.constant(-2.5), tf.constant(2.5)),
        "vars_per_channel": (x, -2.5 * ones, 2.5 * ones),
    }.items():
        pair = [getattr(q, f"fake_quant_with_min_max_{kind}") for q in (gq, tf.quantization)]
        yield f"TensorFlow, {kind}", [partial(step, function, *operands) for function in pair]
        graphs = [tf.function(partial(step, function)) for function in pair]
        yield f"tf.function, {kind}", [partial(graph, *operands) for graph in graphs]


def measure() -> Iterator[dict[str, Any]]:
    threads = gq.get_num_threads()
    torch.set_num_threads(threads)
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    clock = clock_for(False)
    for shape in _SHAPES:
        values = np.random.default_rng(0).standard_normal(shape, np.float32)
        for steps in (_torch_steps, _tensorflow_steps):
            for name, runs in steps(values):
                for run in runs * 2:
                    run()
                times = race({str(n): (clock, run) for n, run in enumerate(runs)}, 0.1, 4)
                ours, theirs = (time["call"] for time in times.values())
                row = {"name": name, "size": f"{values.size / 1e6:.0f}M", "ours": round(ours)}
                yield row | {"theirs": round(theirs), "speed": f"{theirs / ours:.2f}x"}


if __name__ == "__main__":
    tables.record("training", __doc__, measure)
