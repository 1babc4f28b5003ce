"""tf.quantization's quantized_concat."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from gpuquant.arrays import Array, locate
from gpuquant.backends.protocol import Parameter
from gpuquant.call import Call
from gpuquant.dtypes import DType, float32, qint32, quint8
from gpuquant.geometry import Pitched
from gpuquant.parameters import Needs, check_count, is_faulty, take_range
from gpuquant.reference import concat as reference
from gpuquant.scheme import Scheme

_RANGE = (float32, float32)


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
    """Joins quint8 or qint32 tensors, moving their codes to a range that covers them all.

    That range starts at or below zero, and for qint32 is symmetric. `name` is ignored.
    """
    if not 2 <= len(values) == len(input_mins) == len(input_maxes):
        raise ValueError(
            f"values, input_mins and input_maxes have {len(values)}, {len(input_mins)} and "
            f"{len(input_maxes)} items; expected the same number, at least 2"
        )
    call = Call("values[0]", values[0], (quint8, qint32))
    axis = int(check_count("concat_dim", concat_dim, 0, len(call.shape) - 1))
    inputs = [call.input, *(_take_input(call, axis, n, values[n]) for n in range(1, len(values)))]
    ranges = [
        take_range(call, (f"input_mins[{n}]", f"input_maxes[{n}]"), low, high, Needs.FINITE_WIDTH)
        for n, (low, high) in enumerate(zip(input_mins, input_maxes, strict=True))
    ]
    scheme, union = _scheme(call.dtype), _union(call, ranges)

    library = call.library
    before, after = call.shape[:axis], call.shape[axis + 1 :]
    shape = (*before, sum(codes.shape[axis] for codes in inputs), *after)
    output = (
        library.empty(shape, call.dtype) if out is None else call.writable(out, shape, call.dtype)
    )
    reports = [library.empty((), float32), library.empty((), float32)]
    rows, start = output.reshape(math.prod(before), math.prod(shape[axis:])), 0
    for codes, own_range in zip(inputs, ranges, strict=True):
        length = math.prod(codes.shape[axis:])
        results = (rows[:, start : start + length], *reports)
        geometry = Pitched(len(rows), length, rows.shape[1])
        call.backend.run(scheme, geometry, library, (codes,), (*own_range, *union), results)
        start += length
    return QuantizedConcat._make(call.export([output, *reports], out))


def _take_input(call: Call, axis: int, index: int, value: Any) -> Array:
    argument = f"values[{index}]"
    library, codes = locate(argument, value)
    if library.dtype(codes).newbyteorder("=") != call.dtype:
        raise TypeError(f"{argument} has dtype {library.dtype(codes)}; expected {call.dtype}")
    shape, first = tuple(codes.shape), tuple(call.shape)
    if (
        len(shape) != len(first)
        or shape[:axis] + shape[axis + 1 :] != first[:axis] + first[axis + 1 :]
    ):
        raise ValueError(f"{argument} has shape {shape}; expected {first}, apart from axis {axis}")
    return call.adopt(argument, value, call.dtype)


def _union(call: Call, ranges: list[tuple[Parameter, Parameter]]) -> Sequence[Parameter]:
    lows, highs = zip(*ranges, strict=True)
    if all(type(bound) is float for bound in lows + highs):
        low, high = min(lows), max(highs)
        if max(-low, high) > 1e38 and is_faulty(call, _scheme(call.dtype), (low, high) * 2):
            raise ValueError(
                f"the inputs span [{low}, {high}]; expected a width that float32 can hold"
            )
        return low, high
    union: Sequence[Parameter] = ranges[0]
    nothing = call.library.empty((0,), quint8)
    for other in ranges[1:]:
        wider = [call.library.empty((), float32), call.library.empty((), float32)]
        call.backend.run(
            _UNION, (1, 1, 0), call.library, [nothing], (*union, *other), [nothing, *wider]
        )
        union = wider
    return union


_UNION = Scheme(
    "concat", "RangeUnion", (), reference.range_union, quint8, quint8, _RANGE * 2, _RANGE
)


@cache
def _scheme(code: DType) -> Scheme:
    return Scheme("concat", "Concat", (code,), reference.concat, code, code, _RANGE * 2, _RANGE)
