"""Chooses a backend for a job, and overlaps the job's reading, work and writing in threads."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import gpuquant as gq

_Result = TypeVar("_Result")
_SEARCHED_BYTES_PER_SECOND, _GPU_START_SECONDS = 1e9, 2
"""How fast one CPU thread searches for scales, and the time to start CUDA with cached kernels."""
_MOST_WORKERS = 16


def fastest_backend(nbytes: int, searches: bool) -> str:
    """Without a search a CPU keeps up with the files, and a GPU would only add two copies."""
    seconds = searches * nbytes / _SEARCHED_BYTES_PER_SECOND / gq.get_num_threads()
    names = ("cuda", "cpu") if seconds > _GPU_START_SECONDS else ("cpu", "cuda")
    return next((name for name in names if gq.backend_status(name).available), "reference")


class Workers(NamedTuple):
    backend: str
    number: int
    threads_each: int
    elements: int
    """About how many elements a worker converts at once."""

    @classmethod
    def for_job(cls, backend: str, holds_whole_layers: bool = False) -> "Workers":
        threads = gq.get_num_threads()
        if holds_whole_layers:  # Two workers keep only a few layers in memory.
            return cls(backend, 2, threads, 1 << 24)
        count = min(max(threads, 2), _MOST_WORKERS)
        # On a CPU, a piece stays in its core's cache from the read until the write.
        return cls(backend, count, max(threads // count, 1), 1 << (23 if backend == "cuda" else 19))

    def run(self, tasks: Iterable[Callable[[], _Result]]) -> Generator[_Result, None, None]:
        """Yields the tasks' results in order. Once the generator is closed, no task still runs."""

        def call(task: Callable[[], _Result]) -> _Result:
            with gq.use_backend(self.backend):
                return task()

        pool, threads = ThreadPoolExecutor(self.number), gq.get_num_threads()
        gq.set_num_threads(self.threads_each)
        try:
            yield from pool.map(call, tasks)
        finally:
            pool.shutdown(cancel_futures=True)
            gq.set_num_threads(threads)
