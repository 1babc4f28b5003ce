"""What the differentiable operations share."""

import sys
from collections.abc import Callable
from typing import Any

from gpuquant.arrays import Array, locate
from gpuquant.call import Call
from gpuquant.dtypes import DType, float32


def is_tracked(input: Any, low: Any, high: Any) -> bool:
    """Whether torch's autograd is recording an operation on these values."""
    return bool(
        (
            getattr(input, "requires_grad", False)
            or getattr(low, "requires_grad", False)
            or getattr(high, "requires_grad", False)
        )
        and sys.modules["torch"].is_grad_enabled()
    )


def track(
    forward: Callable[..., Array], backward: Callable[..., Any], out: Array, *operands: Any
) -> Array:
    """Runs `forward` under autograd, inside which is_tracked is false."""
    from gpuquant.autograd import differentiate

    if out is not None:
        raise ValueError("out is given, but autograd cannot follow it; expected no out, or no_grad")
    return differentiate(forward, backward, *operands)


def gradient_call(
    argument: str, inputs: Any, gradients: Any, accepted: tuple[DType, ...], axis: int | None
) -> tuple[Call, Array]:
    """The call on an operation's input, and its upstream gradient in the same type."""
    library, upstream = locate("gradients", gradients)
    call = Call(argument, inputs, accepted, axis)
    if call.dtype.itemsize == 2 and library.dtype(upstream) != call.dtype:
        call = Call(argument, inputs, (float32,), axis)  # Narrowing the gradient would round it.
    if upstream.shape != call.shape:
        raise ValueError(
            f"gradients has shape {tuple(upstream.shape)}; expected {tuple(call.shape)}"
        )
    return call, call.adopt("gradients", gradients, call.dtype)
