"""Measures how far a restored tensor is from its original, on the device that holds both."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from gpuquant.core.geometry import Slicing
from gpuquant.core.plan import Plan, plan_of, sweep
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes.difference import difference


class Error(NamedTuple):
    squared: float
    signal: float
    """The sum of the original's squares. It is finite exactly if all its values are."""
    largest: float


def sums(original: Array, restored: Array) -> tuple[Array, Array, Array]:
    """The sum of squared errors, the sum of squared originals, and the largest squared error."""
    return _difference.run((original, restored), ())


def measure(original: Array, restored: Array) -> Error:
    squared, signal, largest = (sum.item() for sum in sums(original, restored))
    return Error(squared, signal, math.sqrt(largest))


def relative(parts: Iterable[Error]) -> float:
    """The norm of a tensor's error over the tensor's norm, from the errors of its parts."""
    squared, signal, _ = map(sum, zip(*parts, strict=True))
    return math.sqrt(squared / signal) if signal else 0.0


@operation(tuple, is_traceable=False)
def _difference(original: Spec, restored: Spec) -> Plan:
    whole = Slicing(original.shape)
    return plan_of(sweep(difference(original.dtype), whole, (original, restored)), whole)
