"""Moves an array to another device, and keeps its kind of values and the order of its axes."""

import re
import sys
from numbers import Number
from typing import Any

import numpy as np

from gpuquant import arrays
from gpuquant.arrays import NUMPY, cupy_arrays
from gpuquant.core.spec import Array


def move(array: Array, device: Any) -> Array:
    package = arrays.package_of(type(array))
    if isinstance(array, Number):
        return array
    if package == "torch":
        return array.to(device=device)
    if package == "jax" and not isinstance(device, str):
        return array.to_device(device)
    if package not in ("cupy", "jax") and not isinstance(array, np.ndarray):
        raise TypeError(
            f"a {type(array).__name__} cannot be moved; expected NumPy, CuPy, torch or JAX"
        )
    if not (match := re.fullmatch(r"cpu|cuda(?::(\d+))?", str(device))):
        raise ValueError(f"device is {device!r}; expected 'cpu', 'cuda' or one like 'cuda:1'")
    number = int(match[1]) if match[1] else None
    if package == "jax":
        return array.to_device(sys.modules["jax"].devices(device.partition(":")[0])[number or 0])
    target = NUMPY if device == "cpu" else cupy_arrays.library(number)
    spec = arrays.to_spec(arrays.signature(array), "the array")
    if spec.library is target:
        return array
    order = spec.order or tuple(range(array.ndim))
    values = np.array(spec.library.to_numpy(array.transpose(order)), order="C")
    label = values.dtype.name if "float8" in values.dtype.name else spec.label
    moved = target.from_numpy(values.view(np.uint8) if label else values)
    return (target.labelled(moved, label) if label else moved).transpose(np.argsort(order).tolist())
