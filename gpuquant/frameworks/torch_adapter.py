"""torch tensors that autograd follows."""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from gpuquant import frameworks
from gpuquant.core.operation import Operation
from gpuquant.core.spec import Array


def run(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    is_tracked = torch.is_grad_enabled() and any(getattr(x, "requires_grad", 0) for x in operands)
    if operation.gradient is None or not is_tracked:
        return frameworks.run_borrowed(operation, operands, options, out)
    if out is not None:
        raise ValueError("out is given, but autograd cannot follow it; expected no out, or no_grad")
    if not isinstance(operands[0], torch.Tensor):
        raise TypeError(
            f"a bound needs a gradient, but the input is a {type(operands[0]).__name__}; "
            "expected a torch tensor"
        )
    return _Function.apply(operation, options, *operands)


def borrow(tensor: torch.Tensor) -> torch.Tensor:
    if not (tensor.is_cuda or tensor.is_cpu) or tensor.layout is not torch.strided:
        raise TypeError(f"a {tensor.layout} tensor on {tensor.device}, not a dense CPU or CUDA one")
    return tensor.detach()


def as_out(tensor: torch.Tensor) -> torch.Tensor:
    raise ValueError("out is sparse, has no memory or is tracked by autograd; expected writable")


def give_back(original: Array, borrowed: Array, results: Sequence[Array]) -> Sequence[Array]:
    return results


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, operation: Operation[Any], options: tuple[Any, ...], *operands: Any
    ) -> Any:
        context.operation, context.options = operation, options
        # Copies, because the caller may change a bound before the backward pass.
        context.bounds = [
            bound.clone() if torch.is_tensor(bound) else copy.deepcopy(bound)
            for bound in operands[1:]
        ]
        context.save_for_backward(operands[0])
        return operation.run(operands, options)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
        operands = [*context.saved_tensors, *context.bounds]
        found = context.operation.gradient(upstream, operands, context.options)
        gradients = [None] * len(operands)
        for position, (gradient, operand) in enumerate(zip(found, operands, strict=False)):
            if context.needs_input_grad[2 + position]:
                gradients[position] = gradient.to(operand.device).reshape(operand.shape)
        return None, None, *gradients
