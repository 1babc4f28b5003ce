"""A scale and a zero point as a step's parameters, and the checks of their values."""

from collections.abc import Callable
from types import NoneType
from typing import Any

import numpy as np

from gpuquant.core.codes import Code
from gpuquant.core.dtypes import DType, float32, qint32
from gpuquant.core.geometry import Slicing
from gpuquant.core.operands import per_slice, refuse, rounded_to
from gpuquant.core.options import check_axis, check_count
from gpuquant.core.plan import Dense, HostCall, Parameter
from gpuquant.core.spec import Spec

_LEAST_NORMAL = float(np.finfo(float32).tiny)
_LARGEST = float(np.finfo(float32).max)
_LONGEST_TILE = 1024
"""The longest side of a tile. A GPU's thread block may need a thread for each column."""


def slice_for(
    shape: tuple[int, ...], axis: Any, block_size: Any, is_packed: bool, *parameters: Spec
) -> Slicing:
    if block_size is None:
        # As in ONNX, one scale is for the whole tensor, whatever the axis.
        is_uniform = parameters and all(parameter.size == 1 for parameter in parameters)
        return Slicing(shape, None if is_uniform else check_axis(axis, len(shape)), None, is_packed)
    if isinstance(block_size, tuple):
        rows, columns = check_tile("block_size", block_size, len(shape))
        if check_axis(axis, len(shape)) not in (None, len(shape) - 1):
            raise ValueError(f"axis is {axis}, but a tile spans the last two axes; expected None")
        return Slicing(shape, len(shape) - 1, columns, is_packed, rows)
    size = check_count("block_size", block_size, 1, 2**52)
    if axis is None:
        raise ValueError(f"block_size is {size}, but axis is None; expected the axis to cut")
    return Slicing(shape, check_axis(axis, len(shape)), size, is_packed)


def check_tile(argument: str, sides: tuple[Any, ...], rank: int) -> tuple[int, int]:
    if len(sides) != 2 or rank < 2:
        raise ValueError(
            f"{argument} is {sides} for an input of rank {rank}; expected two sides of a matrix"
        )
    rows, columns = (check_count(f"a side of {argument}", n, 1, _LONGEST_TILE) for n in sides)
    return rows, columns


def zero_point_type(code: Code, zero_point: Spec) -> DType:
    """The type in which a kernel reads the zero point.

    The host cannot check one that is on a GPU, and narrowing could turn an invalid value into a
    valid one. So it stays wide, and the kernel marks a faulty slice.
    """
    if zero_point.is_readable or zero_point.dtype in (code.dtype, code.zero_point_dtype):
        return code.zero_point_dtype
    return qint32 if zero_point.dtype == qint32 else float32


def take_parameters(
    code: Code, scale: Spec, zero_point: Spec, slices: tuple[int, ...], *, divides: bool
) -> tuple[tuple[Parameter, Parameter], list[HostCall]]:
    """The two parameters, and the checks that go first. `divides` rules out a scale of zero."""
    scales = per_slice(scale, slices)
    check = _scale_check(divides, on_array=type(scales) is Dense)
    checks = [HostCall(check, (scales,))] if scale.is_readable else []
    if zero_point.scalar_type is NoneType:
        return (scales, 0.0), checks

    dtype, is_single = zero_point_type(code, zero_point), zero_point.size == 1
    zero_points = per_slice(zero_point, () if is_single else slices, dtype)
    if not zero_point.is_readable:
        if is_single and slices:  # It serves every slice.
            zero_points = Dense(zero_point, dtype, repeated_to=slices)
    elif zero_point.dtype != code.dtype or len(code.zero_points) == 1:
        checks.append(HostCall(_zero_point_check(code), (zero_points,)))
    return (scales, zero_points), checks


def _scale_check(divides: bool, on_array: bool) -> Callable[[Any], None]:
    """A quick check for every call, which passes only unusual scales on to the exact check."""

    def check_number(scale: float) -> None:
        if not _LEAST_NORMAL <= scale <= _LARGEST:
            _check_scales_exactly(divides, scale)

    def check_array(scales: Any) -> None:
        if not scales.size:
            return
        least, most = scales.item(scales.argmin()), scales.item(scales.argmax())
        if not _LEAST_NORMAL <= least <= most <= _LARGEST:
            _check_scales_exactly(divides, scales)

    return check_array if on_array else check_number


def _check_scales_exactly(divides: bool, scales: Any) -> None:
    values = rounded_to(float32, scales)
    refuse(~np.isfinite(values), {"scale": values}, "a finite float32")
    if divides:
        refuse(np.abs(values) < _LEAST_NORMAL, {"scale": values}, "a number to divide by")


def _zero_point_check(code: Code) -> Callable[[Any], None]:
    least, most = code.zero_points[0], code.zero_points[-1]

    def check(zero_points: Any) -> None:
        if type(zero_points) is int and least <= zero_points <= most:
            return
        values = rounded_to(float32, zero_points)
        is_sound = (least <= values) & (values <= most) & (values == np.rint(values))
        accepted = f"an integer from {least} to {most}" if most else "0"
        refuse(~is_sound, {"zero_point": values}, f"{accepted} for {code.dtype}")

    return check
