"""What tracing adapters share: plans for arrays with no data, and results in given memory."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant import arrays
from gpuquant.arrays import Library, Targets, devices
from gpuquant.arrays.aligned_arrays import ALIGNED, Aligned
from gpuquant.core.dtypes import DType
from gpuquant.core.operation import Operation
from gpuquant.core.plan import Buffer, Dense, HostCall, Parameter, Plan, Scalar
from gpuquant.core.spec import Array, Order


class _Traced(Library):
    """Stands for a framework's arrays while a call is planned. It has no memory."""

    name = "a traced array"

    def allocator(self, shape: tuple[int, ...], dtype: DType, order: Order) -> Callable[[], Array]:
        raise TypeError("a traced array has no memory")

    def to_numpy(self, array: Array) -> NDArray[Any]:
        raise TypeError("a traced array has no values")

    from_numpy = to_numpy

    def assign(self, target: Array, source: Array) -> None:
        raise TypeError("a traced array has no memory")

    def decode_type(self, type: Any) -> tuple[DType, str | None]:
        return arrays.NUMPY.decode_type(type)


_TRACED = _Traced()


def traced(type: DType | str, shape: Sequence[Any], strides: Sequence[Any] | None = None) -> Any:
    """The signature of an array that a framework holds. `type` is a dtype, or a label of bytes."""
    return _TRACED, type, tuple(shape), strides and (tuple(strides), True, True, 0)


@lru_cache(maxsize=1024)
def cached_plan(operation: Operation[Any], options: tuple[Any, ...], *signatures: Any) -> Plan:
    return operation.plan(signatures, options)


def check_host_values(plan: Plan, operands: Sequence[Any]) -> None:
    """Runs the plan's checks that need no traced value, so that they fail while tracing."""

    def is_known(value: Parameter) -> bool:
        if isinstance(value, HostCall):
            return all(map(is_known, value.arguments))
        if isinstance(value, Scalar | Dense):
            return value.operand.library is not _TRACED and value.operand.library.device is None
        return isinstance(value, float | int)

    def evaluate(value: Any) -> Any:
        if isinstance(value, HostCall):
            return value.function(*map(evaluate, value.arguments))
        if isinstance(value, Scalar | Dense):
            values = np.asarray(operands[value.operand.position])
            return values.item() if isinstance(value, Scalar) else values
        return value

    for step in plan.steps:
        if isinstance(step, HostCall) and is_known(step):
            evaluate(step)


def run_aligned(
    operation: Operation[Any],
    plan: Callable[[], Plan],
    operands: Sequence[Any],
    options: tuple[Any, ...],
) -> Sequence[Array]:
    """Runs a call into memory that TensorFlow and JAX can adopt. Only a GPU needs the plan."""
    first, *others = operands
    if type(first) is np.ndarray or type(signature := arrays.signature(first)) is not tuple:
        first = np.asarray(first, order="C").view(Aligned)
        return operation.unpack(operation.run((first, *others), options))
    planned = plan()
    targets = [
        adoptable(signature[0], b.shape, b.dtype) for b in (*planned.outputs, *planned.reports)
    ]
    return operation.unpack(operation.run(operands, options, Targets(targets)))


def adoptable(library: Library, shape: tuple[int, ...], dtype: DType) -> Array:
    """An array that TensorFlow and JAX take over with no copy."""
    if library.device is None:
        return ALIGNED.allocator(shape, dtype, None)()
    # TensorFlow drops a tensor while its own stream may still read it. CuPy's pool would hand the
    # memory out again at once, but cudaFree waits.
    with devices.load().cupy.cuda.using_allocator(None):
        return library.empty(shape, dtype)


def typed_shape(plan: Plan, buffer: Buffer) -> tuple[int, ...]:
    """A result's shape in a framework that has 4-bit types, and so takes codes unpacked."""
    is_packed = buffer.label and plan.slicing and plan.slicing.is_packed
    return plan.slicing.shape if plan.slicing and is_packed else buffer.shape


def on_host(value: Any) -> Any:
    """Returns a scalar as it is, and a NumPy, CuPy or torch array as a NumPy array."""
    signature = arrays.signature(value)
    return signature[0].to_numpy(value) if type(signature) is tuple else value


def options_for_batch(
    operation: Operation[Any], plan: Plan, options: tuple[Any, ...], batched: Sequence[bool]
) -> tuple[Any, ...] | None:
    """For vmap: the options of one call on the whole batch, as a new first axis, if one will do.

    It will if each output element depends only on its own input and on parameters that the whole
    batch shares. Any reports then hold for all of the batch.
    """
    slicing = plan.slicing
    if slicing is None or slicing.block_size or slicing.is_packed or plan.whole_axes:
        return None
    is_elementwise = plan.outputs and not plan.summary and not (plan.sums and plan.reports)
    if (
        not is_elementwise
        or {n for n, flag in enumerate(batched) if flag} != plan.elementwise_operands
    ):
        return None
    axis = None if slicing.axis is None else slicing.axis + 1
    return operation.with_axis(operation.with_shape(options, None), axis)
