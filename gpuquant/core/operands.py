"""Checks of an operand's type and shape, and the form in which a step takes it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import FLOATS, DType, describe, float32, is_real
from gpuquant.core.geometry import Slicing
from gpuquant.core.options import check_axis
from gpuquant.core.plan import Dense, Parameter, Scalar
from gpuquant.core.spec import Spec


def value_type(operand: Spec, accepted: tuple[DType, ...] = FLOATS) -> DType:
    """The type in which real values are read: their own if it is accepted, or else float32."""
    if operand.label:
        raise TypeError(
            f"{operand.name} holds {operand.label} codes, which are not values; dequantize it first"
        )
    if (dtype := _among(operand.dtype, accepted)) is not None:
        return dtype
    if not is_real(operand.dtype):
        raise TypeError(f"{operand.name} has dtype {operand.dtype}; expected real numbers")
    return float32


def gradient_type(input: Spec, gradients: Spec, accepted: tuple[DType, ...] = FLOATS) -> DType:
    """The type in which an input and the gradient of its result are both read."""
    dtype = value_type(input, accepted)
    is_alike = value_type(gradients, accepted) == dtype
    check_same_shape(gradients, input.shape)
    return dtype if is_alike or dtype.itemsize > 2 else float32  # Narrowing would round it.


def code_type(operand: Spec, accepted: tuple[DType, ...]) -> DType:
    """The type of plain integer codes, or of a quantized tensor's."""
    if operand.label and not operand.label.startswith("q"):
        raise TypeError(
            f"{operand.name} holds {operand.label} codes; expected {describe(accepted)}"
        )
    if (dtype := _among(operand.dtype, accepted)) is None:
        raise TypeError(f"{operand.name} has dtype {operand.dtype}; expected {describe(accepted)}")
    return dtype


@lru_cache
def _among(dtype: DType, accepted: tuple[DType, ...]) -> DType | None:
    native = dtype.newbyteorder("=")
    return next((candidate for candidate in accepted if candidate == native), None)


def slice_along(operand: Spec, axis: Any) -> Slicing:
    return Slicing(operand.shape, check_axis(axis, len(operand.shape)))


def check_same_shape(operand: Spec, shape: tuple[int, ...]) -> None:
    if operand.shape != shape:
        raise ValueError(f"{operand.name} has shape {operand.shape}; expected {shape}")


def per_slice(operand: Spec, slices: tuple[int, ...], dtype: DType = float32) -> Scalar | Dense:
    """A parameter with one real value for each slice."""
    value_type(operand)
    is_single = operand.size == 1
    if operand.shape != slices and not (is_single and math.prod(slices) == 1):
        expected = f"shape {slices}" if slices else "one value without an axis"
        raise ValueError(f"{operand.name} has shape {operand.shape}; expected {expected}")
    return Scalar(operand) if is_single and operand.is_readable else Dense(operand, dtype)


def are_readable(parameters: Sequence[Parameter]) -> bool:
    """Whether a HostCall may take these parameters."""
    return all(not isinstance(p, Dense) or p.operand.is_readable for p in parameters)


def rounded_to(dtype: DType, values: Any) -> NDArray[Any]:
    """Host values as a kernel will see them."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values).astype(dtype)


def refuse(where: NDArray[np.bool_], values: dict[str, NDArray[Any]], expected: str) -> None:
    """Raises for the first slice that `where` marks."""
    if where.any():
        index = int(np.argmax(where))
        place = f"[{index}]" if where.size > 1 else ""
        found = " and ".join(
            f"{name}{place} is {array.flat[index]!s}" for name, array in values.items()
        )
        raise ValueError(f"{found}; expected {expected}")
