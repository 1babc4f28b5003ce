"""Adapters, for operands that kernels cannot simply be pointed at.

Each adapter is imported on first need, knows no one operation, and has:

    run(operation, operands, options, out)    the whole call
    borrow(value)                             its data as a NumPy, CuPy or torch array
    as_out(value)                             the same for writing, if it can be written to
    give_back(original, borrowed, results)    ends that use, and converts results to its kind
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache, wraps
from importlib import import_module
from typing import Any, TypeVar, cast

from gpuquant import arrays
from gpuquant.core.errors import BackendError
from gpuquant.core.forks import fork_waits
from gpuquant.core.operation import Operation
from gpuquant.core.spec import Array, Spec

_Function = TypeVar("_Function", bound=Callable[..., Any])
# A call goes to the adapter of the first of these that one of its operands belongs to.
_PACKAGES = ("keras", "dask", "tensorflow", "jax", "torch")


@cache
def adapter(package: str | None) -> Any:
    name = f"{package}_adapter" if package in _PACKAGES else "protocols"
    with fork_waits():
        return import_module(f"gpuquant.frameworks.{name}")


def adapter_of(value: Any) -> Any:
    return adapter(arrays.package_of(type(value)))


def choose_adapter(kinds: Sequence[type]) -> Any:
    packages = {*map(arrays.package_of, kinds)}
    return adapter(next((package for package in _PACKAGES if package in packages), None))


def borrow(argument: str, value: Any) -> Any:
    """The value itself if it is a scalar or an array of ours, or else its data as such an array."""
    if arrays.is_native(arrays.signature(value)):
        return value
    try:
        return adapter_of(value).borrow(value)
    except BackendError:
        raise
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise TypeError(f"{argument} is not a usable array: {error}") from None


def locate(argument: str, value: Any) -> tuple[Spec, Array]:
    """The spec of a value's data, and that data as an array."""
    array = borrow(argument, value)
    spec = arrays.to_spec(arrays.signature(array), argument)
    return spec, adapter(None).borrow(array) if spec.scalar_type else array


def give_back(original: Any, borrowed: Any, results: Sequence[Array]) -> Sequence[Array]:
    """Ends the use of a borrowed array. Returns results as the original's kind of array."""
    if borrowed is original:
        return results
    return adapter_of(original).give_back(original, borrowed, results)  # type: ignore[no-any-return]


def run_borrowed(
    package: str | None,
    operation: Operation[Any],
    operands: Sequence[Any],
    options: tuple[Any, ...],
    out: Array,
) -> Any:
    """Runs a call on the borrowed data of one package's operands. Others go to their adapters."""

    def is_borrowed(value: Any) -> bool:
        is_foreign = not arrays.is_native(arrays.signature(value))
        return is_foreign and arrays.package_of(type(value)) == package

    borrowed = [
        borrow(operation.operand_name(n), value) if is_borrowed(value) else value
        for n, value in enumerate(operands)
    ]
    target = adapter(package).as_out(out) if is_borrowed(out) else out
    results = [*operation.unpack(operation.run(borrowed, options, target))]
    is_out = results and results[0] is target
    results = [*give_back(operands[0], borrowed[0], results)]
    for original, array in zip((*operands[1:], out), (*borrowed[1:], target), strict=True):
        give_back(original, array, ())
    return operation.pack([out, *results[1:]] if is_out else results)


def is_compiling() -> bool:
    """Whether torch.compile is tracing the caller."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def eager_only(function: _Function) -> _Function:
    """Makes torch.compile break its graph around a function that is no single operation."""

    reason = f"{function.__name__} cannot be traced; use it outside torch.compile"

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if is_compiling():
            from gpuquant.arrays.torch_internals import break_graph

            break_graph(reason)
            return sys.modules["torch"].compiler.disable(function)(*arguments, **options)
        return function(*arguments, **options)

    return cast(_Function, call)
