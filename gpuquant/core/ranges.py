"""Checks of a range's values. Those on a GPU cannot be read without blocking, and go unchecked."""

from collections.abc import Callable
from enum import Flag, auto
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import DType, float32
from gpuquant.core.operands import per_slice, refuse, rounded_to
from gpuquant.core.options import LARGE
from gpuquant.core.plan import Dense, HostCall, Scalar
from gpuquant.core.spec import Spec


class Needs(Flag):
    """What an operation asks of a range beyond finite bounds."""

    NOTHING = 0
    ORDER = auto()
    DISTINCT_BOUNDS = auto()
    FINITE_WIDTH = auto()
    ORDER_AND_WIDTH = ORDER | FINITE_WIDTH
    STRICT_ORDER_AND_WIDTH = ORDER_AND_WIDTH | DISTINCT_BOUNDS


def take_range(
    low: Spec, high: Spec, slices: tuple[int, ...], needs: Needs, dtype: DType = float32
) -> tuple[tuple[Scalar | Dense, Scalar | Dense], list[HostCall]]:
    """A range with one value for each slice: its two parameters, and the check that goes first."""
    bounds = per_slice(low, slices, dtype), per_slice(high, slices, dtype)
    return bounds, range_checks(bounds, needs, dtype)


def range_checks(
    bounds: tuple[Scalar | Dense, Scalar | Dense], needs: Needs, dtype: DType
) -> list[HostCall]:
    low, high = bounds[0].operand, bounds[1].operand
    if low.is_readable and high.is_readable:
        exact = partial(_check_exactly, (low.name, high.name), needs, dtype)
        return [HostCall(_screen(exact, on_arrays=type(bounds[0]) is Dense), bounds)]
    return [
        HostCall(partial(_finite, bound.operand.name, dtype), (bound,))
        for bound in bounds
        if bound.operand.is_readable
    ]


def _screen(exact: Callable[[Any, Any], None], on_arrays: bool) -> Callable[[Any, Any], None]:
    """The check that runs on every call. It leaves only ranges near a limit to the exact one."""

    def check_numbers(low: float, high: float) -> None:
        if not -LARGE < low < high < LARGE:
            exact(low, high)

    def check_arrays(low: NDArray[Any], high: NDArray[Any]) -> None:
        # On a few values, tobytes and argmin take a fifth of the time of all() and min().
        is_ordered = low.size and 0 not in (low < high).tobytes()
        if not (is_ordered and -LARGE < low.item(low.argmin()) < high.item(high.argmax()) < LARGE):
            exact(low, high)

    return check_arrays if on_arrays else check_numbers


def _finite(name: str, dtype: DType, bound: Any) -> None:
    values = rounded_to(dtype, bound)
    refuse(~np.isfinite(values), {name: values}, f"a finite {dtype} bound")


def _check_exactly(names: tuple[str, str], needs: Needs, dtype: DType, low: Any, high: Any) -> None:
    _finite(names[0], dtype, low)
    _finite(names[1], dtype, high)
    known = {names[0]: rounded_to(dtype, low), names[1]: rounded_to(dtype, high)}
    with np.errstate(over="ignore"):
        widths = known[names[1]] - known[names[0]]
    if Needs.ORDER in needs:
        refuse(widths < 0, known, f"{names[0]} <= {names[1]}")
    if Needs.DISTINCT_BOUNDS in needs:
        refuse(widths == 0, known, f"{names[0]} < {names[1]}")
    if Needs.FINITE_WIDTH in needs:
        refuse(np.isinf(widths), known, "a width that float32 can hold")
