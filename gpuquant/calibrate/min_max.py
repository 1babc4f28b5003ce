"""Finds the range of data: for the caller, or as the first pass of another operation."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from gpuquant.core.dtypes import DType
from gpuquant.core.geometry import Slicing
from gpuquant.core.operands import slice_along, value_type
from gpuquant.core.plan import Parameter, Plan, Step, Summary, plan_of, sweep
from gpuquant.core.scheme import Scheme
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes import min_max as schemes


class MinMax(NamedTuple):
    min: Array
    max: Array


def min_max(x: Any, axis: int | None = None) -> MinMax:
    """Find the least and the greatest value of a tensor, or of each slice.

    The result stays on the input's device, so `quantize(x, *min_max(x), T)` never blocks the host.

    Parameters
    ----------
    x : array
        Real values. NaN is skipped, and infinities are not.
    axis : int, optional
        Find a range for each index of this axis.

    Returns
    -------
    min, max : float32 arrays
        Of shape (), or (x.shape[axis],). A slice with no value but NaN gets (0, 0).

    Raises
    ------
    TypeError
        If `x` does not hold real values.
    ValueError
        If `x` has no such axis.

    Examples
    --------
    >>> gq.min_max([[1, 5], [-2, np.nan]], axis=0)
    MinMax(min=array([ 1., -2.], dtype=float32), max=array([ 5., -2.], dtype=float32))
    """
    return _min_max.run((x,), (axis,))


@operation(MinMax)
def _min_max(x: Spec, sample: Spec | None = None, *, axis: Any) -> Plan:
    slicing, dtype = slice_along(x, axis), value_type(x)
    step = range_pass(schemes.find(dtype, False), slicing, x, sample, (0.0,))
    return plan_of(step, slicing, summary=extremes(dtype, finite_only=False))


def range_pass(
    scheme: Scheme, slicing: Slicing, x: Spec, sample: Spec | None, parameters: Sequence[Parameter]
) -> Step:
    """A reduction that depends only on each slice's extremes.

    If `x` is one part of a larger tensor, `sample` has the extremes of the whole, in columns.
    """
    if sample is None:
        return sweep(scheme, slicing, (x,), parameters)
    columns = Slicing(sample.shape, None if slicing.axis is None else 1)
    return sweep(scheme, columns, (sample,), parameters)


def extremes(dtype: DType, *, finite_only: bool) -> Summary:
    """The summary by which Dask finds a range_pass's extremes across chunks."""
    return partial(_summarize, dtype, finite_only)


def _summarize(dtype: DType, finite_only: bool, part: Array, axis: int | None) -> Sequence[Array]:
    return _extremes.run((part,), (axis, dtype, finite_only))


@operation(MinMax, is_traceable=False)
def _extremes(x: Spec, *, axis: Any, dtype: DType, finite_only: bool) -> Plan:
    # A slice with no value gets NaN, which the reduction over all the parts skips in turn.
    if_none = 0.0 if dtype.kind in "iu" else math.nan
    slicing = slice_along(x, axis)
    return plan_of(sweep(schemes.find(dtype, finite_only), slicing, (x,), (if_none,)), slicing)
