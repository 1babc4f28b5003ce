"""Checks the numbers of a normalisation, and turns them into the parameters of its scheme."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant import affine, backends, frameworks
from gpuquant.core.codes import CODES
from gpuquant.core.dtypes import DType, float32, qint8
from gpuquant.core.operands import refuse, rounded_to, value_type
from gpuquant.core.options import check_choice


def quantization(scale: Any, zero_point: Any, dtype: DType, rounding: str) -> list[float]:
    if dtype not in CODES:
        if scale is not None or zero_point is not None:
            raise ValueError(
                f"scale is {scale} and zero_point {zero_point}; expected None for {dtype}"
            )
        scale, dtype = 1, qint8
    # Quantizing an empty array checks the arguments now, rather than at the first call.
    with backends.use_backend("reference"):
        affine.quantize(np.empty(0), scale, zero_point, dtype, rounding=rounding)
    given = {"scale": scale, "zero_point": 0 if zero_point is None else zero_point}
    return [_values(*item).item() for item in given.items()]


def normalization(divisor: Any, mean: Any, std: Any, rescale: str) -> NDArray[Any]:
    """A factor, a divisor, a mean and a deviation, in a row for each channel or one for all."""
    check_choice("rescale", rescale, ("divide", "multiply", "fold"))
    columns = [_values(*item) for item in (("divisor", divisor), ("mean", mean), ("std", std))]
    lengths = [*map(len, columns)]
    if len({*lengths} - {1}) > 1 or 0 in lengths:
        raise ValueError(
            f"divisor, mean and std have {lengths} values; expected 1, or one for each channel"
        )
    factor, (divisor, mean, std) = np.ones(1, float32), columns
    check_columns(divisor=divisor, mean=mean, std=std)
    if rescale == "multiply":
        factor, divisor = 1 / divisor, factor
    elif rescale == "fold":
        with np.errstate(over="ignore"):
            divisor, mean, std = factor, mean * divisor, std * divisor
        check_columns(mean=mean, std=std)
    return np.stack(np.broadcast_arrays(factor, divisor, mean, std), 1)


def _values(argument: str, value: Any) -> NDArray[Any]:
    spec, array = frameworks.locate(argument, value)
    value_type(spec)
    return rounded_to(float32, spec.library.to_numpy(array)).ravel()


def check_columns(**columns: NDArray[Any]) -> None:
    for argument, values in columns.items():
        refuse(~np.isfinite(values), {argument: values}, "a finite float32")
        if argument in ("divisor", "std"):
            refuse(
                abs(values) < np.finfo(float32).tiny, {argument: values}, "a number to divide by"
            )
