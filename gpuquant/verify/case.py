"""What a case is, and the registry that an operation joins by adding one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuquant import testing
from gpuquant.core.dtypes import DType

Trial: TypeAlias = "partial[Any]"
"""One call. Its NumPy arguments move to the GPU when that is the backend under test."""
Rng: TypeAlias = np.random.Generator


class Defined(NamedTuple):
    """A call whose results are known without running it on the reference."""

    trial: Trial
    expected: tuple[NDArray[Any], ...]


_Trials = TypeVar("_Trials", bound=Callable[..., Iterator["Trial | Defined"]])


@dataclass(frozen=True)
class Case:
    name: str
    trials: Callable[[Rng], Iterator["Trial | Defined"]]


@dataclass(frozen=True)
class View:
    """An argument that is viewed only on the device, since an upload would make it contiguous."""

    base: NDArray[Any]
    view: Callable[[Any], Any]


CASES: list[Case] = []

SLICED_SHAPES = (
    ((5, 1000), 0),
    ((300, 49), 0),
    ((1100, 16), 0),
    ((2, 20011), 0),
    ((700, 3), 0),
    ((3, 5, 777), 1),
    ((9, 3, 4096), 1),
    ((67, 6, 7), 1),
    ((40, 9, 33), 1),
    ((5003, 3), -1),
    ((70, 64), -1),
    ((150, 328), -1),
    ((9, 4501), -1),
    ((1, 37), -1),
    ((4, 1, 9), 1),
    ((0, 3), 1),
    ((3, 0), 0),
    ((0, 3), 0),
)
"""Shapes and axes: first, middle and last, with few and many channels, odd and empty."""


def cases(**choices: tuple[Any, ...]) -> Callable[[_Trials], _Trials]:
    """Registers a generator of trials once for each combination of its keyword arguments."""

    def register(trials: _Trials) -> _Trials:
        for values in product(*choices.values()):
            name = "/".join([trials.__name__, *map(str, values)])
            CASES.append(Case(name, partial(trials, **dict(zip(choices, values, strict=True)))))
        return trials

    return register


def misaligned(shape: tuple[int, ...]) -> Callable[[Any], Any]:
    """A view of a longer, flat array that starts at its second element."""
    return lambda flat: flat[1 : 1 + math.prod(shape)].reshape(shape)


def probes(function: Callable[..., Any], low: float, high: float, dtype: DType) -> NDArray[Any]:
    """Hard inputs for a float function of a range: every 16-bit value, or ties and specials."""
    if dtype.itemsize == 2:
        return testing.every_value(dtype)
    # The probes reach to both sides of zero, since some operations mirror their range.
    reach = min(1.02 * max(abs(low), abs(high)) or 0.02, 3.4e38)
    ends = testing.neighbours(np.array([low, high], dtype), 1)
    ends = ends[(ends == 0) | (np.abs(ends) > 1e-300)]
    steps = testing.ties(function, -reach, reach, 520, dtype)
    return np.concatenate([steps, ends, testing.special_values(dtype)])


def all_codes(rng: Rng, dtype: DType) -> NDArray[Any]:
    """Every code of a narrow type, or the ends and a spread of magnitudes of a 32-bit one."""
    if dtype.itemsize <= 2:
        return testing.every_value(dtype)
    ends = np.r_[-(2**31) : -(2**31) + 200, -200:200, 2**31 - 200 : 2**31]
    spread = rng.integers(-(2**31), 2**31, 4000) >> rng.integers(0, 24, 4000)
    return np.concatenate([ends, spread]).astype(dtype)


def noise(rng: Rng, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(3 * rng.standard_normal(shape)).astype(dtype)


def sliced(
    rng: Rng, dtype: DType
) -> Iterator[tuple[NDArray[Any], int, NDArray[Any], NDArray[Any]]]:
    """Data, an axis, and a different range for each slice."""
    for shape, axis in SLICED_SHAPES:
        low, high = rng.uniform(0.5, 6, (2, shape[axis])).astype(np.float32)
        yield noise(rng, shape, dtype), axis, -low, high


def sizes_and_views(rng: Rng, dtype: DType) -> Iterator[NDArray[Any] | View]:
    # The last is large enough for two passes on a GPU and two threads on the host.
    for size in (*testing.BOUNDARY_SIZES, 270_001):
        yield noise(rng, (size,), dtype)
    for view in testing.AWKWARD_VIEWS.values():
        yield View(noise(rng, (67, 131), dtype), view)
