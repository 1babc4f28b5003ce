"""TensorFlow's tensors and variables: eager, under a tape, and in a graph."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import record

from gpuquant import arrays, frameworks
from gpuquant.arrays import dlpack
from gpuquant.arrays.aligned_arrays import ALIGNMENT
from gpuquant.core.dtypes import QUANTIZED, DType, is_from_ml_dtypes
from gpuquant.core.operation import Operation
from gpuquant.core.plan import Buffer, Plan
from gpuquant.core.spec import Array, OpenLength
from gpuquant.frameworks import tracing

_NOT_SAVEABLE = (
    "gpuquant's operations run in this Python process, and so cannot be part of a SavedModel. "
    "Build the model for export with tf.quantization, which gives the same results."
)
_QUANTIZED = {tf.as_dtype(dtype): tf.as_dtype(f"q{dtype}") for dtype in QUANTIZED}
_NOT_VECTORIZED = "gpuquant has no gradient through tf.vectorized_map; use tf.map_fn"


class _Unknown(OpenLength):
    """A length that a graph leaves open. It equals any length above 1, and survives arithmetic."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int) and other > 1

    def __ne__(self, other: object) -> bool:
        return not self == other

    def _still_unknown(self, other: int = 1) -> int:
        return self

    def __mul__(self, other: int) -> int:
        return self if other else 0

    __add__ = __radd__ = __floordiv__ = __neg__ = _still_unknown
    __rmul__, __hash__ = __mul__, int.__hash__


_UNKNOWN = _Unknown(3)


class Late(NamedTuple):
    """An option that is known only when the graph runs. No result's type or shape depends on it."""

    tensor: tf.Tensor
    example: Any
    """A good value, for the plan that is made while the graph is built."""


def run_with_late_options(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    """Runs a call that has a Late option. It bypasses dispatch, whose cache must not hold one."""
    # Dispatch would have unwrapped Keras's variables. Converting them keeps their gradients.
    tensors = [tf.convert_to_tensor(x) if tf.is_tensor(x) else x for x in operands]
    return run(operation, tensors, options, out)


def late(value: Any, example: Any) -> Any:
    """A tensor or a variable of a graph as a Late. Anything that is known now stays as it is."""
    if tf.executing_eagerly() or not tf.is_tensor(value):
        return value
    tensor = tf.convert_to_tensor(value)
    return Late(tensor, example) if tf.get_static_value(tensor) is None else value


def run(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    # A NumPy input becomes a tensor, so that a tape can follow its bounds. An input of another
    # library keeps its kind.
    package = arrays.package_of(type(operands[0]))
    if package != "tensorflow" and (package is not None or out is not None):
        return frameworks.run_borrowed("tensorflow", operation, operands, options, out)
    if out is not None:
        as_out(out)
    is_python = isinstance(operands[0], list | tuple | float)  # Python floats become float32.
    first, operands = operands[0], [_take(operation, n, x) for n, x in enumerate(operands)]
    if not isinstance(operands[0], tf.Tensor):
        operands[0] = tf.convert_to_tensor(first if is_python else operands[0])
    call = _Call(operation, operands, options)
    tensors = [operands[n] for n in call.positions]
    if not tf.executing_eagerly():
        add = tf.custom_gradient(call.with_gradient) if operation.gradient else call.in_graph
        return operation.pack(add(*tensors))
    results = call.eagerly(*tensors)
    if operation.gradient and record.could_possibly_record():
        # This is the last step of tf.custom_gradient, whose other steps cost more than quantizing a
        # million elements.
        record.record_operation(operation.name, results, tensors, partial(call.backward, tensors))
    return operation.pack(results)


class _Call:
    """An operation as a function of its tensors. Its other operands are fixed."""

    def __init__(
        self, operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...]
    ) -> None:
        self._operation = operation
        self._options = tuple(x.example if isinstance(x, Late) else x for x in options)
        self._late = {n: x.tensor for n, x in enumerate(options) if isinstance(x, Late)}
        self.positions = [n for n, x in enumerate(operands) if isinstance(x, tf.Tensor)]
        self._constants = [None if n in self.positions else x for n, x in enumerate(operands)]

    def _operands(self, tensors: Sequence[Any]) -> list[Any]:
        operands = self._constants.copy()
        for position, tensor in zip(self.positions, tensors, strict=True):
            operands[position] = tensor
        return operands

    def eagerly(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        operation, options = self._operation, self._options
        borrowed = self._operands([*map(borrow, tensors)])
        is_on_host = type(borrowed[0]) is np.ndarray
        if is_on_host:  # TensorFlow's own operations also copy the other operands to the host.
            borrowed = [
                x if type(x) in (np.ndarray, float) else tracing.on_host(x) for x in borrowed
            ]

        def plan() -> Plan:
            signatures = map(_signature, self._operands(tensors))
            return tracing.cached_plan(operation, options, *signatures)

        results = tracing.run_aligned(operation, plan, borrowed, options)
        if is_on_host and not any(result.dtype.metadata for result in results):
            made = [*map(_from_array, results)]
        else:
            # TensorFlow knows nothing of our stream, so the work must be done before it goes on.
            arrays.signature(borrowed[0])[0].wait()
            planned = plan()
            made = [
                *map(partial(_from_result, planned), (*planned.outputs, *planned.reports), results)
            ]
        return [*map(_quantized, made)] if operation.has_quantized_results else made

    def in_graph(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        operation = self._operation
        plan, has_shapes = self._plan(tensors)
        tracing.check_host_values(plan, self._constants)
        graph = tf.compat.v1.get_default_graph()
        if hasattr(graph, "mark_as_unsaveable"):
            graph.mark_as_unsaveable(_NOT_SAVEABLE)
        buffers = (*plan.outputs, *plan.reports)
        types = [tf.as_dtype(np.dtype(_label(buffer) or buffer.dtype)) for buffer in buffers]
        if operation.has_quantized_results:
            types = [tf.as_dtype(f"q{t.name}") if t.is_integer else t for t in types]
        inputs = [*map(tf.stop_gradient, (*tensors, *self._late.values()))]
        results = tf.py_function(self._from_graph, inputs, types, name=operation.name)
        for result, buffer in zip(results, buffers, strict=True):
            shape = tracing.typed_shape(plan, buffer)
            if has_shapes or not shape:
                result.set_shape([None if isinstance(n, _Unknown) else n for n in shape])
        # With gradients stopped on both sides, py_function keeps no tape of its own.
        return [*map(tf.stop_gradient, results)]

    def _from_graph(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        """The inputs are the call's tensors, and then the values of its late options."""
        if not self._late:
            return self.eagerly(*inputs)
        tensors, values = inputs[: len(self.positions)], inputs[len(self.positions) :]
        options = [*self._options]
        for position, value in zip(self._late, values, strict=True):
            options[position] = value.numpy().tolist()
        return _Call(self._operation, self._operands(tensors), tuple(options)).eagerly(*tensors)

    def _plan(self, tensors: Sequence[tf.Tensor]) -> tuple[Plan, bool]:
        """The plan, and whether its shapes can be trusted.

        If planning fails on shapes that the graph leaves open, it is retried with guessed ones, and
        the real shapes are checked when the graph runs.
        """
        first, *others = signatures = [*map(_signature, self._operands(tensors))]
        try:
            return self._operation.plan(signatures, self._options), tensors[
                0
            ].shape.rank is not None
        except ValueError:
            if all(tensor.shape.is_fully_defined() for tensor in tensors):
                raise
            # The other tensors are tried with their own shapes, then as scalars, as vectors, and
            # with the rank of the input.
            shape = (_UNKNOWN,) * 8 if tensors[0].shape.rank is None else first[2]
            for rank in (None, 0, 1, len(shape)):
                guesses = [
                    (*other[:2], (_UNKNOWN,) * rank, None)
                    if rank is not None and n in self.positions
                    else other
                    for n, other in enumerate(others, 1)
                ]
                with suppress(ValueError):
                    return self._operation.plan(
                        [(*first[:2], shape, None), *guesses], self._options
                    ), False
            raise

    def with_gradient(self, *tensors: tf.Tensor) -> tuple[list[tf.Tensor], Any]:
        first, *others = self.in_graph(*tensors)
        # vectorized_map drops a custom gradient. These nodes then raise an error, where the
        # gradient would silently be zero.
        floats = [x for x in tensors if x.dtype.is_floating]
        stops = [tf.raw_ops.PreventGradient(input=x, message=_NOT_VECTORIZED) for x in floats]
        return [tf.identity_n([first, *stops])[0], *others], partial(self.backward, tensors)

    def backward(self, tensors: Sequence[tf.Tensor], upstream: Any, *_: Any) -> list[Any]:
        gradient, upstream = self._operation.gradient, tf.convert_to_tensor(upstream)
        assert gradient is not None
        if tf.is_symbolic_tensor(upstream):
            upstream = tf.ensure_shape(upstream, tensors[0].shape)
        wanted = [n in self.positions for n in range(len(self._constants))]
        found = dict(enumerate(gradient(upstream, self._operands(tensors), self._options, wanted)))
        return [*map(_shaped_as, tensors, map(found.get, self.positions))]


def borrow(tensor: Any) -> Array:
    tensor = tensor if isinstance(tensor, tf.Tensor) else tf.convert_to_tensor(tensor)
    if tf.is_symbolic_tensor(tensor):
        if (constant := tf.get_static_value(tensor)) is None:
            raise TypeError(
                "a tensor of a graph, where a value is needed; use it outside tf.function"
            )
        return np.asarray(constant)
    dtype = tensor.dtype
    if _is_small(kind := _numpy_type(dtype)):
        return np.asarray(tensor.numpy())
    if "CPU" in tensor.backing_device and not kind.hasobject:
        # _numpy() is the view that numpy() copies. DLPack gives it too, but ten times slower.
        values = np.asarray(tensor._numpy())
        return values if values.dtype == kind else values.view(kind)
    if not dtype.is_quantized:
        # TensorFlow synchronizes before it exports a tensor, and takes no stream.
        return dlpack.view(tensor, is_ready=True)
    codes = dlpack.view(tf.bitcast(tensor, dtype.name[1:]), is_ready=True)
    return codes.view(dtype.as_numpy_dtype) if isinstance(codes, np.ndarray) else codes


def as_out(tensor: Any) -> Array:
    raise TypeError("out is given, but TensorFlow's tensors cannot be written to")


def give_back(original: Any, borrowed: Array, results: Sequence[Array]) -> Sequence[Array]:
    library = arrays.signature(borrowed)[0]
    copies = [tracing.adoptable(library, result.shape, result.dtype) for result in results]
    for copy, result in zip(copies, results, strict=True):
        library.assign(copy, result)
    library.wait()
    return [_quantized(_from_array(copy)) for copy in copies]


def _take(operation: Operation[Any], position: int, value: Any) -> Any:
    """A tensor, or else a copy, so that changing the value later changes no graph or gradient."""
    if isinstance(value, tf.Tensor | float | int | None):
        return value
    argument = operation.operand_name(position)
    if arrays.package_of(type(value)) != "tensorflow" and not _holds_tensors(value):
        return deepcopy(tracing.on_host(frameworks.borrow(argument, value)))
    try:
        return tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument} is not a dense tensor: {error}") from None


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(map(tf.is_tensor, tf.nest.flatten(value)))


def _signature(value: Any) -> Any:
    if not isinstance(value, tf.Tensor):
        return arrays.signature(value)
    lengths = [None] * 4 if value.shape.rank is None else value.shape.as_list()
    return tracing.traced(_numpy_type(value.dtype), [_UNKNOWN if n is None else n for n in lengths])


@lru_cache
def _numpy_type(dtype: tf.DType) -> DType:
    return np.dtype(dtype.as_numpy_dtype)  # type: ignore[no-any-return]


def _is_small(dtype: DType) -> bool:
    """Whether it is FP8 or a 4-bit type, which TensorFlow can neither bitcast nor export."""
    return dtype.itemsize == 1 and is_from_ml_dtypes(dtype)


def _label(buffer: Buffer) -> str | None:
    """A buffer's label, or None for the scales of MX formats, for which TensorFlow has no type."""
    return None if buffer.label == "float8_e8m0fnu" else buffer.label


def _from_result(plan: Plan, buffer: Buffer, array: Array) -> tf.Tensor:
    if (label := _label(buffer)) is None:
        return _from_array(array)
    codes, shape = tracing.on_host(array), tracing.typed_shape(plan, buffer)
    if "int4" in label:
        codes = np.stack([codes & 15, codes >> 4], -1).ravel()[: np.prod(shape, dtype=int)]
    return tf.constant(codes.view(label).reshape(shape))


def _from_array(array: Array) -> tf.Tensor:
    library = arrays.signature(array)[0]
    is_adoptable = array.flags.c_contiguous and not library.address(array) % ALIGNMENT
    if not array.size or not is_adoptable or array.dtype.names:
        return tf.constant(library.to_numpy(array))
    if not is_from_ml_dtypes(array.dtype):
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.bitcast(_from_array(array.view(np.uint16)), tf.bfloat16)


def _quantized(tensor: tf.Tensor) -> tf.Tensor:
    kind = _QUANTIZED.get(tensor.dtype)
    return tensor if kind is None else tf.raw_ops.Bitcast(input=tensor, type=kind)


def _shaped_as(tensor: tf.Tensor, gradient: tf.Tensor | None) -> tf.Tensor | None:
    if gradient is None or not tensor.dtype.is_floating:
        return None
    if gradient.shape != tensor.shape:
        gradient = tf.reshape(gradient, tf.shape(tensor))
    return gradient if gradient.dtype == tensor.dtype else tf.cast(gradient, tensor.dtype)
