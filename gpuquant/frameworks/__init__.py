"""Adapters, for operands that kernels cannot simply be pointed at.

Each module here is imported on first need, knows no one operation, and has:

    run(operation, operands, options, out)    the whole call
    borrow(value)                             its data as a NumPy, CuPy or torch array
    as_out(value)                             the same for writing, if it can be written to
    give_back(original, borrowed, results)    ends that use, and converts results to its kind
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from gpuquant import arrays
from gpuquant.core.forks import fork_waits
from gpuquant.core.operation import Operation
from gpuquant.core.spec import Array, Spec

_MODULES = {"torch": "torch_adapter", "jax": "jax_adapter", "dask": "dask_adapter"}


class _Adapters(dict[type, Any]):
    def __missing__(self, kind: type) -> Any:
        name = _MODULES.get(arrays.package_of(kind) or "", "protocols")
        with fork_waits():
            return self.setdefault(kind, import_module(f"gpuquant.frameworks.{name}"))


ADAPTER_OF = _Adapters()


def borrow(argument: str, value: Any) -> Any:
    """The value itself if it is a scalar or an array of ours, or else its data as such an array."""
    if arrays.is_native(arrays.signature(value)):
        return value
    try:
        return ADAPTER_OF[type(value)].borrow(value)
    except (TypeError, ValueError, BufferError) as error:
        raise TypeError(f"{argument} is not a usable array: {error}") from None


def locate(argument: str, value: Any) -> tuple[Spec, Array]:
    """The spec of a value's data, and that data as an array."""
    array = borrow(argument, value)
    spec = arrays.to_spec(arrays.signature(array), argument)
    return spec, ADAPTER_OF[list].borrow(array) if spec.scalar_type else array


def give_back(original: Any, borrowed: Any, results: Sequence[Array]) -> Sequence[Array]:
    """Ends the use of a borrowed array. Returns results as the original's kind of array."""
    if borrowed is original:
        return results
    return ADAPTER_OF[type(original)].give_back(original, borrowed, results)  # type: ignore[no-any-return]


def run_borrowed(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    """The call on the operands' data."""
    borrowed = [borrow(operation.operand_name(n), value) for n, value in enumerate(operands)]
    target = out if arrays.is_native(arrays.signature(out)) else ADAPTER_OF[type(out)].as_out(out)
    results = [*operation.unpack(operation.run(borrowed, options, target))]
    is_out = results and results[0] is target
    results = [*give_back(operands[0], borrowed[0], results)]
    for original, array in zip((*operands[1:], out), (*borrowed[1:], target), strict=True):
        give_back(original, array, ())
    return operation.pack([out, *results[1:]] if is_out else results)


def choose_adapter(kinds: Sequence[type]) -> Any:
    """For a call with operands of these classes: that of the first framework among them."""
    return ADAPTER_OF[
        next((kind for kind in kinds if arrays.package_of(kind) in _MODULES), kinds[0])
    ]
