"""Reads what a .tflite model says about its inputs, outputs and operators. Needs no TensorFlow."""

import struct
from collections import Counter
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gpuquant import affine
from gpuquant.arrays import Array

_EXPERIMENTAL = (
    "CALL",
    "CONCAT_EMBEDDINGS",
    "EMBEDDING_LOOKUP_SPARSE",
    "HASHTABLE_LOOKUP",
    "LSH_PROJECTION",
    "SKIP_GRAM",
    "SVDF",
)


@dataclass(frozen=True)
class Tensor:
    """An input or output. `scale` is 0 if it is not quantized."""

    name: str
    shape: tuple[int, ...]
    """-1 where the model takes any size."""
    dtype: str
    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...]
    axis: int | None

    @property
    def is_quantized(self) -> bool:
        return self.scale != 0

    @property
    def rounding(self) -> str:
        """That of LiteRT's default interpreter."""
        return "reciprocal_even" if self.axis is None else "divide_away"

    def quantize(self, x: Any) -> Array:
        """Codes for this tensor, or x itself if the tensor is not quantized."""
        if not self.is_quantized:
            return x
        return affine.quantize(
            x, self.scale, self.zero_point, self.dtype, axis=self.axis, rounding=self.rounding
        )

    def dequantize(self, codes: Any) -> Array:
        """The values of this tensor's codes, or the array itself if the tensor is not quantized."""
        if not self.is_quantized:
            return codes
        return affine.dequantize(
            codes, self.scale, self.zero_point, axis=self.axis, code_type=self.dtype
        )


@dataclass(frozen=True)
class Operator:
    name: str
    kind: str
    """"builtin", "select_tf", "custom", or "unknown" for a built-in newer than the schema."""
    count: int
    is_experimental: bool


@dataclass(frozen=True)
class Model:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    """Both of the first subgraph, in the interpreter's order."""
    operators: tuple[Operator, ...]
    """Of all subgraphs."""

    def input(self, index: int | None = None) -> Tensor:
        """The input at an index, which may be left out if there is only one."""
        if index is None and len(self.inputs) == 1:
            return self.inputs[0]
        if index is None or not 0 <= index < len(self.inputs):
            names = ", ".join(f"{n} for {tensor.name!r}" for n, tensor in enumerate(self.inputs))
            raise ValueError(f"input is {index}; expected {names}")
        return self.inputs[index]

    @property
    def runs_on_stock_runtime(self) -> bool | None:
        """None if that depends on the runtime's version."""
        needs = {op.kind for op in self.operators if op.name not in SHIPPED_CUSTOM_OPERATORS}
        return False if needs & {"select_tf", "custom"} else None if "unknown" in needs else True


# Custom in name, but the stock runtime registers them.
SHIPPED_CUSTOM_OPERATORS = (
    "TFLite_Detection_PostProcess",
    "AudioSpectrogram",
    "Mfcc",
    "NumericVerify",
)


def read(path: str | PathLike[str]) -> Model:
    """Raises ValueError for a file that is damaged or is no LiteRT model."""
    try:
        import tflite
    except ImportError as error:
        raise ImportError("reading .tflite files needs gpuquant's litert extra") from error

    data = Path(path).read_bytes()
    if data[4:8] != b"TFL3":
        raise ValueError(f"{path} is not a LiteRT model: it lacks the TFL3 mark")
    try:
        return _Reader(tflite, data).model()
    except (struct.error, IndexError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is a truncated or damaged LiteRT model ({error})") from error


class _Reader:
    """The generated accessors check nothing, so every count and index is checked here."""

    def __init__(self, schema: Any, data: bytes) -> None:
        self._schema, self._size = schema, len(data)
        self._root = schema.Model.GetRootAs(data)
        self._budget = len(data) // 4

    def model(self) -> Model:
        subgraphs = self._items(self._root, "Subgraphs")
        for buffer in self._items(self._root, "Buffers"):
            buffer.DataAsNumpy()  # Fails if the weights are cut off.
            if buffer.Offset() + buffer.Size() > self._size:
                raise ValueError("its weights end past the file")
        tensors = self._items(subgraphs[0], "Tensors")
        inputs, outputs = (
            tuple(
                self._tensor(tensors[np.uint32(index)]) for index in self._items(subgraphs[0], side)
            )
            for side in ("Inputs", "Outputs")
        )
        codes = [self._name_and_kind(code) for code in self._items(self._root, "OperatorCodes")]
        uses = Counter(
            codes[operator.OpcodeIndex()]
            for subgraph in subgraphs
            for operator in self._items(subgraph, "Operators")
        )
        operators = tuple(
            Operator(name, kind, count, kind == "builtin" and name in _EXPERIMENTAL)
            for (name, kind), count in sorted(uses.items())
        )
        return Model(inputs, outputs, operators)

    def _items(self, table: Any, field: str) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        # An item takes four bytes or more, so a sound file cannot hold more than this in all.
        self._budget -= count
        if self._budget < 0:
            raise ValueError(f"it claims {count} {field}")
        return [*map(getattr(table, field), range(count))]

    def _tensor(self, tensor: Any) -> Tensor:
        types = {
            code: name for name, code in vars(self._schema.TensorType).items() if name.isupper()
        }
        dtype = types.get(tensor.Type(), f"type {tensor.Type()}").lower()
        shape = tuple(self._items(tensor, "ShapeSignature") or self._items(tensor, "Shape"))
        name = (tensor.Name() or b"").decode(errors="replace")
        details = tensor.Quantization()
        scales = self._items(details, "Scale") if details and "int" in dtype else []
        if not any(scales):
            return Tensor(name, shape, dtype, 0.0, 0, None)
        if not all(0 < scale < np.inf for scale in scales):
            raise ValueError(f"tensor {name!r} has scale {scales}")
        zero_points = self._items(details, "ZeroPoint") or [0]
        if len(scales) == 1:
            return Tensor(name, shape, dtype, scales[0], zero_points[0], None)
        return Tensor(
            name, shape, dtype, tuple(scales), tuple(zero_points), details.QuantizedDimension()
        )

    def _name_and_kind(self, code: Any) -> tuple[str, str]:
        number = code.BuiltinCode()
        if number == self._schema.BuiltinOperator.CUSTOM:
            name = code.CustomCode().decode(errors="replace")
            return name, "select_tf" if name.startswith("Flex") else "custom"
        name = self._schema.BUILTIN_OPCODE2NAME.get(number)
        return (name, "builtin") if name else (f"operator {number}", "unknown")
