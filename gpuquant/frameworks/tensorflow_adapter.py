"""TensorFlow's tensors and variables: eager, under a tape, and in a graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from gpuquant import arrays, frameworks
from gpuquant.arrays import dlpack
from gpuquant.core.dtypes import DType, is_from_ml_dtypes
from gpuquant.core.operation import Operation
from gpuquant.core.plan import Buffer, Plan
from gpuquant.core.spec import Array
from gpuquant.frameworks import tracing

_NOT_SAVEABLE = (
    "gpuquant's operations run in this Python process, and so cannot be part of a SavedModel. "
    "Build the model for export with tf.quantization, which gives the same results."
)


class _Unknown(int):
    """A length that a graph leaves open. It suits any length above 1, and so does what it gives."""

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


def run(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    # NumPy values become a tensor, so that a tape can follow their bounds. Other kinds stay.
    package = arrays.package_of(type(operands[0]))
    if package != "tensorflow" and (package is not None or out is not None):
        return frameworks.run_borrowed("tensorflow", operation, operands, options, out)
    if out is not None:
        as_out(out)
    first, operands = (
        operands[0],
        [_as_tensor(operation.operand_name(n), x) for n, x in enumerate(operands)],
    )
    if not tf.is_tensor(operands[0]):
        is_python = isinstance(first, list | tuple | float)  # Its floats then become float32.
        operands[0] = tf.convert_to_tensor(first if is_python else _copied(operands[0]))
    positions = [n for n, operand in enumerate(operands) if tf.is_tensor(operand)]
    # Everything else is read now, so that changing it later changes no graph and no gradient.
    constants = [None if n in positions else _copied(x) for n, x in enumerate(operands)]

    def with_tensors(tensors: Sequence[tf.Tensor]) -> list[Any]:
        given = dict(zip(positions, tensors, strict=True))
        return [given.get(n, constant) for n, constant in enumerate(constants)]

    def eagerly(*tensors: tf.Tensor) -> list[tf.Tensor]:
        return _run_eagerly(operation, with_tensors(tensors), options)

    def forward(*tensors: tf.Tensor) -> list[tf.Tensor]:
        if tf.executing_eagerly():
            return eagerly(*tensors)
        plan = operation.plan([*map(_signature, with_tensors(tensors))], options)
        tracing.check_host_values(plan, constants)
        return _add_to_graph(operation, plan, eagerly, tensors)

    def differentiable(*tensors: tf.Tensor) -> tuple[list[tf.Tensor], Any]:
        return forward(*tensors), partial(backward, tensors)

    def backward(tensors: Sequence[tf.Tensor], upstream: Any, *_: Any) -> list[tf.Tensor | None]:
        assert operation.gradient is not None
        upstream = tf.ensure_shape(tf.convert_to_tensor(upstream), tensors[0].shape)
        wanted = [n in positions for n in range(len(constants))]
        found = dict(
            enumerate(operation.gradient(upstream, with_tensors(tensors), options, wanted))
        )
        return [
            _shaped_as(tensor, found.get(n)) for n, tensor in zip(positions, tensors, strict=True)
        ]

    tensors = [operands[n] for n in positions]
    results = (tf.custom_gradient(differentiable) if operation.gradient else forward)(*tensors)
    return operation.pack(results)


def borrow(tensor: Any) -> Array:
    tensor = tf.convert_to_tensor(tensor)
    if tf.is_symbolic_tensor(tensor):
        if (constant := tf.get_static_value(tensor)) is None:
            raise TypeError(
                "a tensor of a graph, where a value is needed; use it outside tf.function"
            )
        return np.asarray(constant)
    dtype = tensor.dtype
    if _is_small(np.dtype(dtype.as_numpy_dtype)):
        return np.asarray(tensor.numpy())
    if not dtype.is_quantized:
        return dlpack.view(tensor, is_ready=True)  # TensorFlow waits for it, and takes no stream.
    codes = dlpack.view(tf.bitcast(tensor, dtype.name[1:]), is_ready=True)
    return codes.view(dtype.as_numpy_dtype) if isinstance(codes, np.ndarray) else codes


def as_out(tensor: Any) -> Array:
    raise TypeError("out is given, but TensorFlow's tensors cannot be written to")


def give_back(original: Any, borrowed: Array, results: Sequence[Array]) -> Sequence[Array]:
    arrays.signature(borrowed)[0].wait()
    return [_quantized(_from_array(result)) for result in results]


def _run_eagerly(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...]
) -> list[tf.Tensor]:
    borrowed = [frameworks.borrow(operation.operand_name(n), x) for n, x in enumerate(operands)]
    plan = tracing.cached_plan(operation, options, *map(_signature, operands))
    results = tracing.run_aligned(operation, plan, borrowed, options)
    # TensorFlow knows nothing of our stream, so the work must be done before it goes on.
    arrays.signature(borrowed[0])[0].wait()
    tensors = [
        _from_result(plan, b, array)
        for b, array in zip((*plan.outputs, *plan.reports), results, strict=True)
    ]
    return [*map(_quantized, tensors)] if operation.has_quantized_results else tensors


def _add_to_graph(
    operation: Operation[Any], plan: Plan, eagerly: Any, tensors: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    graph = tf.compat.v1.get_default_graph()
    if hasattr(graph, "mark_as_unsaveable"):
        graph.mark_as_unsaveable(_NOT_SAVEABLE)
    buffers = (*plan.outputs, *plan.reports)
    types = [tf.as_dtype(np.dtype(buffer.label or buffer.dtype)) for buffer in buffers]
    if operation.has_quantized_results:
        types = [tf.as_dtype(f"q{t.name}") if t.is_integer else t for t in types]
    # With no way back through it, py_function keeps no tape of its own.
    results = tf.py_function(eagerly, [*map(tf.stop_gradient, tensors)], types, name=operation.name)
    for result, buffer in zip(results, buffers, strict=True):
        shape = plan.slicing.shape if buffer.label and plan.slicing else buffer.shape
        if tensors[0].shape.rank is not None or not shape:
            result.set_shape([None if isinstance(n, _Unknown) else n for n in shape])
    return [*map(tf.stop_gradient, results)]


def _as_tensor(argument: str, value: Any) -> Any:
    if arrays.package_of(type(value)) != "tensorflow" and not _holds_tensors(value):
        return frameworks.borrow(argument, value)
    try:
        return tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument} is not a dense tensor: {error}") from None


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(map(tf.is_tensor, tf.nest.flatten(value)))


def _copied(value: Any) -> Any:
    signature = arrays.signature(value)
    return signature[0].to_numpy(value).copy() if type(signature) is tuple else value


def _signature(value: Any) -> Any:
    if not tf.is_tensor(value):
        return arrays.signature(value)
    lengths = [None] * 4 if value.shape.rank is None else value.shape
    shape = [_UNKNOWN if length is None else length for length in lengths]
    return tracing.traced(np.dtype(value.dtype.as_numpy_dtype), shape)


def _is_small(dtype: DType) -> bool:
    """FP8 and 4-bit types, which TensorFlow can neither bitcast nor pass through DLPack."""
    return dtype.itemsize == 1 and is_from_ml_dtypes(dtype)


def _from_result(plan: Plan, buffer: Buffer, array: Array) -> tf.Tensor:
    if buffer.label is None:
        return _from_array(array)
    assert plan.slicing is not None
    codes = arrays.signature(array)[0].to_numpy(array)
    if plan.slicing.is_packed:
        codes = np.stack([codes & 15, codes >> 4], -1).ravel()[
            : np.prod(plan.slicing.shape, dtype=int)
        ]
    return tf.constant(codes.view(buffer.label).reshape(plan.slicing.shape))


def _from_array(array: Array) -> tf.Tensor:
    library = arrays.signature(array)[0]
    if not array.size or library.address(array) % 64 or array.dtype.names:
        return tf.constant(library.to_numpy(array))
    if not is_from_ml_dtypes(array.dtype):
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.bitcast(_from_array(array.view(np.uint16)), tf.bfloat16)


def _quantized(tensor: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(tensor, f"q{tensor.dtype.name}") if tensor.dtype.is_integer else tensor


def _shaped_as(tensor: tf.Tensor, gradient: tf.Tensor | None) -> tf.Tensor | None:
    if gradient is None or not tensor.dtype.is_floating:
        return None
    if gradient.shape != tensor.shape:
        gradient = tf.reshape(gradient, tf.shape(tensor))
    return tf.cast(gradient, tensor.dtype)
