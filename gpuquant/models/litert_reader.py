"""Reads a .tflite file through the accessors of the `tflite` schema package."""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gpuquant.models.litert_model import Input, Model, Operator, Signature, Tensor
from gpuquant.models.litert_runtime import stock_runtime

_SCHEMA_VERSION = 3
_BUILTIN_CODE_SLOT = 10
"""Where an OperatorCode's table of offsets has its builtin_code."""
_ABSENT = -1
"""The index that stands for an optional tensor that an operator does not have."""
_EXPERIMENTAL = (
    "CALL",
    "CONCAT_EMBEDDINGS",
    "EMBEDDING_LOOKUP_SPARSE",
    "HASHTABLE_LOOKUP",
    "LSH_PROJECTION",
    "SKIP_GRAM",
    "SVDF",
)


def read(path: str | PathLike[str] | bytes) -> Model:
    """Takes a file or its bytes. Raises ValueError if they are damaged or no LiteRT model."""
    reader = _open(path)
    with reader.reporting_damage():
        return reader.model()


def read_input(
    path: str | PathLike[str] | bytes, input: int | str | None, signature: str | None
) -> Input:
    reader = _open(path)
    with reader.reporting_damage():
        model = reader.model()
    tensor = model.input(input, signature)
    with reader.reporting_damage():
        return Input(tensor, [x for x in reader.codes_made_from(tensor) if x.axis is None])


def _open(path: str | PathLike[str] | bytes) -> "_Reader":
    try:
        import tflite
    except ImportError as error:
        raise ImportError("reading .tflite files needs gpuquant's litert extra") from error

    data, name = (path, "the model") if isinstance(path, bytes) else (Path(path).read_bytes(), path)
    if data[4:8] != b"TFL3":
        raise ValueError(f"{name} is not a LiteRT model: it lacks the TFL3 mark")
    return _Reader(tflite, data, str(name))


class _Reader:
    """The generated accessors check nothing, so every count and index is checked here."""

    def __init__(self, schema: Any, data: bytes, name: str) -> None:
        self._schema, self._size, self._name = schema, len(data), name
        self._root = schema.Model.GetRootAs(data)
        self._budget = len(data) // 4
        self._options_with_subgraphs = [*_options_with_subgraphs(schema)]
        self._places: dict[Tensor, tuple[Any, int]] = {}
        """The subgraph of each tensor that has been read, and its index there."""

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (struct.error, IndexError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(
                f"{self._name} is a truncated or damaged LiteRT model ({error})"
            ) from error

    def model(self) -> Model:
        if (version := self._root.Version()) != _SCHEMA_VERSION:
            raise ValueError(f"its schema version is {version}; expected {_SCHEMA_VERSION}")
        subgraphs = self._items(self._root, "Subgraphs")
        if not subgraphs:
            raise ValueError("it has no subgraph")
        self._check_buffers()
        uses: Counter[int] = Counter()
        weights: dict[int, str] = {}
        for subgraph in subgraphs:
            tensors = self._items(subgraph, "Tensors")
            self._check_tensors(subgraph, tensors)
            weights |= {tensor.Buffer(): _type(tensor) for tensor in tensors if tensor.Buffer()}
            for operator in self._items(subgraph, "Operators"):
                self._check_operator(operator, subgraph)
                uses[operator.OpcodeIndex()] += 1
        main = subgraphs[0]
        inputs, outputs = (
            tuple(self._tensor(main, index) for index in self._items(main, side))
            for side in ("Inputs", "Outputs")
        )
        signatures = [
            self._signature(s, subgraphs) for s in self._items(self._root, "SignatureDefs")
        ]
        return Model(inputs, outputs, self._operators(uses), (*signatures,), self._sizes(weights))

    def codes_made_from(self, input: Tensor) -> Iterator[Tensor]:
        """The results of the QUANTIZE operators that read an input of `model()`."""
        subgraph, index = self._places[input]
        for operator in map(subgraph.Operators, range(subgraph.OperatorsLength())):
            number = _builtin_number(self._root.OperatorCodes(operator.OpcodeIndex()))
            if number == self._schema.BuiltinOperator.QUANTIZE and operator.Inputs(0) == index:
                _check_index("an operator's tensor", operator.Outputs(0), subgraph.TensorsLength())
                if (codes := self._tensor(subgraph, operator.Outputs(0))).is_quantized:
                    yield codes

    def _items(self, table: Any, field: str) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        # An item takes four bytes or more, so a sound file cannot hold more than this in all.
        self._budget -= count
        if self._budget < 0:
            raise ValueError(f"it claims {count} {field}")
        return [*map(getattr(table, field), range(count))]

    def _check_buffers(self) -> None:
        for buffer in self._items(self._root, "Buffers"):
            buffer.DataAsNumpy()  # Fails if the weights are cut off.
            if buffer.Offset() + buffer.Size() > self._size:
                raise ValueError("its weights end past the file")
        indices = [entry.Buffer() for entry in self._items(self._root, "Metadata")]
        for index in (*indices, *self._items(self._root, "MetadataBuffer")):
            _check_index("a metadata buffer", index, self._root.BuffersLength())

    def _signature(self, signature: Any, subgraphs: list[Any]) -> Signature:
        _check_index("a signature's subgraph", signature.SubgraphIndex(), len(subgraphs))
        subgraph = subgraphs[signature.SubgraphIndex()]

        def tensor(entry: Any) -> Tensor:
            _check_index("a signature's tensor", entry.TensorIndex(), subgraph.TensorsLength())
            return self._tensor(subgraph, entry.TensorIndex())

        inputs, outputs = (
            {_name(entry): tensor(entry) for entry in self._items(signature, side)}
            for side in ("Inputs", "Outputs")
        )
        return Signature(_name(signature, "SignatureKey"), inputs, outputs)

    def _sizes(self, types: dict[int, str]) -> dict[str, int]:
        """The bytes of weights of each type. `types` is by buffer, since tensors may share one."""
        sizes: Counter[str] = Counter()
        for index, dtype in types.items():
            buffer = self._root.Buffers(index)
            sizes[dtype] += buffer.DataLength() or buffer.Size()
        return {dtype: size for dtype, size in sizes.most_common() if size}

    def _check_tensors(self, subgraph: Any, tensors: list[Any]) -> None:
        for side in ("Input", "Output"):
            for index in self._items(subgraph, f"{side}s"):
                _check_index(f"an {side.lower()} tensor", index, len(tensors))
        for tensor in tensors:
            if tensor.Buffer():  # 0 means none, even in a model without buffers.
                _check_index("a tensor's buffer", tensor.Buffer(), self._root.BuffersLength())
            details = tensor.Quantization()
            # With one scale the axis means nothing, and old converters left anything there.
            if details and (scale_count := details.ScaleLength()) > 1 and tensor.ShapeLength():
                axis = details.QuantizedDimension()
                _check_index("a tensor's quantized axis", axis, tensor.ShapeLength())
                if scale_count != tensor.Shape(axis):
                    raise ValueError(
                        f"tensor {_name(tensor)!r} has {scale_count} scales "
                        f"for an axis of {tensor.Shape(axis)}"
                    )

    def _check_operator(self, operator: Any, subgraph: Any) -> None:
        _check_index("an operator's code", operator.OpcodeIndex(), self._root.OperatorCodesLength())
        for field in ("Inputs", "Outputs", "Intermediates"):
            for index in self._items(operator, field):
                if index != _ABSENT:
                    _check_index("an operator's tensor", index, subgraph.TensorsLength())
        for union, number, kind, field in self._options_with_subgraphs:
            if getattr(operator, f"{union}Type")() == number:
                table, options = getattr(operator, union)(), kind()
                options.Init(table.Bytes, table.Pos)
                index = getattr(options, field)()
                _check_index("an operator's subgraph", index, self._root.SubgraphsLength())

    def _tensor(self, subgraph: Any, index: int) -> Tensor:
        tensor = self._described(subgraph.Tensors(index))
        self._places[tensor] = subgraph, index
        return tensor

    def _described(self, tensor: Any) -> Tensor:
        dtype = _type(tensor)
        shape = tuple(self._items(tensor, "ShapeSignature") or self._items(tensor, "Shape"))
        name, details = _name(tensor), tensor.Quantization()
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

    def _operators(self, uses: Counter[int]) -> tuple[Operator, ...]:
        """`uses` counts the operators that refer to each entry of the model's list of codes."""
        counts: Counter[tuple[str, str]] = Counter()
        versions = defaultdict(set)
        for index, code in enumerate(self._items(self._root, "OperatorCodes")):
            name, kind = self._name_and_kind(code)
            # The runtime looks up every built-in as it loads the model, whether it is used or not.
            is_fatal = kind in ("builtin", "unknown") and _problem(name, kind, {code.Version()})
            if uses[index] or is_fatal:
                counts[name, kind] += uses[index]
                versions[name, kind].add(code.Version())
        return tuple(
            Operator(
                name,
                kind,
                count,
                kind == "builtin" and name in _EXPERIMENTAL,
                tuple(sorted(versions[name, kind])),
                _problem(name, kind, versions[name, kind]),
            )
            for (name, kind), count in sorted(counts.items())
        )

    def _name_and_kind(self, code: Any) -> tuple[str, str]:
        number = _builtin_number(code)
        if number < 0:
            raise ValueError(f"an operator's number is {number}")
        if number == self._schema.BuiltinOperator.CUSTOM:
            if code.CustomCode() is None:
                raise ValueError("a custom operator has no name")
            name = code.CustomCode().decode(errors="replace")
            return name, "select_tf" if name.startswith("Flex") else "custom"
        name = stock_runtime().builtin_names.get(number)
        return (name, "builtin") if name else (f"operator {number}", "unknown")


def _builtin_number(code: Any) -> int:
    """The larger of two fields, since a converter may fill either one alone.

    The package's BuiltinCode() returns only the deprecated field for any number below 127.
    """
    table = code._tab
    offset = table.Offset(_BUILTIN_CODE_SLOT)
    (number,) = struct.unpack_from("<i", table.Bytes, table.Pos + offset) if offset else (0,)
    return int(max(number, code.DeprecatedBuiltinCode()))


def _problem(name: str, kind: str, versions: set[int]) -> str | None:
    if kind == "unknown":
        return "is newer than the runtime"
    if kind == "select_tf":
        return "needs the Flex delegate"
    runtime = stock_runtime()
    known = (runtime.builtin_versions if kind == "builtin" else runtime.custom_versions).get(name)
    if not known:
        return "has no kernel"
    first, last = known
    if missing := [version for version in versions if not first <= version <= last]:
        offered = f"only {first}" if first == last else f"{first} to {last}"
        return f"is version {max(missing)}, and the runtime has {offered}"
    return None


def _options_with_subgraphs(schema: Any) -> Iterator[tuple[str, int, type, str]]:
    """Each option that names a subgraph: its union, its number there, its class and its field."""
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        for name, number in vars(getattr(schema, union)).items():
            if name.endswith("Options"):
                kind = getattr(schema, name)
                for field in vars(kind):
                    if field.endswith(("Subgraph", "SubgraphIndex")):
                        yield union, number, kind, field


def _check_index(what: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        expected = f"expected 0 to {count - 1}" if count else "there are none"
        raise ValueError(f"{what} has index {index}; {expected}")


def _name(table: Any, field: str = "Name") -> str:
    return bytes(getattr(table, field)() or b"").decode(errors="replace")


def _type(tensor: Any) -> str:
    return stock_runtime().tensor_types.get(tensor.Type(), f"type {tensor.Type()}").lower()
