"""Checks a workload's result, then times it beside a copy and its peers."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from bench import machine
from bench.checks import Expected, check_peer, flatten
from bench.data import Inputs, native_library, nbytes, torch_library
from bench.peers import Setting, peers_for
from bench.timing import HostClock, Run, race
from bench.workloads import OPERATIONS, Tensor, Workload, preprocessor
from gpuquant import testing
from gpuquant.arrays import Library
from gpuquant.backends.cuda.uploads import Copier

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
        libraries = [native_library(on_gpu)]
        if with_torch and find_spec("torch"):
            import torch

            if not on_gpu or torch.cuda.is_available():
                libraries.append(torch_library(on_gpu))
        return libraries

    def free_memory(self) -> None:
        """CuPy and torch each keep a pool that the other cannot use."""
        self.clock.free_memory()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()

    def measure(self, workload: Workload, with_torch: bool) -> Row:
        inputs = Inputs(workload)
        ours: dict[str, tuple[HostClock, Run]] = {}
        for library in self.libraries(with_torch):
            run = partial(workload.call(), *inputs.on(library))
            Expected(inputs, library).check(result := run())
            ours[library.name] = self.clock, run
        read = sum(a.nbytes for a in workload.arguments if isinstance(a, Tensor))
        traffic = read * OPERATIONS[workload.operation].reads + nbytes(flatten(result))
        peers, failures = self._sound_peers(inputs, result)
        del result  # Its memory is free for the timed calls.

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
        self, inputs: Inputs, ours: Any
    ) -> tuple[dict[str, tuple[HostClock, Run]], dict[str, str]]:
        peers, failures = {}, {}
        host = HostClock(self.setting.threads)
        for peer in self.find_peers(inputs, self.setting):
            try:
                check_peer(inputs.workload, peer.run(), ours)
            except Exception as error:  # A peer's failure must not cost the others' figures.
                failures[peer.name] = f"{type(error).__name__}: {error}"[:200]
                continue
            label = f"{peer.name} (CPU)" if self.setting.on_gpu and not peer.on_gpu else peer.name
            peers[label] = self.clock if peer.on_gpu else host, peer.run
        return peers, failures

    def measure_stream(self, size: int, batches: int = 12) -> Row:
        """Host batches through Preprocessor.stream, beside the two copies that bound it."""
        workload = Workload("images", "NCHW", size)
        (batch,), prepare = Inputs(workload).on(native_library(False)), preprocessor(workload)
        testing.assert_same_bits(next(prepare.stream([batch])), prepare(batch))
        library, copier = native_library(True), Copier()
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
        # A matrix, since the command leaves a vector as it is.
        x = Inputs(Workload("quantize SCALED", "first axis", size)).on(native_library(False))[0]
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
        return {
            "name": Workload("command line", "tensor", size).name,
            "bytes": 5 * size,
            "ours": {"file": times["ours"]},
            "copy": times["copy"],
            "peers": {},
        }


def _repeat(count: int, function: Callable[..., Any], *arguments: Any) -> None:
    for _ in range(count):
        function(*arguments)
