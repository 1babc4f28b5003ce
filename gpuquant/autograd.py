"""Carries an operation's gradient through torch's autograd. Imported only for torch tensors."""

from collections.abc import Callable
from typing import Any

import torch


def differentiate(
    forward: Callable[..., Any], backward: Callable[..., tuple[Any, ...]], *operands: Any
) -> Any:
    """forward(*operands), with backward(gradient, *operands) giving one gradient for each."""
    if not isinstance(operands[0], torch.Tensor):
        raise TypeError(
            f"a bound needs a gradient, but the input is a {type(operands[0]).__name__}; "
            "expected a torch tensor"
        )
    return _Function.apply(forward, backward, *operands)


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, forward: Callable[..., Any], backward: Callable[..., Any], *operands: Any
    ) -> Any:
        context.gradients_of = backward
        context.constants = [None if torch.is_tensor(value) else value for value in operands]
        context.save_for_backward(
            *(value if torch.is_tensor(value) else None for value in operands)
        )
        return forward(*operands)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
        operands = [
            constant if tensor is None else tensor
            for tensor, constant in zip(context.saved_tensors, context.constants, strict=True)
        ]
        # An operation that gives its bounds no gradient returns the input's alone.
        gradients = (*context.gradients_of(upstream, *operands), None, None)[: len(operands)]
        wanted = context.needs_input_grad[2:]
        return (
            None,
            None,
            *(
                gradient.to(operand.device).reshape(operand.shape)
                if is_wanted and gradient is not None
                else None
                for gradient, operand, is_wanted in zip(gradients, operands, wanted, strict=True)
            ),
        )
