"""Finds the range of float data."""

from functools import cache, partial
from typing import Any, NamedTuple

from gpuquant.arrays import Array
from gpuquant.call import Call
from gpuquant.dtypes import FLOATS, DType, arithmetic_type, float32
from gpuquant.lazy import is_lazy, on_dask
from gpuquant.reference import min_max as reference
from gpuquant.scheme import Scheme


class MinMax(NamedTuple):
    min: Array
    max: Array


def min_max(x: Any, axis: int | None = None) -> MinMax:
    """The least and greatest value, as float32, of the tensor or of each slice along `axis`.

    NaN is skipped, and a slice with no other value gets (0, 0). The result stays on the input's
    device, so `quantize(x, *min_max(x), T)` never blocks the host.
    """
    if is_lazy(x):
        return MinMax._make(on_dask().min_max(x, axis))
    call = Call("x", x, FLOATS, axis)
    return MinMax._make(call.export(call.run(min_max_scheme(call.dtype))))


@cache
def min_max_scheme(input: DType, finite_only: bool = False) -> Scheme:
    real = arithmetic_type(input)
    reports, size = (real, real), 2 * real.itemsize
    formula = partial(reference.min_max, finite_only=finite_only)
    return Scheme(
        "min_max", "MinMax", (real, finite_only), formula, input, None, (), reports, tally_size=size
    )


@cache
def running_min_max_scheme(input: DType, finite_only: bool) -> Scheme:
    """Takes and reports the extremes so far, which start as (inf, -inf)."""
    formula, bounds = (
        partial(reference.running_min_max, finite_only=finite_only),
        (float32, float32),
    )
    return Scheme(
        "min_max",
        "RunningMinMax",
        (finite_only,),
        formula,
        input,
        None,
        bounds,
        bounds,
        tally_size=8,
    )
