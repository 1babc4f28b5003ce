"""Reads what an ONNX model says about one of its inputs."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from gpuquant.models.litert_model import Tensor, choose_input

_DEQUANTIZERS = {"DequantizeLinear": (0,), "QLinearConv": (0,), "QLinearMatMul": (0, 3)}
"""For each, the inputs that are codes. A scale and a zero point follow each of those."""
_MOVERS = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
"""These pass on the codes of their first input unchanged."""


def read_input(model: str | PathLike[str] | bytes, input: int | str | None) -> Tensor:
    """Raises ValueError for a damaged file, and for codes that have no one scale."""
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError as error:
        raise ImportError("reading ONNX models needs gpuquant's onnx extra") from error

    name, folder = ("the model", "") if isinstance(model, bytes) else (model, Path(model).parent)
    try:
        graph = onnx.load_from_string(
            model if isinstance(model, bytes) else Path(model).read_bytes()
        ).graph
    except DecodeError as error:
        raise ValueError(f"{name} is damaged, or is no ONNX model ({error})") from error
    if not graph.node:
        raise ValueError(f"{name} is damaged, or is no ONNX model (it has no nodes)")
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
    value = choose_input([(x.name, x) for x in graph.input if x.name not in constants], input)
    kind = value.type.tensor_type
    if not kind.elem_type or not kind.HasField("shape"):
        raise ValueError(f"the model's input {value.name!r} is no tensor of a known rank")
    shape = tuple(axis.dim_value if axis.dim_value > 0 else -1 for axis in kind.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
    if dtype.itemsize > 1 and dtype.kind not in "iu":
        return Tensor(value.name, shape, dtype.name, 0.0, 0, None)

    def number(constant: str) -> Any:
        if constant not in constants:
            raise ValueError(f"{constant!r} is computed by the model; expected a constant")
        values = onnx.numpy_helper.to_array(constants[constant], str(folder))
        if values.size != 1:
            raise ValueError(
                f"the model's input {value.name!r} has a scale for each slice; expected one"
            )
        return values.astype(float).item()

    found = {
        (number(scale) if scale else 1.0, int(number(zero_point)) if zero_point else 0)
        for scale, zero_point in _parameters(graph, value.name)
    }
    if len(found) != 1:
        raise ValueError(
            f"the model reads its input {value.name!r} with {len(found)} scales; expected one"
        )
    return Tensor(value.name, shape, dtype.name, *found.pop(), None)


def _parameters(graph: Any, input: str) -> Iterator[list[str]]:
    """The names of the scale and the zero point of each node that reads the input's codes."""
    codes = {input}
    for node in graph.node:  # A graph lists each node after those that it reads.
        for position in [n for n, name in enumerate(node.input) if name in codes]:
            if position in _DEQUANTIZERS.get(node.op_type, ()):
                yield [*node.input, ""][position + 1 : position + 3]
            elif node.op_type in _MOVERS and position == 0:
                codes.add(node.output[0])
            elif node.op_type == "Cast":  # The model takes the values as they are.
                yield ["", ""]
            elif node.op_type != "Shape":
                raise ValueError(
                    f"the model's input {input!r} goes to a {node.op_type} node; "
                    f"expected {', '.join(_DEQUANTIZERS)} or Cast"
                )
