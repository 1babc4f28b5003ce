"""Compares a backend with the NumPy reference, bit for bit."""

import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpuquant import testing
from gpuquant.arrays import NUMPY, cupy_arrays
from gpuquant.backends import use_backend
from gpuquant.backends.cpu.threads import get_num_threads
from gpuquant.testing.compare import as_arrays, show
from gpuquant.verify import (  # noqa: F401 (they register)
    affine_cases,
    batch_cases,
    definition_cases,
    format_cases,
    tensorflow_cases,
    view_cases,
)
from gpuquant.verify.case import CASES, Case, Defined, Trial, View
from gpuquant.verify.exhaustive import EXHAUSTIVE_CASES

__all__ = ["CASES", "EXHAUSTIVE_CASES", "Case", "Outcome", "run_case", "run_cases"]
_MOST_THREADS = 16
"""Each thread takes some hundreds of megabytes while it compiles or runs the reference."""


@dataclass(frozen=True)
class Outcome:
    name: str
    compared: int
    """The number of values that agreed."""
    seconds: float
    failure: str | None


def run_cases(cases: Sequence[Case], backend: str, seed: int) -> Iterator[Outcome]:
    """Yields the outcomes in order. Cases run in threads, since most time goes into compiling."""
    run = partial(run_case, backend=backend, seed=seed)
    # The first case runs alone, since CuPy loads NVRTC on first use.
    yield from map(run, cases[:1])
    # A new thread starts on the first GPU, so each is moved to this thread's.
    place = cupy_arrays.library() if backend == "cuda" else NUMPY

    def run_in_place(case: Case) -> Outcome:
        with place.current():
            return run(case)

    pool = ThreadPoolExecutor(min(get_num_threads(), _MOST_THREADS))
    try:
        yield from pool.map(run_in_place, cases[1:])
    finally:
        pool.shutdown(cancel_futures=True)


def run_case(case: Case, backend: str, seed: int) -> Outcome:
    """Stops at the case's first mismatch or error."""
    if backend not in ("cpu", "cuda"):
        raise ValueError(
            f"backend is {backend!r}; expected cpu or cuda, to compare with the reference"
        )
    start, compared, failure = time.perf_counter(), 0, None
    # A case gets the same inputs whichever others run.
    rng = np.random.default_rng([seed, zlib.crc32(case.name.encode())])
    upload = _upload if backend == "cuda" else np.asarray
    try:
        with use_backend("reference"):  # Generating ties calls the operation too.
            for item in case.trials(rng):
                trial, expected = (
                    item if isinstance(item, Defined) else (item, _call(item, np.asarray))
                )
                with use_backend(backend):
                    actual = _call(trial, upload)
                if mismatch := testing.find_mismatch(actual, expected):
                    failure = _explain(trial, mismatch, expected)
                    break
                compared += sum(array.size for array in as_arrays(expected))
    except Exception as error:  # One broken operation must not hide the verdict on the others.
        failure = f"{type(error).__name__}: {error}"
    if failure is None and not compared:
        failure = "nothing was compared"
    return Outcome(case.name, compared, time.perf_counter() - start, failure)


def _upload(array: Any) -> Any:
    return cupy_arrays.library().from_numpy(np.array(array, order="C"))


def _place(argument: Any, upload: Callable[[Any], Any]) -> Any:
    if isinstance(argument, View):
        return argument.view(upload(argument.base))
    if isinstance(argument, list):
        return [_place(item, upload) for item in argument]
    return upload(argument) if isinstance(argument, np.ndarray) else argument


def _call(trial: Trial, upload: Callable[[Any], Any]) -> Any:
    keywords = {name: _place(value, upload) for name, value in trial.keywords.items()}
    return trial.func(*_place(list(trial.args), upload), **keywords)


def _explain(trial: Trial, mismatch: testing.Mismatch, expected: Any) -> str:
    shape = as_arrays(expected)[mismatch.field].shape

    def describe(argument: Any) -> str:
        if isinstance(argument, list):
            return f"[{', '.join(map(describe, argument))}]"
        if not isinstance(argument, np.ndarray):
            return str(argument)
        summary = f"{argument.dtype}{list(argument.shape)}"
        if mismatch.index is None or argument.shape != shape:
            return summary
        return f"{summary} holding {show(argument[mismatch.index])} there"

    arguments = [describe(value) for value in _place(list(trial.args), np.asarray)]
    arguments += [f"{k}={describe(_place(v, np.asarray))}" for k, v in trial.keywords.items()]
    function = getattr(trial.func, "__name__", type(trial.func).__name__)
    return f"{mismatch.description}\nin {function}({', '.join(arguments)})"
