"""Calls that differ only in their sizes, as a server's do with each new number of rows."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from gpuquant.backends.straight_line import Call, Specialize
from gpuquant.core.symbols import Trace

MISSES_BEFORE_TRACING = 8
"""A traced lowering costs about as much as this many plain ones."""
_MOST_MEMBERS = 16


class Family:
    """Each member is a traced lowering, which serves all sizes that lead to the same decisions."""

    def __init__(self) -> None:
        self._members: tuple[Specialize, ...] = ()
        self._misses: deque[Sequence[Any]] = deque(maxlen=MISSES_BEFORE_TRACING)

    def call_for(
        self, signatures: Sequence[Any], lower: Callable[[Sequence[Any], Trace], Specialize]
    ) -> Call:
        sizes: list[Any] = []
        for signature in signatures:
            if type(signature) is tuple:
                sizes += signature[2]
                sizes += (signature[3] and signature[3][0]) or ()
        for member in self._members:
            if call := member(sizes):
                return call

        trace, misses = Trace(), [*self._misses.copy()]
        if len(misses) < MISSES_BEFORE_TRACING or not sizes:
            self._misses.append(sizes)
            member = lower(signatures, trace)
        else:
            symbols = iter(trace.symbols(sizes, _varying(sizes, misses)))
            member = lower([_with_sizes(signature, symbols) for signature in signatures], trace)
            self._members = (member, *self._members[: _MOST_MEMBERS - 1])
            self._misses.clear()
        call = member(sizes)
        assert call is not None
        return call


def without_sizes(signature: Any) -> Any:
    """What the signatures of one family share."""
    if type(signature) is not tuple:
        return signature
    library, kind, shape, layout = signature
    return library, kind, type(shape), len(shape), layout and (not layout[0], *layout[1:])


def _varying(sizes: Sequence[Any], earlier: Sequence[Sequence[Any]]) -> list[bool]:
    return [
        type(size) is int and any(other[n] != size for other in earlier)
        for n, size in enumerate(sizes)
    ]


def _with_sizes(signature: Any, sizes: Iterator[Any]) -> Any:
    if type(signature) is not tuple:
        return signature
    library, kind, shape, layout = signature
    shape = getattr(shape, "_make", tuple)(islice(sizes, len(shape)))
    if layout and layout[0]:
        layout = (tuple(islice(sizes, len(shape))), *layout[1:])
    return library, kind, shape, layout
