"""JAX arrays and tracers. Under a transform or on a GPU, XLA calls back with its own buffers."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from gpuquant import arrays, frameworks
from gpuquant.arrays import dlpack
from gpuquant.core.dtypes import is_from_ml_dtypes
from gpuquant.core.operation import Operation
from gpuquant.core.plan import Buffer, Plan
from gpuquant.core.spec import Array
from gpuquant.frameworks import tracing, xla_buffers
from gpuquant.frameworks.jax_internals import buffer_callback, mark_varying, varying_axes


class _Constant:
    """An operand that is fixed in the compiled function: None, or integers such as zero points."""

    def __init__(self, value: Any) -> None:
        self.value = value.copy() if isinstance(value, np.ndarray) else value
        array = np.asarray(value)
        self._key = type(value), array.dtype, array.shape, array.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


_Constants = tuple[_Constant | None, ...]
"""One for each operand, with None where the operand is an array that the function takes."""


def run(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    is_traced = any(isinstance(operand, jax.core.Tracer) for operand in operands)
    if not is_traced and not isinstance(operands[0], jax.Array):
        return frameworks.run_borrowed("jax", operation, operands, options, out)
    if out is not None:
        as_out(out)
    named = [(operation.operand_name(n), operand) for n, operand in enumerate(operands)]
    operands = [
        x if isinstance(x, jax.Array) else tracing.on_host(frameworks.borrow(name, x))
        for name, x in named
    ]
    plan = tracing.cached_plan(operation, options, *map(_signature, operands))
    if not is_traced and (device := _device_of(operands[0])).platform == "cpu":
        results = tracing.run_aligned(
            operation, lambda: plan, [frameworks.borrow(*x) for x in named], options
        )
        return operation.pack(_typed(plan, jax.device_put(results, device)))

    tracing.check_host_values(plan, operands)
    # Floats are arguments, so that a new range needs no new compilation. A whole number is not,
    # since it may be a zero point.
    is_argument = [
        n == 0
        or isinstance(x, jax.Array)
        or (_is_float(x) and not (type(x) is float and x.is_integer()))
        for n, x in enumerate(operands)
    ]
    constants = tuple(
        None if flag else _Constant(x) for x, flag in zip(operands, is_argument, strict=True)
    )
    # jnp.array makes a copy, so that JAX does not adopt memory that the caller may change.
    arguments = [
        x if isinstance(x, jax.Array) else jnp.array(x)
        for x, flag in zip(operands, is_argument, strict=True)
        if flag
    ]
    arguments = _varying_as(arguments, arguments)
    wanted = tuple(isinstance(operand, jax.core.Tracer) for operand in operands)
    return operation.pack(_function(operation, options, constants, wanted)(*arguments))


def borrow(array: jax.Array) -> Array:
    if isinstance(array, jax.core.Tracer):
        raise TypeError(
            "a traced JAX value, where a value is needed; use it outside jit, grad and vmap"
        )
    return np.asarray(array) if _device_of(array).platform == "cpu" else dlpack.view(array)


def as_out(array: jax.Array) -> Array:
    raise TypeError("out is given, but JAX arrays cannot be written to")


def give_back(original: jax.Array, borrowed: Array, results: Sequence[Array]) -> Sequence[Array]:
    """On a GPU this blocks and copies, because neither allocator knows of the other's stream."""
    library = arrays.signature(borrowed)[0]
    if library.device is None:
        return jax.device_put([*results], _device_of(original))  # type: ignore[no-any-return]
    with library.current():
        # XLA refuses an array that is off 16-byte alignment, as a view of a result may be.
        results = [x.copy() if library.address(x) % 16 else x for x in results]
        library.wait()
        owned = [jnp.array(jax.dlpack.from_dlpack(result), copy=True) for result in results]
    return jax.block_until_ready(owned)  # type: ignore[no-any-return]


@lru_cache(maxsize=1024)
def _function(
    operation: Operation[Any],
    options: tuple[Any, ...],
    constants: _Constants,
    wanted: tuple[bool, ...],
) -> Callable[..., Sequence[jax.Array]]:
    """The operation as a JAX function of its arrays, with its rules for vmap and grad."""
    positions = [n for n, constant in enumerate(constants) if constant is None]

    def operands_of(arguments: Sequence[Any]) -> list[Any]:
        given = iter(arguments)
        return [next(given) if constant is None else constant.value for constant in constants]

    def plan_for(arguments: Sequence[Any]) -> Plan:
        return operation.plan([*map(_signature, operands_of(arguments))], options)

    def call_back(*arguments: jax.Array) -> Sequence[jax.Array]:
        plan, inputs = plan_for(arguments), [*map(_as_bytes_if_small, arguments)]
        results = [jax.ShapeDtypeStruct(b.shape, b.dtype) for b in (*plan.outputs, *plan.reports)]
        # By name, since JAX caches dtypes: its uint8 may carry the label of codes that it has seen.
        forms = [(x.shape, np.dtype(x.dtype.name)) for x in (*results, *arguments)]
        operands = operands_of([None] * len(arguments))
        on_buffers = partial(xla_buffers.run_on, operation, operands, positions, options, forms)
        call = buffer_callback(on_buffers, results, vmap_method="sequential")
        return _typed(plan, _varying_as(arguments, call(*inputs)))

    function = custom_vmap(call_back)

    @function.def_vmap  # type: ignore[untyped-decorator]
    def over_batch(size: int, batched: Sequence[bool], *arguments: jax.Array) -> Any:
        flags = dict(zip(positions, batched, strict=True))
        examples = [
            jax.ShapeDtypeStruct(x.shape[flag:], x.dtype)
            for x, flag in zip(arguments, batched, strict=True)
        ]
        plan = plan_for(examples)
        whole = tracing.options_for_batch(
            operation, plan, options, [flags.get(n, False) for n in range(len(constants))]
        )
        if whole is not None:
            results = _function(operation, whole, constants, wanted)(*arguments)
            return results, [n < len(plan.outputs) for n in range(len(results))]
        results = jax.vmap(call_back, [0 if flag else None for flag in batched])(*arguments)
        return results, [True] * len(results)

    if operation.gradient is None:
        return jax.jit(lambda *arguments: function(*map(jax.lax.stop_gradient, arguments)))  # type: ignore[no-any-return]

    def backward(arguments: Sequence[jax.Array], upstream: Sequence[jax.Array]) -> Any:
        assert operation.gradient is not None
        found = dict(
            enumerate(operation.gradient(upstream[0], operands_of(arguments), options, wanted))
        )
        return tuple(
            found[n].reshape(x.shape).astype(x.dtype) if n in found and _is_float(x) else None
            for n, x in zip(positions, arguments, strict=True)
        )

    differentiable = jax.custom_vjp(lambda *arguments: function(*arguments))
    differentiable.defvjp(lambda *arguments: (differentiable(*arguments), arguments), backward)
    return jax.jit(differentiable)  # type: ignore[no-any-return]


def _varying_as(models: Sequence[jax.Array], values: Sequence[jax.Array]) -> list[jax.Array]:
    """Under shard_map, marks values as differing between devices wherever one of the models does.

    JAX would otherwise take a callback's results for replicated, and not add their gradients up.
    """
    axes = frozenset().union(*map(varying_axes, models))
    return [
        mark_varying(x, axes - varying_axes(x)) if axes - varying_axes(x) else x for x in values
    ]


def _device_of(array: jax.Array) -> Any:
    device, *others = array.devices()
    if others:
        raise TypeError(f"an array is sharded over {len(others) + 1} devices; expected one, or jit")
    return device


def _signature(value: Any) -> Any:
    if isinstance(value, jax.Array | jax.ShapeDtypeStruct):
        return tracing.traced(np.dtype(value.dtype), value.shape)
    return arrays.signature(value)


def _is_float(value: Any) -> bool:
    dtype = np.dtype(getattr(value, "dtype", type(value)))
    return bool(jnp.issubdtype(dtype, jnp.floating)) and dtype.itemsize > 1


def _as_bytes_if_small(array: jax.Array) -> jax.Array:
    """DLPack cannot carry every FP8 and 4-bit type, so they go one to a byte."""
    if array.dtype.itemsize > 1 or not is_from_ml_dtypes(np.dtype(array.dtype)):
        return array
    return array.astype(np.uint8) & 15 if "int4" in array.dtype.name else array.view(np.uint8)


def _typed(plan: Plan, results: Sequence[jax.Array]) -> list[jax.Array]:
    """Converts labelled bytes to JAX's own FP8 and 4-bit types, since its arrays take no label."""

    def typed(buffer: Buffer, array: jax.Array) -> jax.Array:
        if buffer.label is None:
            return array
        shape, codes = (
            tracing.typed_shape(plan, buffer),
            jax.lax.bitcast_convert_type(array, np.dtype(buffer.label)),
        )
        return codes.ravel()[: math.prod(shape)].reshape(shape)

    return [*map(typed, (*plan.outputs, *plan.reports), results)]
