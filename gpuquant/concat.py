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
    if not call.shape:
        raise ValueError("values[0] is a scalar; expected rank 1 or more")
    axis = int(check_count("concat_dim", concat_dim, 0, len(call.shape) - 1))
    before, after = call.shape[:axis], call.shape[axis + 1 :]
    inputs, ranges = [call.input], []
    for index in range(1, len(values)):
        inputs.append(_take_input(call, _names(index)[0], values[index], before, after))
    for index, low in enumerate(input_mins):
        ranges.append(
            take_range(call, _names(index)[1], low, input_maxes[index], Needs.FINITE_WIDTH)
        )
    scheme, union = _scheme(call.dtype), _union(call, ranges)

    sizes = [codes.shape[axis] for codes in inputs]
    results = call.allocate(scheme, (*before, total := sum(sizes), *after), out)
    rows, inner, start = math.prod(before), math.prod(after), 0
    for codes, size, own_range in zip(inputs, sizes, ranges, strict=True):
        geometry = Pitched(rows, size * inner, total * inner, start * inner)
        call.backend.run(scheme, geometry, call.library, (codes,), (*own_range, *union), results)
        start += size
    return QuantizedConcat._make(call.export(results, out))


@cache
def _names(index: int) -> tuple[str, tuple[str, str]]:
    return f"values[{index}]", (f"input_mins[{index}]", f"input_maxes[{index}]")


def _take_input(
    call: Call, argument: str, value: Any, before: tuple[int, ...], after: tuple[int, ...]
) -> Array:
    library, codes = locate(argument, value, codes=True)
    dtype, shape, axis = library.dtype(codes), codes.shape, len(before)
    if dtype != call.dtype and dtype.newbyteorder("=") != call.dtype:
        raise TypeError(f"{argument} has dtype {dtype}; expected {call.dtype}")
    if len(shape) != len(call.shape) or shape[:axis] != before or shape[axis + 1 :] != after:
        raise ValueError(
            f"{argument} has shape {tuple(shape)}; "
            f"expected {tuple(call.shape)}, apart from axis {axis}"
        )
    return call.adopt(argument, value, call.dtype)


def _union(call: Call, ranges: list[tuple[Parameter, Parameter]]) -> Sequence[Parameter]:
    lows, highs = zip(*ranges, strict=True)
    if {*map(type, lows + highs)} == {float}:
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
