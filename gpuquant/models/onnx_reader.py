"""Reads what an ONNX model says about one of its inputs."""

import math
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import DType, quint8
from gpuquant.models.litert_model import Input, Tensor, choose_input

_DEQUANTIZERS = {"DequantizeLinear": (0,), "QLinearConv": (0,), "QLinearMatMul": (0, 3)}
"""The inputs of each operator that are codes. A scale and a zero point follow each of those."""
_MOVERS = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
"""Operators that pass on the elements of their first input unchanged."""
_MEASURERS = ("Shape", "Size")
"""Operators that read only their input's shape."""


def read_input(model: str | PathLike[str] | bytes, input: int | str | None) -> Input:
    """Raises ValueError for a damaged file, and for codes that have no one scale."""
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError as error:
        raise ImportError("reading ONNX models needs gpuquant's onnx extra") from error

    name, folder = ("the model", "") if isinstance(model, bytes) else (model, Path(model).parent)
    data = model if isinstance(model, bytes) else Path(model).read_bytes()
    try:
        return _Reader(onnx, onnx.load_from_string(data).graph, str(folder)).input(input)
    except (_DamageError, DecodeError, LookupError, TypeError) as error:
        cause = f"an unknown name or type: {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} is damaged, or is no ONNX model ({cause})") from error


class _DamageError(Exception):
    """The file is damaged. A sound model that gpuquant refuses raises ValueError instead."""


class _Use(NamedTuple):
    """A node that computes with the input's elements, or else an output of the graph."""

    node: Any
    position: int
    types: tuple[DType, ...]
    """The input's type, and then each type that it has been cast to on the way."""

    @property
    def parameters(self) -> tuple[str, str]:
        """The names of the node's scale and zero point. One that is left out is empty."""
        return self.node.input[self.position + 1], [*self.node.input, ""][self.position + 2]


class _Reader:
    def __init__(self, onnx: Any, graph: Any, folder: str) -> None:
        self._onnx, self._graph, self._folder = onnx, graph, folder
        if not graph.node:
            raise _DamageError("it has no nodes")
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name.startswith("value"):
                self._constants[node.output[0]] = onnx.helper.get_attribute_value(node.attribute[0])
            elif node.op_type == "Identity" and node.input[0] in self._constants:
                self._constants[node.output[0]] = self._constants[node.input[0]]

    def input(self, wanted: int | str | None) -> Input:
        inputs = [(x.name, x) for x in self._graph.input if x.name not in self._constants]
        value = choose_input(inputs, wanted)
        name, kind = value.name, value.type.tensor_type
        if not kind.elem_type or not kind.HasField("shape"):
            raise ValueError(f"the model's input {name!r} is no tensor of a known rank")
        shape = tuple(axis.dim_value if axis.dim_value > 0 else -1 for axis in kind.shape.dim)
        dtype = self._type(kind.elem_type)
        uses = [*self._uses(name, dtype)]
        found = {pair for use in uses if (pair := self._quantization(name, use))}
        if _holds_values(dtype):
            found = {(0.0, 0)}
        elif len(found) != 1:
            raise ValueError(
                f"the model reads its input {name!r} with {len(found)} scales; expected one"
            )
        codes = [tensor for use in uses if (tensor := self._codes_made_by(use))]
        return Input(Tensor(name, shape, dtype.name, *found.pop(), None), codes)

    def _uses(self, input: str, dtype: DType) -> Iterator[_Use]:
        holders: dict[str, tuple[DType, ...]] = {input: (dtype,)}
        for node in self._graph.node:  # A graph lists each node after those that it reads.
            for position, name in enumerate(_names_read_by(node)):
                if name not in holders or node.op_type in _MEASURERS:
                    continue
                if node.op_type == "Cast":
                    target = self._type(_attributes(node)["to"].i)
                    holders[node.output[0]] = (*holders[name], target)
                elif node.op_type in _MOVERS and position == 0:
                    holders[node.output[0]] = holders[name]
                else:
                    yield _Use(node, position, holders[name])
        yield from (_Use(None, 0, holders[x.name]) for x in self._graph.output if x.name in holders)

    def _quantization(self, input: str, use: _Use) -> tuple[float, int] | None:
        """The scale and the zero point that a use takes the input to have, if it says."""
        operator, (given, *casts) = use.node and use.node.op_type, use.types
        dequantizes = use.position in _DEQUANTIZERS.get(operator, ())
        if not dequantizes and _holds_values(given):
            return None
        for target in casts:
            if not (_holds_values(target) or np.can_cast(given, target)):
                raise ValueError(
                    f"the model casts its input {input!r} from {given} to {target}, which changes "
                    f"some values; expected an input of {target}"
                )
        if dequantizes:
            return self._parameters(use)
        if _holds_values(use.types[-1]):  # The model takes the codes themselves for values.
            return 1.0, 0
        if operator:
            raise ValueError(
                f"the model's input {input!r} goes to a {operator} node; "
                f"expected {', '.join(_DEQUANTIZERS)} or a Cast to floats"
            )
        return None

    def _codes_made_by(self, use: _Use) -> Tensor | None:
        """The codes that a use makes, if it is a QuantizeLinear with one constant scale."""
        if not use.node or (use.node.op_type, use.position) != ("QuantizeLinear", 0):
            return None
        names = [*filter(None, use.parameters)]
        if not all(name in self._constants and self._values(name).size == 1 for name in names):
            return None
        dtype, chosen = quint8, _attributes(use.node).get("output_dtype")
        if zero_point := use.parameters[1]:
            dtype = self._values(zero_point).dtype
        elif chosen and chosen.i:
            dtype = self._type(chosen.i)
        return Tensor(use.node.output[0], (), dtype.name, *self._parameters(use), None)

    def _parameters(self, use: _Use) -> tuple[float, int]:
        scale, zero_point = use.parameters
        step, offset = self._number(scale), self._number(zero_point) if zero_point else 0.0
        if not (step and math.isfinite(step) and offset.is_integer()):
            raise ValueError(
                f"the model's {use.node.op_type} node has scale {step} and zero point {offset:g}; "
                "expected a finite scale other than 0, and an integer"
            )
        return step, int(offset)

    def _number(self, name: str) -> float:
        if name not in self._constants:
            raise ValueError(f"{name!r} is computed by the model; expected a constant")
        if (values := self._values(name)).size != 1:
            raise ValueError(f"{name!r} gives the input a scale for each slice; expected one")
        return float(values.item())

    def _values(self, name: str) -> NDArray[Any]:
        if not isinstance(constant := self._constants[name], self._onnx.TensorProto):
            return np.asarray(constant)
        try:
            return np.asarray(self._onnx.numpy_helper.to_array(constant, self._folder))
        except (ValueError, OSError, self._onnx.checker.ValidationError) as error:
            raise _DamageError(f"{name!r} cannot be read: {error}") from error

    def _type(self, number: int) -> DType:
        dtype: DType = self._onnx.helper.tensor_dtype_to_np_dtype(number)
        return dtype


def _holds_values(dtype: DType) -> bool:
    """Whether a type holds real values rather than codes, which are integers or 8-bit floats."""
    return dtype.itemsize > 1 and dtype.kind not in "iu"


def _attributes(node: Any) -> dict[str, Any]:
    return {attribute.name: attribute for attribute in node.attribute}


def _names_read_by(node: Any) -> Iterator[str]:
    """A node's inputs, and then what the branches of an If or the body of a Loop read."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _names_read_by(inner)
