"""tf.quantization's quantized_concat."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from gpuquant.core.dtypes import float32, qint32, quint8
from gpuquant.core.geometry import Layout, Pitched
from gpuquant.core.operands import code_type
from gpuquant.core.options import check_count
from gpuquant.core.plan import Buffer, Dense, HostCall, Parameter, Plan, Scalar, Step
from gpuquant.core.ranges import Needs, take_range
from gpuquant.core.scheme import Scheme
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes import concat as schemes
from gpuquant.schemes import is_faulty


class QuantizedConcat(NamedTuple):
    output: Array
    output_min: Array
    output_max: Array


def quantized_concat(
    concat_dim: int,
    values: Sequence[Any],
    input_mins: Sequence[Any],
    input_maxes: Sequence[Any],
    name: str | None = None,
    *,
    out: Array = None,
) -> QuantizedConcat:
    """Join quantized tensors, moving their codes to one range that covers them all.

    Parameters
    ----------
    concat_dim : int
        The axis to join along, from 0 up.
    values : sequence of arrays
        Two or more, all quint8 or all qint32, and of one shape apart from that axis.
    input_mins, input_maxes : sequences of numbers or arrays
        The range of each.
    name : str, optional
        Ignored.
    out : array, optional
        Takes the codes.

    Returns
    -------
    output : array
    output_min, output_max : float32 arrays
        The common range. It starts at or below zero, and for qint32 is symmetric.

    Raises
    ------
    ValueError
        If the lengths or shapes disagree, or a range on the host is not finite.
    TypeError
        If the codes have another type.

    Examples
    --------
    >>> gq.quantized_concat(0, [np.uint8([255]), np.uint8([255])], [0, 0], [1, 5]).output
    array([ 51, 255], dtype=uint8)
    """
    if not 2 <= len(values) == len(input_mins) == len(input_maxes):
        raise ValueError(
            f"values, input_mins and input_maxes have {len(values)}, {len(input_mins)} and "
            f"{len(input_maxes)} items; expected the same number, at least 2"
        )
    operands = [*chain(*zip(values, input_mins, input_maxes, strict=True))]
    return _quantized_concat.run(operands, (concat_dim,), out)


@operation(
    QuantizedConcat,
    has_quantized_results=True,
    repeated_operands=("values", "input_mins", "input_maxes"),
)
def _quantized_concat(*operands: Spec, concat_dim: Any) -> Plan:
    values, shape = operands[::3], operands[0].shape
    code = code_type(values[0], (quint8, qint32))
    if not shape:
        raise ValueError("values[0] is a scalar; expected rank 1 or more")
    axis = check_count("concat_dim", concat_dim, 0, len(shape) - 1)
    before, after = shape[:axis], shape[axis + 1 :]
    steps: list[Step | HostCall] = []
    ranges = []
    for codes, low, high in zip(values, operands[1::3], operands[2::3], strict=True):
        code_type(codes, (code,))
        if (
            len(codes.shape) != len(shape)
            or codes.shape[:axis] + codes.shape[axis + 1 :] != before + after
        ):
            raise ValueError(
                f"{codes.name} has shape {codes.shape}; expected {shape}, apart from axis {axis}"
            )
        bounds, checks = take_range(low, high, (), Needs.FINITE_WIDTH)
        ranges.append(bounds)
        steps += checks
    scheme = schemes.concat(code)
    union = _add_union(steps, scheme, ranges)

    total, rows, inner = sum(v.shape[axis] for v in values), math.prod(before), math.prod(after)
    results = Buffer((*before, total, *after), code), Buffer((), float32), Buffer((), float32)
    start = 0
    for codes, own_range in zip(values, ranges, strict=True):
        geometry = Pitched(rows, codes.shape[axis] * inner, total * inner, start * inner)
        steps.append(Step(scheme, geometry, (Dense(codes, code),), (*own_range, *union), results))
        start += codes.shape[axis]
    return Plan(steps, results[:1], results[1:])


def _add_union(
    steps: list[Step | HostCall], scheme: Scheme, ranges: Sequence[Sequence[Parameter]]
) -> Sequence[Parameter]:
    """Adds the steps that find the range that covers all the others, and returns that range."""
    lows, highs = zip(*ranges, strict=True)
    union: Sequence[Parameter]
    if all(type(bound) is Scalar for bound in lows + highs):
        union = HostCall(min, lows), HostCall(max, highs)
        steps.append(HostCall(partial(_check_union, scheme), union))
        return union
    union, nothing = ranges[0], Buffer((0,), quint8)
    for other in ranges[1:]:
        wider = Buffer((), float32), Buffer((), float32)
        parameters = (*union, *other)
        steps.append(
            Step(schemes.RANGE_UNION, Layout(1, 1, 0), (nothing,), parameters, (nothing, *wider))
        )
        union = wider
    return union


def _check_union(scheme: Scheme, low: float, high: float) -> None:
    if not -1e38 < low <= high < 1e38 and is_faulty(scheme, low, high, low, high):
        raise ValueError(f"the inputs span [{low}, {high}]; expected a width that float32 can hold")
