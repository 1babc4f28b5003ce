"""Carries an operation's gradient through torch's autograd. Imported only for torch tensors."""

import copy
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
        # Copies, because the caller may change a bound before the backward pass.
        context.bounds = [
            b.clone() if torch.is_tensor(b) else copy.deepcopy(b) for b in operands[1:]
        ]
        context.save_for_backward(operands[0])
        return forward(*operands)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
        operands = [*context.saved_tensors, *context.bounds]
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
