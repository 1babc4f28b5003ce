"""The buffers that XLA hands a callback, as NumPy or CuPy arrays."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from gpuquant.arrays import Targets, devices, dlpack
from gpuquant.core.dtypes import DType
from gpuquant.core.operation import Operation
from gpuquant.core.spec import Array

Form = tuple[tuple[int, ...], DType]
"""A buffer's shape and type. The trace knows them, so a call needs only the address."""


def run_on(
    operation: Operation[Any],
    operands: Sequence[Any],
    positions: Sequence[int],
    options: tuple[Any, ...],
    forms: Sequence[Form],
    context: Any,
    targets: Sequence[Any],
    *inputs: Any,
) -> None:
    """Runs an operation on XLA's buffers.

    `inputs` go to `positions` among the operands. `forms` describes the targets, then the inputs.
    """
    buffers, device = (*targets, *inputs), dlpack.gpu_of(targets[0])
    if device is None:
        views = [
            dlpack.view(b, is_ready=True).view(t) for b, (_, t) in zip(buffers, forms, strict=True)
        ]
    else:
        gpus = devices.load()
        addresses = map(dlpack.address_of, buffers)
        views = [_on_gpu(gpus, device, *place) for place in zip(addresses, forms, strict=True)]
    operands = [*operands]
    for position, view in zip(positions, views[len(targets) :], strict=True):
        operands[position] = view
    out = Targets(views[: len(targets)])
    if device is None:
        operation.run(operands, options, out)
        return
    with gpus.on(device), _stream(gpus, device, context.stream):
        operation.run(operands, options, out)


@lru_cache(maxsize=1024)
def _on_gpu(gpus: devices.Devices, device: int, address: int, form: Form) -> Array:
    """A view of GPU memory that it does not own. It is cached, since XLA reuses its addresses."""
    return gpus.array_at(device, address, *form)


@lru_cache(maxsize=64)
def _stream(gpus: devices.Devices, device: int, handle: int) -> Any:
    return gpus.on_stream(handle)
