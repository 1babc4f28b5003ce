"""Writes an operation as ONNX nodes, for both of torch's exporters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gpuquant.arrays.torch_arrays import torch_dtype
from gpuquant.core.dtypes import DType, float32
from gpuquant.core.operation import Operation
from gpuquant.core.plan import Step
from gpuquant.frameworks.torch_ops import call_operator, plan_for

_ONNX_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5}
_ONNX_TYPES |= {"float8_e4m3fn": 17, "float8_e5m2": 19, "uint4": 21, "int4": 22}


def export(operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...]) -> Any:
    if operation.as_onnx is None:
        raise TypeError(f"{operation.name} has no ONNX form; only affine.fake_quantize has one")
    x = operands[0]
    plan = plan_for(operation, operands, options)
    step, slicing = plan.steps[-1], plan.slicing
    assert isinstance(step, Step) and slicing is not None
    # ONNX wants each parameter as a tensor of its own type, with a value for every slice.
    inputs = [x.float()]
    for operand, dtype in zip(operands[1:], step.scheme.parameters, strict=True):
        if not isinstance(operand, torch.Tensor):
            values = np.asarray(0 if operand is None else operand).astype(dtype)
            values = (
                np.broadcast_to(values.reshape(()), slicing.slices) if values.size == 1 else values
            )
            operand = torch.tensor(values.copy(), device=x.device)
        if tuple(map(int, operand.shape)) != slicing.slices:
            operand = operand.reshape(()).expand(slicing.slices)
        inputs.append(operand.to(x.device, torch_dtype(dtype)))
    if torch.jit.is_tracing():
        result = _ForTorchScript.apply(operation, slicing, options, *inputs)
    else:
        result = operation.as_onnx(_symbolic_node, slicing, inputs, options)
    return result.to(torch_dtype(plan.outputs[0].dtype))


def _symbolic_node(
    type: str, *inputs: torch.Tensor, opset: int, gives: DType = float32, **attributes: Any
) -> torch.Tensor:
    if "to" in attributes:
        gives = attributes["to"]
        attributes["to"] = _ONNX_TYPES[gives.name]
    dtype, shape = _ONNX_TYPES[gives.name], inputs[0].shape
    return torch.onnx.ops.symbolic(
        type, inputs, attributes, dtype=dtype, shape=shape, version=opset
    )


class _ForTorchScript(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, operation: Operation[Any], slicing: Any, options: Any, *inputs: Any
    ) -> Any:
        return call_operator(operation, inputs, options, None)

    @staticmethod
    def symbolic(graph: Any, operation: Any, slicing: Any, options: Any, *inputs: Any) -> Any:
        def node(type: str, *inputs: Any, opset: int, gives: Any = None, **attributes: Any) -> Any:
            if opset > graph.opset:
                raise ValueError(f"this {type} needs opset {opset}; the export's is {graph.opset}")
            if "int4" in str(attributes.get("to")):
                raise ValueError("only the exporter with dynamo=True has 4-bit types")
            numbers = {
                f"{k}_i": _ONNX_TYPES[v.name] if k == "to" else v for k, v in attributes.items()
            }
            return graph.op(type, *inputs, **numbers)

        return operation.as_onnx(node, slicing, inputs, options).setType(inputs[0].type())
