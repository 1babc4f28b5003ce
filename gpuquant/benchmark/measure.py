"""Checks a workload's result, then times it beside a copy and its peers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from gpuquant import machine
from gpuquant.arrays import NUMPY
from gpuquant.benchmark.checks import Expected, check_peer, flatten
from gpuquant.benchmark.data import Inputs, native_library, nbytes
from gpuquant.benchmark.host_copy import Traffic
from gpuquant.benchmark.replay import CACHED_BYTES, Replayable, rotation
from gpuquant.benchmark.report import Row
from gpuquant.benchmark.timing import HostClock, Run, race
from gpuquant.benchmark.workloads import Tensor, Workload
from gpuquant.frameworks import locate
from gpuquant.testing import as_arrays
from gpuquant.testing.subject import describe


class Peer(NamedTuple):
    """Another way to do a workload."""

    name: str
    run: Run
    interface: str
    """The kind of array that it works on. gpuquant is timed on the same kind."""
    arguments: Sequence[Any]
    """The workload's, as that kind."""
    is_fused: bool = True
    """False for an expression that makes a pass over memory for each operator."""
    is_users: bool = False
    """A user's own function is checked strictly, and `--compare` watches its time too."""
    can_be_captured: bool = False


def _bytes(array: Any) -> bytes:
    return as_arrays(array)[0].tobytes()


@dataclass(frozen=True)
class Bench:
    clock: HostClock
    find_peers: Callable[[Inputs], Iterable[Peer]] = lambda inputs: ()
    rounds: int = 5
    seconds: float = 0.01

    def measure(self, workload: Workload) -> Row:
        inputs, library = Inputs(workload), native_library(self.clock.on_gpu)
        expected = Expected(inputs, self.clock.on_gpu)
        ours: dict[str, Run] = {library.name: partial(workload.call(), *inputs.on(library))}
        expected.check(result := ours[library.name]())
        read = sum(a.nbytes for a in workload.arguments if isinstance(a, Tensor))
        traffic = Traffic(read, nbytes(flatten(result)), workload.reads)
        replays = self.clock.on_gpu and workload.can_be_captured
        if replays:
            sets = [
                inputs.on(library),
                *(inputs.afresh(library) for _ in range(rotation(traffic.total) - 1)),
            ]
            call = workload.call()
            ours[library.name] = Replayable([partial(call, *own) for own in sets], traffic.total)
            ours[library.name]()

        peers: dict[str, tuple[HostClock, Run]] = {}
        traits, failures = {}, {}
        for peer in self.find_peers(inputs):
            try:
                check_peer(workload, peer.run(), result, peer.is_users)
                if peer.is_users and _bytes(peer.arguments[0]) != _bytes(
                    Inputs(workload).on(NUMPY)[0]
                ):
                    raise ValueError("it changes its input")
            except (
                Exception,
                SystemExit,
            ) as error:  # A peer's failure must not cost the others' figures.
                failures[peer.name] = describe(error)[:300]
                continue
            name, clock, interface = peer.name, self.clock, peer.interface
            if clock.on_gpu and locate("x", peer.arguments[0])[0].library.device is None:
                name, clock, interface = f"{name} (CPU)", HostClock(), library.name
            elif interface not in ours:
                ours[interface] = partial(workload.call(), *peer.arguments)
                expected.check(ours[interface]())
            # A peer has only one set of arrays, so only small inputs are replayed like for like.
            if replays and clock.on_gpu and peer.can_be_captured and traffic.total <= CACHED_BYTES:
                peers[name] = clock, Replayable([peer.run], traffic.total, interface == "torch")
            else:
                peers[name] = clock, peer.run
            traits[name] = {"on": interface, "fused": peer.is_fused} | (
                {"users": True} if peer.is_users else {}
            )
        del result  # Its memory is free for the timed calls.

        copies = {f"copy {n}": run for n, run in enumerate(self.clock.copies(traffic))}
        own = {f"ours {name}": run for name, run in ours.items()} | copies
        contenders = {name: (self.clock, run) for name, run in own.items()} | peers
        times = race(contenders, self.seconds, self.rounds)
        row = {
            "name": workload.name,
            "bytes": traffic.total,
            "ours": {name: times[f"ours {name}"] for name in ours},
            "copy": min(
                (times[name] for name in copies),
                key=lambda taken: taken.get("kernel", taken["call"]),
            ),
            "peers": {name: times[name] | traits[name] for name in peers},
        }
        if failures:
            row["failed_peers"] = failures
        return row | ({"card": machine.current_card()} if self.clock.on_gpu else {})
