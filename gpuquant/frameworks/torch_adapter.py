"""torch tensors that autograd, a tracer or a transform is following."""

import copy
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from gpuquant import arrays, frameworks
from gpuquant.arrays.torch_arrays import is_transformed, signature_for
from gpuquant.core.operation import Operation
from gpuquant.core.spec import Array
from gpuquant.frameworks import torch_onnx, torch_ops


def run(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    tensors = {n: x for n, x in enumerate(operands) if isinstance(x, torch.Tensor)}
    is_tracked = torch.is_grad_enabled() and any(x.requires_grad for x in tensors.values())
    is_tracked &= operation.gradient is not None
    if is_tracked and out is not None:
        raise ValueError("out is given, but autograd cannot follow it; expected no out, or no_grad")
    if is_tracked and 0 not in tensors:
        raise TypeError(
            f"a bound needs a gradient, but the input is a {type(operands[0]).__name__}; "
            "expected a torch tensor"
        )
    if not is_transformed() and not any(isinstance(x, FakeTensor) for x in tensors.values()):
        if is_tracked:
            return operation.pack(_Eager.apply(operation, options, *operands))
        return frameworks.run_borrowed("torch", operation, operands, options, out)

    for position, tensor in tensors.items():
        name = operation.operand_name(position)
        if signature_for(type(tensor)) is type and not isinstance(
            tensor, FakeTensor | FunctionalTensor
        ):
            raise TypeError(f"{name} is a {type(tensor).__name__}; expected a plain tensor")
    if "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export():
        return torch_onnx.export(operation, operands, options)
    return torch_ops.call_operator(operation, operands, options, out)


def borrow(tensor: Any) -> torch.Tensor:
    if is_transformed():
        raise TypeError(
            "a traced tensor, where a value is needed; use it outside torch's transforms"
        )
    if signature_for(type(tensor)) is type:
        raise TypeError(f"a {type(tensor).__name__}, not a plain tensor")
    if not (tensor.is_cuda or tensor.is_cpu) or tensor.layout is not torch.strided:
        raise TypeError(f"a {tensor.layout} tensor on {tensor.device}, not a dense CPU or CUDA one")
    if torch._C._functorch.is_legacy_batchedtensor(tensor):
        raise TypeError("a batch of autograd's vectorize=True; use torch.func.jacrev or vmap")
    with torch.no_grad():
        if not arrays.is_native(arrays.signature(tensor)):
            raise TypeError("a tensor whose storage was freed, or that has none")
    return tensor.detach()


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
        results = operation.unpack(operation.run(operands, options))
        context.operation, context.options = operation, options
        # Copies, because the caller may change a bound before the backward pass.
        context.others = [
            x.clone() if torch.is_tensor(x) else copy.deepcopy(x) for x in operands[1:]
        ]
        context.save_for_backward(operands[0])
        return tuple(results)

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor, *_: Any) -> tuple[Any, ...]:
        operands, wanted = [*context.saved_tensors, *context.others], context.needs_input_grad[2:]
        gradients = torch_ops.gradients_of(
            context.operation, upstream, operands, context.options, wanted
        )
        return None, None, *gradients
