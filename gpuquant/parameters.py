"""Checks of ranges, scales and options. What lies on a device cannot be read without blocking."""

import math
import operator
from collections.abc import Collection, Sequence
from enum import Flag, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import NUMPY, locate
from gpuquant.backends import REFERENCE
from gpuquant.backends.protocol import Parameter
from gpuquant.call import Call
from gpuquant.dtypes import DType, float32, is_real
from gpuquant.scheme import Scheme

_PLAIN = 1e30
"""Bounds below this are far from any overflow."""
_SCALARS = (float, int, np.float32, np.float64)


class Needs(Flag):
    """What an operation asks of a range beyond finite bounds."""

    NOTHING = 0
    ORDER = auto()
    DISTINCT_BOUNDS = auto()
    FINITE_WIDTH = auto()
    ORDER_AND_WIDTH = ORDER | FINITE_WIDTH
    STRICT_ORDER_AND_WIDTH = ORDER_AND_WIDTH | DISTINCT_BOUNDS


def take_range(
    call: Call,
    names: tuple[str, str],
    low: Any,
    high: Any,
    needs: Needs,
    dtype: DType = float32,
) -> tuple[Parameter, Parameter]:
    """A range with one value for each slice, checked if it is on the host."""
    if not call.slices_shape:
        if type(low) is not float:
            low = _plain_number(low)
        if type(high) is not float:
            high = _plain_number(high)
        if type(low) is float is type(high) and -_PLAIN < low < high < _PLAIN:
            return low, high
    if call.holds(names[0], low, dtype) and call.holds(names[1], high, dtype):
        library = call.library
        if library.device is not None:
            return low, high
        least, most = library.to_numpy(low), library.to_numpy(high)
        is_ordered = 0 < least.size == np.count_nonzero(least < most)
        if is_ordered and -_PLAIN < least.item(least.argmin()) < most.item(most.argmax()) < _PLAIN:
            return (low, high) if call.slices_shape else (least.item(), most.item())

    lows, highs = host_values(call, names[0], low, dtype), host_values(call, names[1], high, dtype)
    check_range(names, lows, highs, needs)
    return take(call, names[0], low, lows, dtype), take(call, names[1], high, highs, dtype)


def host_values(call: Call, argument: str, value: Any, dtype: DType) -> NDArray[Any] | None:
    """Checks a parameter's type and shape, and returns its values unless they stay on a GPU."""
    library, array = locate(argument, value)
    if not is_real(library.dtype(array)):
        raise TypeError(f"{argument} has dtype {library.dtype(array)}; expected real numbers")
    shape = tuple(array.shape)
    if shape != call.slices_shape and not math.prod(shape) == 1 == math.prod(call.slices_shape):
        expected = (
            f"shape {call.slices_shape}" if call.slices_shape else "one value without an axis"
        )
        raise ValueError(f"{argument} has shape {shape}; expected {expected}")
    if library.device is not None and call.home.device is not None:
        return None
    return NUMPY.dense(library.to_numpy(array), dtype)


def take(
    call: Call, argument: str, value: Any, on_host: NDArray[Any] | None, dtype: DType
) -> Parameter:
    """A parameter as a backend takes it. `on_host` is what host_values returned."""
    if on_host is None:
        return call.adopt(argument, value, dtype)
    return float(on_host.item()) if on_host.size == 1 else call.adopt(argument, on_host, dtype)


def refuse(where: NDArray[np.bool_], values: dict[str, NDArray[Any]], expected: str) -> None:
    """Raises for the first slice that `where` marks."""
    if where.any():
        index = int(np.argmax(where))
        place = f"[{index}]" if where.size > 1 else ""
        found = " and ".join(
            f"{name}{place} is {array.flat[index]!s}" for name, array in values.items()
        )
        raise ValueError(f"{found}; expected {expected}")


def is_faulty(call: Call, scheme: Scheme, parameters: Sequence[Parameter]) -> bool:
    """Whether the scheme's constants overflow, for host parameters that its reference can read."""
    if call.library.device is not None and not all(type(p) is float for p in parameters):
        return False
    assert scheme.output is not None
    slices = call.layout[1]
    host = [p if type(p) is float else call.library.to_numpy(p) for p in parameters]
    results = [np.empty(0, scheme.output), *(np.empty(slices, d) for d in scheme.reports)]
    REFERENCE.run(scheme, (0, slices, 0), NUMPY, [np.empty(0, scheme.input)], host, results)
    return bool(np.isnan(results[1]).any())


def check_choice(argument: str, value: Any, accepted: Collection[str]) -> None:
    if value not in accepted:
        raise ValueError(f"{argument} is {value!r}; expected one of {', '.join(accepted)}")


def check_flag(argument: str, value: Any) -> float:
    """A boolean option as a scheme's parameter."""
    if value is False or value is True or (isinstance(value, int | np.generic) and value in (0, 1)):
        return 1.0 if value else 0.0
    raise TypeError(f"{argument} is {value!r}; expected True or False")


def check_count(argument: str, value: Any, least: int, most: int) -> float:
    """An integer option as a scheme's parameter."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{argument} is {value!r}; expected an integer")
    count = operator.index(value)
    if not least <= count <= most:
        raise ValueError(f"{argument} is {count}; expected {least} to {most}")
    return float(count)


def check_number(argument: str, value: Any) -> float:
    number = value if type(value) is float else _plain_number(value)
    if type(number) is not float:
        if not isinstance(value, np.integer | np.floating):
            raise TypeError(f"{argument} is {value!r}; expected a number")
        number = float(value)
    if not -_PLAIN < number < _PLAIN:
        raise ValueError(f"{argument} is {value!r}; expected a magnitude below {_PLAIN}")
    return number


def _plain_number(value: Any) -> Any:
    """A host scalar as a Python float, and anything else as it is."""
    kind = type(value)
    if kind in _SCALARS or (kind is np.ndarray and not value.shape and value.dtype.kind == "f"):
        return float(value)
    return value


def check_range(
    names: tuple[str, str], lows: NDArray[Any] | None, highs: NDArray[Any] | None, needs: Needs
) -> None:
    known = {name: v for name, v in zip(names, (lows, highs), strict=True) if v is not None}
    for name, values in known.items():
        refuse(~np.isfinite(values), {name: values}, f"a finite float{8 * values.itemsize} bound")
    if lows is None or highs is None:
        return
    with np.errstate(over="ignore"):
        widths = highs - lows
    if Needs.ORDER in needs:
        refuse(widths < 0, known, f"{names[0]} <= {names[1]}")
    if Needs.DISTINCT_BOUNDS in needs:
        refuse(widths == 0, known, f"{names[0]} < {names[1]}")
    if Needs.FINITE_WIDTH in needs:
        refuse(np.isinf(widths), known, "a width that float32 can hold")
