"""torch tensors that autograd, a tracer or a transform is following."""

import copy
import sys
from collections.abc import Sequence
from typing import Any

import torch

from gpuquant import arrays, frameworks
from gpuquant.arrays import torch_internals
from gpuquant.arrays.torch_arrays import Borrowed, signature_for
from gpuquant.arrays.torch_internals import is_tracers_own, is_transformed
from gpuquant.core.operation import Operation
from gpuquant.core.spec import Array
from gpuquant.frameworks import torch_onnx, torch_ops


def run(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    tensors = {n: x for n, x in enumerate(operands) if isinstance(x, torch.Tensor)}
    is_tracked = operation.gradient is not None and torch.is_grad_enabled()
    is_tracked = is_tracked and any(x.requires_grad for x in tensors.values())
    if is_tracked and out is not None:
        raise ValueError("out is given, but autograd cannot follow it; expected no out, or no_grad")
    if is_tracked and 0 not in tensors:
        raise TypeError(
            f"a bound needs a gradient, but the input is a {type(operands[0]).__name__}; "
            "expected a torch tensor"
        )
    is_traced = is_transformed() and operation.is_traceable
    if not is_traced and not any(is_tracers_own(x, fake_only=True) for x in tensors.values()):
        if is_tracked:
            results = _Eager.apply(operation, options, *operands)
            return results if operation.result_type is None else operation.pack(results)
        return frameworks.run_borrowed("torch", operation, operands, options, out)

    for position, tensor in tensors.items():
        name = operation.operand_name(position)
        if signature_for(type(tensor)) is type and not is_tracers_own(tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}; expected a plain tensor")
    if "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export():
        return torch_onnx.export(operation, operands, options)
    return torch_ops.call_operator(operation, operands, options, out)


def borrow(tensor: Any) -> torch.Tensor:
    if torch_internals.is_surely_transformed():
        raise TypeError(
            "a traced tensor, where a value is needed; use it outside torch's transforms"
        )
    if signature_for(type(tensor)) is type:
        raise TypeError(f"a {type(tensor).__name__}, not a plain tensor")
    if not (tensor.is_cuda or tensor.is_cpu) or tensor.layout is not torch.strided:
        raise TypeError(f"a {tensor.layout} tensor on {tensor.device}, not a dense CPU or CUDA one")
    if torch_internals.is_legacy_batch(tensor):
        raise TypeError("a batch of autograd's vectorize=True; use torch.func.jacrev or vmap")
    tensor = tensor.detach()
    if is_transformed() and type(tensor) is torch.Tensor:
        tensor = tensor.as_subclass(Borrowed)
    if not arrays.is_native(arrays.signature(tensor)):
        raise TypeError("a tensor whose storage was freed, or that has none")
    return tensor


def as_out(tensor: torch.Tensor) -> torch.Tensor:
    raise ValueError("out is sparse, has no memory or is tracked by autograd; expected writable")


def give_back(original: Array, borrowed: Array, results: Sequence[Array]) -> Sequence[Array]:
    return results


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    """Autograd without the dispatcher, which costs several times as much as a small call."""

    @staticmethod
    def forward(
        context: Any, operation: Operation[Any], options: tuple[Any, ...], *operands: Any
    ) -> Any:
        results = operation.run(operands, options)
        # The bounds are copied, because the caller may change one before the backward pass.
        context.call = operation, options, [*map(_kept, operands[1:])]
        context.save_for_backward(operands[0])
        return results if operation.result_type is None else tuple(results)

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor, *_: Any) -> tuple[Any, ...]:
        (operation, options, others), wanted = context.call, context.needs_input_grad[2:]
        operands = (*context.saved_tensors, *others)
        return None, None, *torch_ops.gradients_of(operation, upstream, operands, options, wanted)


def _kept(value: Any) -> Any:
    if value is None or type(value) in (float, int):
        return value
    return value.clone() if isinstance(value, torch.Tensor) else copy.deepcopy(value)
