"""Checks a workload's result, then times it beside a copy and its peers."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuquant as gq
from bench import data, machine
from bench.peers import Peer, Setting, peers_for
from bench.timing import HostClock, Run, race
from bench.workloads import OPERATIONS, Workload, preprocessor
from gpuquant import driver, testing
from gpuquant.arrays import NUMPY, Library, locate

Row = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    clock: HostClock
    setting: Setting
    seconds: float = 0.01
    rounds: int = 3
    find_peers: Callable[..., Any] = peers_for

    def libraries(self, with_torch: bool) -> list[Library]:
        on_gpu = self.setting.on_gpu
        libraries = [driver.load().library(driver.load().current_device()) if on_gpu else NUMPY]
        if with_torch and find_spec("torch"):
            import torch

            if not on_gpu or torch.cuda.is_available():
                libraries.append(locate("x", torch.empty(0, device="cuda" if on_gpu else "cpu"))[0])
        return libraries

    def free_memory(self) -> None:
        """CuPy and torch each keep a pool that the other cannot use."""
        self.clock.free_memory()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()

    def measure(self, workload: Workload, with_torch: bool) -> Row:
        arguments = data.generate(workload.arguments)
        # The reference is too slow for the largest inputs; there the host loops check the GPU.
        with gq.use_backend(
            "cpu" if self.setting.on_gpu and workload.size > 1 << 20 else "reference"
        ):
            expected = flatten(workload.call()(*arguments))
        read = sum(a.nbytes for a in arguments if isinstance(a, np.ndarray))
        traffic = read * OPERATIONS[workload.operation].reads + sum(a.nbytes for a in expected)

        ours: dict[str, tuple[HostClock, Run]] = {}
        for library in self.libraries(with_torch):
            run = partial(workload.call(), *data.place(library, workload.arguments, arguments))
            testing.assert_same_bits(flatten(run()), expected)
            ours[library.name] = self.clock, run
        peers, failures = self._sound_peers(workload, arguments, expected[0])
        copy = {"copy": (self.clock, self.clock.copy(traffic))}
        times = race(
            {f"ours {name}": run for name, run in ours.items()} | copy | peers,
            self.seconds,
            self.rounds,
        )
        row = {
            "name": workload.name,
            "bytes": traffic,
            "ours": {name: times[f"ours {name}"] for name in ours},
            "copy": times["copy"],
            "peers": {name: times[name] for name in peers},
        }
        if failures:
            row["failed_peers"] = failures
        return row | ({"card": machine.card()} if self.setting.on_gpu else {})

    def _sound_peers(
        self, workload: Workload, arguments: Sequence[Any], expected: NDArray[Any]
    ) -> tuple[dict[str, tuple[HostClock, Run]], dict[str, str]]:
        peers, failures = {}, {}
        host = HostClock(self.setting.threads)
        for peer in self.find_peers(workload, arguments, self.setting):
            try:
                check_peer(workload, peer, expected)
            except Exception as error:  # A peer's failure must not cost the others' figures.
                failures[peer.name] = f"{type(error).__name__}: {error}"[:200]
                continue
            label = f"{peer.name} (CPU)" if self.setting.on_gpu and not peer.on_gpu else peer.name
            peers[label] = self.clock if peer.on_gpu else host, peer.run
        return peers, failures

    def measure_stream(self, size: int, batches: int = 12) -> Row:
        """Host batches through Preprocessor.stream, beside the two copies that bound it."""
        workload, gpu = Workload("images", "NCHW", size), driver.load()
        (batch,), prepare = data.generate(workload.arguments), preprocessor(workload)
        testing.assert_same_bits(next(prepare.stream([batch])), prepare(batch))
        library, copier = gpu.library(gpu.current_device()), gpu.copier(gpu.current_device())
        pinned, target = (
            copier.pinned(batch.size, batch.dtype),
            library.empty((batch.size,), batch.dtype),
        )
        contenders: dict[str, Run] = {
            "stream": lambda: sum(1 for _ in prepare.stream([batch] * batches)),
            "host": partial(_repeat, batches, np.copyto, pinned, batch.ravel()),
            "upload": partial(_repeat, batches, copier.upload, target, pinned, library),
        }
        times = race(
            {name: (self.clock, run) for name, run in contenders.items()}, self.seconds, self.rounds
        )
        calls = {
            name: {key: taken[key] for key in ("call", "call_spread")}
            for name, taken in times.items()
        }
        slower = max(calls["host"], calls["upload"], key=lambda taken: taken["call"])
        name = workload.name.replace("images", "stream")
        return {
            "name": name,
            "bytes": batches * batch.nbytes,
            "ours": {"NumPy": calls["stream"]},
            "copy": slower,
            "peers": {},
        }

    def measure_command(self, size: int) -> Row:
        """`gpuquant quantize` as a whole process, beside a copy of the file."""
        workload = Workload("quantize SCALED", "tensor", size)
        x = data.generate(workload.arguments)[0]
        with tempfile.TemporaryDirectory() as directory:
            source, target = Path(directory, "x.npy"), Path(directory, "out.safetensors")
            np.save(source, x)
            backend = "cuda" if self.setting.on_gpu else "cpu"
            command = [
                sys.executable,
                "-m",
                "gpuquant",
                "quantize",
                source,
                target,
                "--backend",
                backend,
            ]
            run = partial(subprocess.run, command, check=True, capture_output=True)
            run()
            host = HostClock(1)
            copy = (host, lambda: Path(directory, "copy").write_bytes(source.read_bytes()))
            times = race({"ours": (host, run), "copy": copy}, 0, self.rounds)
        name = workload.name.replace("quantize SCALED", "command line")
        return {
            "name": name,
            "bytes": 5 * size,
            "ours": {"file": times["ours"]},
            "copy": times["copy"],
            "peers": {},
        }


def _repeat(count: int, function: Callable[..., Any], *arguments: Any) -> None:
    for _ in range(count):
        function(*arguments)


def flatten(result: Any) -> tuple[NDArray[Any], ...]:
    if isinstance(result, gq.calibrate.Calibrator):
        result = result.range()
    if isinstance(result, list | tuple):
        return tuple(array for part in result for array in flatten(part))
    return tuple(testing.as_arrays(result))


def check_peer(workload: Workload, peer: Peer, expected: NDArray[Any]) -> None:
    """A peer may round differently, but must do the same job."""
    result = peer.run()
    while isinstance(result, list | tuple):
        result = result[0]
    if workload.operation == "calibrate":  # Histograms with other bins cannot be compared.
        return
    (actual,) = testing.as_arrays(result)
    if "fp8" in workload.operation:
        actual = actual.view(np.uint8)
    found, wanted = (array.ravel()[: 1 << 20].astype(np.float64) for array in (actual, expected))
    differs = np.abs(found - wanted) > (1 if expected.dtype.kind in "iu" else 0.05)
    if actual.size != expected.size or differs.mean() > 0.01:
        raise ValueError("its result is not ours")
