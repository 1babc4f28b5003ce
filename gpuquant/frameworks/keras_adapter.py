"""Keras's variables, which wrap those of TensorFlow, JAX or torch."""

from collections.abc import Sequence
from typing import Any

from gpuquant import arrays, frameworks
from gpuquant.core.operation import Operation
from gpuquant.core.spec import Array


def run(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    # The variables are unwrapped, since reading them as NumPy arrays would lose their gradients.
    return operation.run([*map(_unwrapped, operands)], options, _unwrapped(out))


def borrow(variable: Any) -> Array:
    return frameworks.borrow("its value", _unwrapped(variable))


def as_out(variable: Any) -> Array:
    raise TypeError("out is a Keras variable; expected an array that can be written to")


def give_back(original: Any, borrowed: Array, results: Sequence[Array]) -> Sequence[Array]:
    return frameworks.give_back(original.value, borrowed, results)


def _unwrapped(value: Any) -> Any:
    if arrays.package_of(type(value)) != "keras":
        return value
    if not hasattr(value, "value"):
        raise TypeError(f"a {type(value).__name__} has no values; call gpuquant inside a layer")
    return value.value
