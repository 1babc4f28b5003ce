"""Registers every operation as torch.ops.gpuquant.NAME, with rules taken from its plan."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from gpuquant import arrays, frameworks
from gpuquant.arrays import torch_arrays, torch_internals
from gpuquant.core.codes import CODES
from gpuquant.core.dtypes import name_of, quint8
from gpuquant.core.operation import OPERATIONS, Operation
from gpuquant.core.plan import Plan
from gpuquant.core.spec import Array, dense_strides
from gpuquant.frameworks import tracing
from gpuquant.frameworks.torch_arguments import (
    SCHEMA,
    decode,
    encode,
    label_of,
    labelled,
    tensor_positions,
)

_LIBRARY = torch.library.Library("gpuquant", "DEF")
_PACKED = [dtype.name for dtype, code in CODES.items() if code.is_packed]


def call_operator(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    """The call, by way of torch's dispatcher. torch.compile traces this."""
    is_tensor = isinstance(operands[0], torch.Tensor)
    if not is_tensor:
        first = torch.tensor(np.asarray(operands[0]))
        is_python = isinstance(operands[0], (list, tuple, float)) and first.is_floating_point()
        operands = [first.float() if is_python else first, *operands[1:]]
    tensors, integers, floats, form = encode(operands, options)
    if operation.gradient is None:
        tensors = [tensor.detach() for tensor in tensors]
    elif any(torch_internals.has_unseen_tangent(tensor) for tensor in tensors):
        raise TypeError(f"{operation.name} has no forward-mode gradients")
    if operation.gradient is not None and torch_internals.may_have_functorch():
        results = [*_UnderTransform.apply(operation.name, (integers, floats, form), *tensors)]
    else:
        results = [*getattr(torch.ops.gpuquant, operation.name)(tensors, integers, floats, form)]
    if out is not None:
        if (out.shape, out.dtype) != (results[0].shape, results[0].dtype):
            raise ValueError("out has another shape or dtype than the result")
        results[0] = out.copy_(results[0])
    # The operator's result is plain bytes, so packed codes get their label here.
    if results[0].dtype == torch.uint8 and (named := operation.code_type(options)) is not None:
        label = name_of(named)
        results[0] = labelled(results[0], label) if label in _PACKED else results[0]
    if not is_tensor and not any(isinstance(x, torch.Tensor) for x in operands[1:]):
        results = [result.numpy() for result in results]
    return operation.pack(results)


def plan_for(operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...]) -> Plan:
    """Plans a call whose tensors may have symbolic sizes and no data."""

    def signature(value: Any) -> Any:
        if isinstance(value, torch.SymInt | torch.SymFloat):
            return int if isinstance(value, torch.SymInt) else float
        if not isinstance(value, torch.Tensor):
            return arrays.signature(frameworks.borrow("an operand", value))
        dtype, _ = torch_arrays.HOST.decode_type(value.dtype)
        if torch.jit.is_tracing():  # That tracer gives sizes as tensors.
            return tracing.traced(dtype, [*map(int, value.shape)])
        strides = [stride * dtype.itemsize for stride in value.stride()]
        return tracing.traced(label_of(value) or dtype, value.shape, strides)

    # An axis or a number of bits decides the plan, so it cannot stay symbolic. A shape must.
    shape = operation.stated_shape(options)
    options = operation.with_shape(_made_concrete(operation.with_shape(options, ())), shape)
    # The planner also compares sizes, to choose a kernel. That choice is made again at run time,
    # and must not tie the graph to these sizes.
    with torch_internals.without_shape_guards(operands):
        return operation.plan([*map(signature, operands)], options)


def _made_concrete(option: Any) -> Any:
    if type(option) is tuple:
        return tuple(map(_made_concrete, option))
    return int(option) if isinstance(option, torch.SymInt) else option


def gradients_of(
    operation: Operation[Any],
    upstream: torch.Tensor,
    operands: Sequence[Any],
    options: tuple[Any, ...],
    wanted: Sequence[bool],
) -> list[torch.Tensor | None]:
    """The gradient of each operand, in its shape and on its device, or None if it is not wanted."""
    assert operation.gradient is not None
    gradients: list[torch.Tensor | None] = [None] * len(operands)
    for n, found in enumerate(operation.gradient(upstream, operands, options, wanted)):
        if wanted[n]:  # The first gradient already has the input's shape and device.
            gradients[n] = found.to(operands[n].device).reshape(operands[n].shape) if n else found
    return gradients


def _refuse_forward_mode(operation: Operation[Any]) -> None:
    """The kernels refuse all of forward mode, since they cannot see whether there is a tangent."""
    if operation.gradient is not None and torch_internals.is_in_forward_mode():
        raise TypeError(f"{operation.name} has no forward-mode gradients")


def _kernel(operation: Operation[Any], tensors: list[Any], *encoded: Any) -> list[torch.Tensor]:
    _refuse_forward_mode(operation)
    tensors = [tensor.detach() if tensor.requires_grad else tensor for tensor in tensors]
    thread = torch_internals.THREAD
    was_inside, thread.is_in_operator = thread.is_in_operator, True
    try:
        results = operation.unpack(operation.run(*decode(tensors, *encoded)))
    finally:
        thread.is_in_operator = was_inside
    # An operator's results are plain tensors.
    return [r if type(r) is torch.Tensor else r.as_subclass(torch.Tensor).detach() for r in results]


def _fake_kernel(operation: Operation[Any], *encoded: Any) -> list[torch.Tensor]:
    _refuse_forward_mode(operation)
    operands, options = decode(*encoded)
    plan, results = plan_for(operation, operands, options), []
    for buffer in (*plan.outputs, *plan.reports):
        is_float8 = buffer.label and buffer.label.startswith("float8")
        dtype = torch_arrays.torch_dtype(
            buffer.label if buffer.label and is_float8 else buffer.dtype
        )
        strides = dense_strides(buffer.shape, quint8, buffer.order)
        results.append(operands[0].new_empty_strided(buffer.shape, strides, dtype=dtype))
    return results


def _save(context: Any, tensors: Sequence[torch.Tensor], rest: Sequence[Any], copy: Any) -> None:
    context.rest = rest
    # The bounds are copied, because the caller may change one before the backward pass.
    context.save_for_backward(tensors[0], *map(copy, tensors[1:]))


def _backward(
    operation: Operation[Any], context: Any, upstream: Any, needs: Sequence[bool]
) -> list[Any]:
    """The gradient of each of the operator's tensors."""
    operands, options = decode(context.saved_tensors, *context.rest)
    positions = tensor_positions(context.rest[2])
    wanted = [n in positions and needs[positions.index(n)] for n in range(len(operands))]
    gradients = gradients_of(operation, upstream, operands, options, wanted)
    return [gradients[n] for n in positions]


class _UnderTransform(torch.autograd.Function):  # type: ignore[misc]
    """torch.func cannot use the gradient that is registered with an operator."""

    generate_vmap_rule = True

    @staticmethod
    def forward(name: str, rest: Any, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(getattr(torch.ops.gpuquant, name)([*tensors], *rest))

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: Any) -> None:
        context.name = inputs[0]
        _save(context, inputs[2:], inputs[1], torch.clone)

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor, *_: Any) -> tuple[Any, ...]:
        needs = context.needs_input_grad[2:]
        return None, None, *_backward(OPERATIONS[context.name], context, upstream, needs)


def _over_batch(operation: Operation[Any], info: Any, dims: Sequence[Any], *encoded: Any) -> Any:
    operator, (tensors, *rest) = getattr(torch.ops.gpuquant, operation.name), encoded
    tensors = [
        x if dim is None else x.movedim(dim, 0) for x, dim in zip(tensors, dims[0], strict=True)
    ]

    if not info.batch_size:
        raise ValueError(f"vmap has an empty batch for {operation.name}; expected an example")

    def example(index: int) -> list[torch.Tensor]:
        return [x if dim is None else x[index] for x, dim in zip(tensors, dims[0], strict=True)]

    operands, options = decode(example(0), *rest)
    flags = dict(zip(tensor_positions(rest[2]), dims[0], strict=True))
    batched = [flags.get(n) is not None for n in range(len(operands))]
    plan = plan_for(operation, operands, options)
    if (whole := tracing.options_for_batch(operation, plan, options, batched)) is not None:
        results = operator(*encode(decode(tensors, *rest)[0], whole))
        return results, [0] * len(plan.outputs) + [None] * len(plan.reports)
    each = [operator(example(index), *rest) for index in range(info.batch_size)]
    return [*map(torch.stack, zip(*each, strict=True))], [0] * len(each[0])


def _register(operation: Operation[Any]) -> None:
    """Avoids custom_op, whose checks and wrappers cost several times as much as a small call."""
    name = operation.name
    _LIBRARY.define(name + SCHEMA, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, partial(_kernel, operation), "CompositeExplicitAutograd")
    torch.library.register_fake(f"gpuquant::{name}", partial(_fake_kernel, operation), lib=_LIBRARY)
    torch.library.register_vmap(f"gpuquant::{name}", partial(_over_batch, operation), lib=_LIBRARY)
    if operation.gradient is None:
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
        return

    def setup(ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
        _save(ctx, inputs[0], inputs[1:], torch.ops.gpuquant.snapshot)

    def backward(context: Any, upstream: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        gradients = _backward(operation, context, upstream[0], context.needs_input_grad[0])
        return gradients, *[[] if value == [] else None for value in context.rest]

    torch.library.register_autograd(
        f"gpuquant::{name}", backward, setup_context=setup, lib=_LIBRARY
    )


# torch.compile would put off a plain clone until the backward pass, or leave it out.
_LIBRARY.define("snapshot(Tensor tensor) -> Tensor")
_LIBRARY.impl("snapshot", torch.clone, "CompositeExplicitAutograd")
_LIBRARY.impl("snapshot", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("gpuquant::snapshot", lambda x: torch.empty_like(x), lib=_LIBRARY)

for _operation in OPERATIONS.values():
    if _operation.is_traceable:
        _register(_operation)
