"""python -m bench.calls: whole calls and streams by the wall clock, each beside its yardstick.

Here the host sets the pace, and not the kernels. It needs torch, and JAX for one row.
"""

import argparse
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import count, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import gpuquant as gq
from bench.markdown import markdown_line
from gpuquant import machine
from gpuquant.benchmark import report
from gpuquant.benchmark.timing import Run
from gpuquant.benchmark.workloads import MEAN, STD
from gpuquant.testing import assert_same_bits

_BATCHES = 24


class Race(NamedTuple):
    name: str
    ours: Run
    yardstick: str
    theirs: Run
    target: float | None
    """The most that our time may be, as a multiple of the yardstick's."""
    repeats: int = 300
    units: int = 1
    """How many batches each side does in one run."""


def small_calls(device: str) -> Iterator[Race]:
    x = torch.randn(16, 4096, device=device)
    codes, scales = (x * 1e6).int(), np.full(16, 0.1, np.float32)
    native = partial(torch.quantize_per_tensor, x, 0.1, 0, torch.qint8)
    calls: dict[str, tuple[Run, float]] = {
        "affine.quantize": (partial(gq.affine.quantize, x, 0.1, 0, "int8"), 1),
        "quantize": (partial(gq.quantize, x, -1.0, 1.0, gq.qint8), 1.5),
        "FP8 rows": (partial(gq.formats.quantize, x, "fp8"), 1.5),
        "shrink-range": (
            partial(gq.quantize_down_and_shrink_range, codes, -1.0, 1.0, gq.quint8),
            1.5,
        ),
        "per-axis scales from the host": (
            partial(gq.affine.quantize, x, scales, 0, "int8", axis=0),
            2.5,
        ),
    }
    for name, (call, target) in calls.items():
        yield Race(name, call, "torch.quantize_per_tensor", native, target)

    # More row counts than any cache holds, in turn.
    tall, turn = torch.randn(6000, 64, device=device), count()
    views = [tall[:rows] for rows in range(1000, 6000)]
    fresh: Run = lambda: gq.formats.quantize(views[next(turn) % len(views)], "fp8")  # noqa: E731
    yield Race(
        "FP8 rows, of a count not seen before", fresh, "a warm call", calls["FP8 rows"][0], 2
    )


def under_frameworks(device: str) -> Iterator[Race]:
    x = torch.randn(16, 4096, device=device)
    ours = torch.compile(lambda x: gq.affine.quantize(x, 0.1, 0, "int8"))
    theirs = torch.compile(lambda x: (x / 0.1).round().clamp(-128, 127).to(torch.int8))
    assert_same_bits(ours(x), gq.affine.quantize(x.cpu(), 0.1, 0, "int8"))
    yield Race(
        "under torch.compile", partial(ours, x), "inductor's kernel", partial(theirs, x), 1.3
    )

    learned, upstream = x.clone().requires_grad_(), torch.ones_like(x)

    def both_ways(forward: Callable[..., Any], *arguments: Any) -> Run:
        return lambda: torch.autograd.grad(forward(learned, 0.1, 0, *arguments), learned, upstream)

    yield Race(
        "fake_quantize and its backward",
        both_ways(gq.affine.fake_quantize, "int8"),
        "torch's",
        both_ways(torch.fake_quantize_per_tensor_affine, -128, 127),
        1.6,
    )
    if find_spec("jax"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax

        values = jax.device_put(x.cpu().numpy(), jax.devices(device)[0])
        jitted = jax.jit(lambda x: gq.affine.quantize(x, 0.1, 0, "int8"))
        xla = jax.jit(lambda x: (x / 0.1).round().clip(-128, 127).astype("int8"))
        assert_same_bits(np.asarray(jitted(values)), ours(x))
        waited = [partial(lambda f: f(values).block_until_ready(), f) for f in (jitted, xla)]
        yield Race("under jax.jit", waited[0], "XLA's kernel", waited[1], 2)


def _photographs() -> list[Any]:
    """Of the sizes that ImageNet has, a fifth of them upright."""
    rng = np.random.default_rng(0)
    sides = [(int(rng.integers(280, 460)), 500)[:: -1 if n % 5 == 0 else 1] for n in range(256)]
    return [torch.from_numpy(rng.integers(0, 256, (*side, 3), np.uint8)) for side in sides]


def _preprocessor(resizes: bool) -> gq.Preprocessor:
    resize = gq.Resize((224, 224), like="torchvision") if resizes else None
    return gq.Preprocessor(
        0.0187, -14, "int8", divisor=255, mean=MEAN, std=STD, layout="NCHW", resize=resize
    )


def lists(device: str) -> Iterator[Race]:
    prepare, images = _preprocessor(True), [x.to(device) for x in _photographs()]
    stack = torch.randint(0, 256, (256, 375, 500, 3), dtype=torch.uint8, device=device)
    assert_same_bits(prepare(images[:9]), prepare([x.cpu() for x in images[:9]]))
    yield Race(
        "256 listed images",
        partial(prepare, images),
        "a like stack",
        partial(prepare, stack),
        None,
        10,
    )

    sizes = np.random.default_rng(0).integers(100, 8000, 1000)
    tensors = [torch.randn(int(size), device=device) for size in sizes]
    quantize, norms = (
        partial(gq.quantize_batch, tensors, gq.qint8),
        partial(torch._foreach_norm, tensors),
    )
    yield Race("1,000 ragged tensors", quantize, "torch._foreach_norm", norms, 1.2, 5)
    yield Race(
        "reading their results", partial(list, quantize()), "torch._foreach_norm", norms, 2, 5
    )


def streams(device: str) -> Iterator[Race]:
    def streamed(prepare: gq.Preprocessor, batch: Any) -> Run:
        """One stream for all rounds, so that pinning its buffers is not timed."""
        results = prepare.stream(repeat(batch))
        with gq.use_backend("cpu"):
            expected = prepare(batch)
        for _ in range(4):
            assert_same_bits(next(results), expected)
        return lambda: [next(results) is None for _ in range(_BATCHES)]

    def repeated(call: Callable[..., Any], *arguments: Any, **options: Any) -> Run:
        return lambda: [call(*arguments, **options) is None for _ in range(_BATCHES)]

    plain, resizing, photographs = _preprocessor(False), _preprocessor(True), _photographs()
    batch = torch.randint(0, 256, (256, 224, 224, 3), dtype=torch.uint8)
    pinned = batch.pin_memory() if device == "cuda" else batch
    race = partial(Race, repeats=1, units=_BATCHES)
    upload = repeated(pinned.to, device, non_blocking=True)
    yield race(
        "a stream of 38.5 MB batches, pinned",
        streamed(plain, pinned),
        "the upload alone",
        upload,
        1 / 0.9,
    )
    yield race(
        "the same, pageable",
        streamed(plain, batch),
        "a plain .cuda()",
        repeated(batch.to, device),
        1 / 1.5,
    )
    on_host = repeated(resizing, photographs)
    yield race(
        "a stream of 256 mixed photographs",
        streamed(resizing, photographs),
        "the cpu backend",
        on_host,
        1.3,
    )


def measure(race: Race, wait: Callable[[], None], rounds: int) -> report.Row:
    """Medians, in microseconds for each call or batch, until all its results are complete."""
    times: dict[str, list[float]] = {"ours": [], "theirs": []}
    for _ in range(rounds + 1):
        for side, run in (("ours", race.ours), ("theirs", race.theirs)):
            wait()
            start = time.perf_counter()
            for _ in range(race.repeats):
                run()
            wait()
            times[side].append((time.perf_counter() - start) / (race.repeats * race.units) * 1e6)
    # The first round compiles.
    ours, theirs = (round(statistics.median(taken[1:]), 1) for taken in times.values())
    target = race.target and round(race.target, 2)
    row = {"name": race.name, "ours": ours, "yardstick": race.yardstick, "theirs": theirs}
    return row | {"ratio": round(ours / theirs, 2), "target": target}


GROUPS = {group.__name__: group for group in (small_calls, lists, streams, under_frameworks)}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.calls", description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=[*GROUPS])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args(argv)
    warnings.filterwarnings("ignore", ".*quantize_per_tensor")  # It is deprecated.
    on_gpu = torch.cuda.is_available()
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    content: dict[str, Any] = {"machine": machine.describe(on_gpu), "failures": {}, "rows": []}
    for name in options.only:
        try:
            for race in GROUPS[name]("cuda" if on_gpu else "cpu"):
                content["rows"].append(row := measure(race, wait, options.rounds))
                print(markdown_line(row.values()), flush=True)
        except Exception as error:  # One group must not cost the others' figures.
            content["failures"][name] = cause = f"{type(error).__name__}: {error}"[:300]
            print(f"FAILED {name}: {cause}", flush=True)
        if options.json:
            report.save(options.json, content)
    return int(bool(content["failures"]))


if __name__ == "__main__":
    sys.exit(main())
