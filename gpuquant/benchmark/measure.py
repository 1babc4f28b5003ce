"""Checks a workload's result, then times it beside a copy and its peers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

from gpuquant import machine
from gpuquant.arrays import Library
from gpuquant.benchmark.checks import Expected, check_peer, flatten
from gpuquant.benchmark.data import Inputs, native_library, nbytes
from gpuquant.benchmark.host_copy import Traffic
from gpuquant.benchmark.replay import CACHED_BYTES, Replayable, rotation
from gpuquant.benchmark.report import Row
from gpuquant.benchmark.timing import HostClock, Run, race
from gpuquant.benchmark.workloads import Tensor, Workload
from gpuquant.frameworks import locate
from gpuquant.testing.subject import describe


class Peer(NamedTuple):
    """Another way to do a workload."""

    name: str
    run: Run
    interface: str
    """The kind of array that it works on. gpuquant is timed on the same kind."""
    arguments: Sequence[Any]
    """The workload's arguments, as that kind of array."""
    is_fused: bool = True
    """False for an expression that makes a pass over memory for each operator."""
    can_be_captured: bool = False
    bind: Callable[[Sequence[Any]], Run] | None = None
    """For a user's own function, this makes the same call on other arguments.

    That function has been checked under its own convention, and `--compare` watches its time too.
    """


@dataclass(frozen=True)
class Bench:
    clock: HostClock
    find_peers: Callable[[Inputs], Iterable[Peer]] = lambda inputs: ()
    rounds: int = 5
    seconds: float = 0.01
    replays: bool = True
    """False beside a user's function that no graph can hold, so that both are timed alike."""

    def measure(self, workload: Workload) -> Row:
        inputs, library = Inputs(workload), native_library(self.clock.on_gpu)
        expected, call = Expected(inputs, self.clock.on_gpu), workload.call()
        expected.check(result := call(*inputs.on(library)))
        read = sum(a.nbytes for a in workload.arguments if isinstance(a, Tensor))
        traffic = Traffic(read, nbytes(flatten(result)), workload.reads)
        replays = self.clock.on_gpu and workload.can_be_captured and self.replays

        def bind_ours(arguments: Sequence[Any]) -> Run:
            return partial(call, *arguments)

        @cache
        def sets(on: Library) -> list[list[Any]]:
            return [inputs.on(on), *(inputs.afresh(on) for _ in range(rotation(traffic.total) - 1))]

        def in_turns(bind: Callable[[Sequence[Any]], Run], on: Library) -> Run:
            return Replayable([*map(bind, sets(on))], traffic.total, on.name == "torch")

        first = in_turns(bind_ours, library) if replays else bind_ours(inputs.on(library))
        ours = {library.name: first}
        peers: dict[str, tuple[HostClock, Run]] = {}
        traits, failures = {}, {}
        for peer in self.find_peers(inputs):
            try:
                if peer.bind:
                    peer.run()
                else:
                    check_peer(workload, peer.run(), result)
            except (Exception, SystemExit) as error:  # A failed peer stops no other.
                failures[peer.name] = describe(error)[:300]
                continue
            name, clock, interface, run = peer.name, self.clock, peer.interface, peer.run
            on = locate("x", peer.arguments[0])[0].library
            if clock.on_gpu and on.device is None:
                name, clock, interface = f"{name} (CPU)", HostClock(), library.name
            elif interface not in ours:
                # A new call, since a calibrator remembers what the last check gave it.
                ours[interface] = partial(workload.call(), *peer.arguments)
                expected.check(ours[interface]())
            is_replayed = replays and clock.on_gpu
            if is_replayed and peer.bind:
                run, ours[interface] = in_turns(peer.bind, on), in_turns(bind_ours, on)
            # A peer without `bind` has only one set of arrays, so its replay is a fair match only
            # for inputs that stay in L2 anyway.
            elif is_replayed and peer.can_be_captured and traffic.total <= CACHED_BYTES:
                run = Replayable([run], traffic.total, interface == "torch")
            peers[name] = clock, run
            traits[name] = {"on": interface, "fused": peer.is_fused}
            traits[name] |= {"users": True} if peer.bind else {}
        del result  # This frees its memory for the timed calls.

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
